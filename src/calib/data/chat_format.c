#include "calib/data/chat_format.h"

#include "base/embedded.h"
#include "base/text.h"
#include "calib/data/messages.h"
#include "nn/jinja/jinja.h"

#include <string.h>

#define DEFAULT_KEY "tokenizer.chat_template"
#define TOOL_USE_KEY DEFAULT_KEY ".tool_use"

/* Templates disagree on the form of a message, and drop or reject one in another form. Trying
 * some short chats finds out which of these a template needs. */
typedef enum {
    NEEDS_PARTS = 1,            /* content as a list of parts */
    NEEDS_STRING_ARGUMENTS = 2, /* a tool call's arguments as JSON text */
    NEEDS_NULL_CONTENT = 4,     /* beside tool calls, null in place of "" */
    NEEDS_NO_SYSTEM = 8         /* the system prompt within the first user message */
} TemplateNeeds;

typedef struct {
    Jinja *jinja;
    unsigned needs;
    bool knows_developer; /* OpenAI's other name for the role "system" */
} ChatTemplate;

struct ChatFormat {
    const GgufMetadata *metadata;
    json_t *special_tokens; /* bos_token and the like; NULL until a template is opened */
    ChatTemplate standard, tool_use;
};

ChatFormat *chat_format_new(const GgufMetadata *metadata)
{
    ChatFormat *format = g_new0(ChatFormat, 1);
    format->metadata = metadata;
    return format;
}

void chat_format_free(ChatFormat *format)
{
    if (!format)
        return;
    json_decref(format->special_tokens);
    jinja_free(format->standard.jinja);
    jinja_free(format->tool_use.jinja);
    g_free(format);
}

bool chat_format_has_template(const ChatFormat *format)
{
    const GgufField *field = gguf_find(format->metadata, DEFAULT_KEY);
    return field && field->type == GGUF_STRING &&
           g_bytes_get_size(field->value) > sizeof(uint64_t); /* the string's length */
}

static json_t *read_special_tokens(const GgufMetadata *metadata)
{
    static const char *const names[][2] = {{"bos_token", "bos"},
                                           {"eos_token", "eos"},
                                           {"unk_token", "unknown"},
                                           {"pad_token", "padding"},
                                           {"sep_token", "seperator"}};
    g_autoptr(GArray) tokens = gguf_get_strings(metadata, "tokenizer.ggml.tokens");
    json_t *variables = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        ShortText key = text_short("tokenizer.ggml.%s_token_id", names[i][1]);
        uint64_t id = gguf_get_count(metadata, key.text, UINT64_MAX);
        if (id < tokens->len) {
            GgufString token = g_array_index(tokens, GgufString, id);
            json_object_set_new(variables, names[i][0], json_stringn(token.text, token.length));
        }
    }
    return variables;
}

static bool has_role(const json_t *message, const char *role)
{
    return g_strcmp0(member_text(message, "role"), role) == 0;
}

static void fold_system_prompt(json_t *messages)
{
    json_t *system = json_array_get(messages, 0), *user = json_array_get(messages, 1);
    if (!has_role(system, "system") || !has_role(user, "user"))
        return;
    json_object_set_new(
        user, "content",
        json_sprintf("%s\n\n%s", member_text(system, "content"), member_text(user, "content")));
    json_array_remove(messages, 0);
}

/* A new copy of the messages, in the form that the template needs. */
static json_t *adapt(const ChatTemplate *template, const json_t *original)
{
    json_t *messages = json_deep_copy(original), *message, *call;
    size_t i, j;
    json_array_foreach (messages, i, message)
        if (!template->knows_developer && has_role(message, "developer"))
            json_object_set_new(message, "role", json_string("system"));
    if (template->needs & NEEDS_NO_SYSTEM)
        fold_system_prompt(messages);
    json_array_foreach (messages, i, message) {
        json_t *content = json_object_get(message, "content");
        json_t *calls = json_object_get(message, "tool_calls");
        if (template->needs & NEEDS_NULL_CONTENT && calls && messages_is_empty(content))
            json_object_set_new(message, "content", json_null());
        else if (template->needs & NEEDS_PARTS)
            json_object_set_new(message, "content",
                                json_pack("[{ss sO}]", "type", "text", "text", content));
        json_array_foreach (calls, j, call) {
            json_t *function = messages_called_function(call);
            json_t *arguments = json_object_get(function, "arguments");
            if (template->needs & NEEDS_STRING_ARGUMENTS && json_is_object(arguments)) {
                g_autoptr(GString) spelled = g_string_new(NULL);
                messages_append_json(spelled, arguments);
                json_object_set_new(function, "arguments", json_string(spelled->str));
            }
        }
    }
    return messages;
}

/* With the variables that transformers' apply_chat_template gives. */
static bool render(const ChatFormat *format, const ChatTemplate *template, const json_t *messages,
                   const json_t *tools, GString *text, GError **error)
{
    g_autoptr(json_t) variables =
        json_pack("{so sO? sn sb}", "messages", adapt(template, messages), "tools", tools,
                  "documents", "add_generation_prompt", false);
    json_object_update(variables, format->special_tokens);
    return jinja_render(template->jinja, variables, text, error);
}

/* Adds to the template's needs the first of the `choices` with which its output for a trial chat
 * has the `wanted` text. If none does, it needs nothing more. */
static void find_needs(const ChatFormat *format, ChatTemplate *template, const json_t *messages,
                       const json_t *tools, const char *wanted, const unsigned *choices,
                       size_t count)
{
    for (size_t i = 0; i < count; i++) {
        ChatTemplate trial = *template;
        trial.needs |= choices[i];
        g_autoptr(GString) text = g_string_new(NULL);
        if (render(format, &trial, messages, tools, text, NULL) && strstr(text->str, wanted)) {
            template->needs = trial.needs;
            return;
        }
    }
}

static bool open_template(ChatFormat *format, ChatTemplate *template, const char *key,
                          GError **error)
{
    static const unsigned content_forms[] = {0, NEEDS_PARTS}, system_forms[] = {0, NEEDS_NO_SYSTEM};
    static const unsigned call_forms[] = {0, NEEDS_STRING_ARGUMENTS, NEEDS_NULL_CONTENT,
                                          NEEDS_STRING_ARGUMENTS | NEEDS_NULL_CONTENT};
    g_autofree char *source = gguf_get_string(format->metadata, key);
    template->jinja = jinja_parse(source ? source : "", error);
    if (!template->jinja)
        return false;
    template->knows_developer = source &&strstr(source, "developer");
    if (!format->special_tokens)
        format->special_tokens = read_special_tokens(format->metadata);

    g_autoptr(json_t) trials = embedded_json("trial_chats.json");
    const json_t *tools = json_object_get(trials, "tools");
    const json_t *always = template == &format->tool_use ? tools : NULL;
    find_needs(format, template, json_object_get(trials, "plain"), always, "Trial question",
               content_forms, G_N_ELEMENTS(content_forms));
    find_needs(format, template, json_object_get(trials, "system"), always, "Trial question",
               system_forms, G_N_ELEMENTS(system_forms));
    find_needs(format, template, json_object_get(trials, "tool_call"), tools, "Trial argument",
               call_forms, G_N_ELEMENTS(call_forms));
    return true;
}

static void append_piece(GString *text, size_t start, const json_t *piece)
{
    if (!piece || (json_is_string(piece) && json_string_length(piece) == 0))
        return;
    g_string_append(text, text->len > start ? "\n" : "");
    if (json_is_string(piece))
        messages_append_scalar(text, piece);
    else
        messages_append_json(text, piece);
}

/* A line "ROLE: CONTENT" for each message, with its reasoning before and its tool calls after. A
 * prompt and its answer are two paragraphs. */
static void write_plain(const Example *example, GString *text)
{
    json_t *message, *call;
    size_t i, j;
    json_array_foreach (example->messages, i, message) {
        if (i > 0)
            g_string_append(text, example->is_pair ? "\n\n" : "\n");
        if (!example->is_pair)
            g_string_append_printf(text, "%s: ", member_text(message, "role"));
        size_t start = text->len;
        append_piece(text, start, json_object_get(message, "reasoning_content"));
        append_piece(text, start, json_object_get(message, "content"));
        json_array_foreach (json_object_get(message, "tool_calls"), j, call)
            append_piece(text, start, messages_called_function(call));
    }
}

bool chat_format_write(ChatFormat *format, const Example *example, GString *text, GError **error)
{
    if (!chat_format_has_template(format)) {
        write_plain(example, text);
        return true;
    }
    bool for_tools = example->tools && gguf_find(format->metadata, TOOL_USE_KEY);
    ChatTemplate *template = for_tools ? &format->tool_use : &format->standard;
    if (!template->jinja &&
        !open_template(format, template, for_tools ? TOOL_USE_KEY : DEFAULT_KEY, error))
        return false;
    return render(format, template, example->messages, example->tools, text, error);
}
