#include "calib/data/messages.h"

#include "base/json_scan.h"

#include <float.h>
#include <string.h>

/* ShareGPT's speakers, and others' words for the roles. */
static const struct {
    const char *role;
    const char *const words[10];
} roles[] = {
    {"system", {"system"}},
    {"user", {"user", "human", "prompter"}},
    {"assistant",
     {"assistant", "gpt", "chatgpt", "bard", "bing", "bot", "model", "ai", "function_call"}},
    {"tool", {"tool", "function", "observation", "function_response", "tool_response"}},
};

static const char *speaker_of(const json_t *turn)
{
    const char *role = member_text(turn, "role");
    return role ? role : member_text(turn, "from");
}

static const char *role_of(const char *speaker)
{
    g_autofree char *word = g_ascii_strdown(speaker, -1);
    for (size_t i = 0; i < G_N_ELEMENTS(roles); i++)
        if (g_strv_contains(roles[i].words, word))
            return roles[i].role;
    return speaker;
}

bool messages_is_message(const json_t *value)
{
    return speaker_of(value) != NULL;
}

bool messages_is_from_assistant(const json_t *turn)
{
    return messages_is_message(turn) && g_str_equal(role_of(speaker_of(turn)), "assistant");
}

bool messages_is_empty(const json_t *value)
{
    if (json_is_string(value))
        return strspn(json_string_value(value), " \t\r\n") == json_string_length(value) ||
               json_file_is_nan(value);
    if (json_is_array(value) || json_is_object(value))
        return json_array_size(value) + json_object_size(value) == 0;
    return !value || json_is_null(value);
}

void messages_append_json(GString *text, const json_t *value)
{
    g_autofree char *spelled = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(DBL_DIG));
    g_string_append(text, spelled);
}

void messages_append_scalar(GString *text, const json_t *value)
{
    if (json_is_number(value) || json_is_boolean(value))
        messages_append_json(text, value);
    else if (json_is_string(value) && !json_file_is_nan(value))
        g_string_append_len(text, json_string_value(value), (gssize)json_string_length(value));
}

json_t *messages_decode(const json_t *value)
{
    json_t *decoded = NULL;
    if (json_is_string(value))
        decoded = json_load_limited(json_string_value(value), json_string_length(value), 0, NULL);
    return decoded ? decoded : json_incref((json_t *)value);
}

/* The first member that is not null, or else the last that is, or NULL. */
static json_t *first_member(const json_t *object, const char *const *keys)
{
    json_t *found = NULL;
    for (; *keys && (!found || json_is_null(found)); keys++)
        if (json_object_get(object, *keys))
            found = json_object_get(object, *keys);
    return found;
}

/* Templates differ in which of the two keys they read, so transformers sets both. */
void messages_copy_reasoning(json_t *message, const json_t *source)
{
    static const char *const keys[] = {"reasoning_content", "thinking",  "reasoning",
                                       "Complex_CoT",       "rationale", NULL};
    static const char *const switches[] = {"on", "off", NULL}; /* Nemotron's "reasoning" */
    json_t *reasoning = first_member(source, keys);
    if (json_is_string(reasoning) && !messages_is_empty(reasoning) &&
        !g_strv_contains(switches, json_string_value(reasoning))) {
        json_object_set(message, "reasoning_content", reasoning);
        json_object_set(message, "thinking", reasoning);
    }
}

json_t *messages_called_function(const json_t *call)
{
    json_t *function = json_object_get(call, "function");
    return json_is_object(function) ? function : (json_t *)call;
}

/* Takes `call`, whose arguments OpenAI's API writes as a string of JSON. */
static void add_call(json_t *message, json_t *call)
{
    json_t *function = messages_called_function(call);
    json_t *arguments = json_object_get(function, "arguments");
    if (arguments)
        json_object_set_new(function, "arguments",
                            messages_is_empty(arguments) ? json_object()
                                                         : messages_decode(arguments));
    if (!json_object_get(message, "tool_calls"))
        json_object_set_new(message, "tool_calls", json_array());
    json_array_append_new(json_object_get(message, "tool_calls"), call);
}

/* A call, or a list of them, that is only a name and arguments. */
static bool add_bare_calls(json_t *message, const json_t *stated)
{
    g_autoptr(json_t) calls = messages_decode(stated);
    if (json_is_object(calls))
        add_call(message, json_pack("{ss so}", "type", "function", "function", json_copy(calls)));
    for (size_t i = 0; i < json_array_size(calls); i++)
        add_bare_calls(message, json_array_get(calls, i));
    return json_object_get(message, "tool_calls") != NULL;
}

/* Content is a string, or a list of parts in OpenAI's or Anthropic's form. Images are left out. */
static void read_content(json_t *message, GString *text, const json_t *content)
{
    for (size_t i = 0; i < json_array_size(content); i++)
        read_content(message, text, json_array_get(content, i));
    if (!json_is_object(content)) {
        messages_append_scalar(text, content);
        return;
    }
    const char *type = member_text(content, "type");
    json_t *words = first_member(content, (const char *const[]){"text", "content", "value", NULL});
    if (!type && !words) {
        messages_append_json(text, content);
    } else if (g_strcmp0(type, "thinking") == 0 || g_strcmp0(type, "reasoning") == 0) {
        g_autoptr(json_t) reasoning = json_pack("{sO*}", "reasoning", words);
        messages_copy_reasoning(message, reasoning);
        messages_copy_reasoning(message, content);
    } else if (g_strcmp0(type, "tool_use") == 0) {
        add_call(message,
                 json_pack("{sO* ss s{sO* sO*}}", "id", json_object_get(content, "id"), "type",
                           "function", "function", "name", json_object_get(content, "name"),
                           "arguments", json_object_get(content, "input")));
    } else if (g_strcmp0(type, "tool_result") == 0) {
        json_object_set_new(message, "role", json_string("tool"));
        json_object_set(message, "tool_call_id", json_object_get(content, "tool_use_id"));
        read_content(message, text, words);
    } else if (!type || g_str_has_suffix(type, "text")) {
        read_content(message, text, words);
    } else {
        messages_append_scalar(text, json_object_get(content, "text"));
    }
}

/* Whether a tool's result is data, and not text or parts of it. */
static bool is_structured(const json_t *result)
{
    const json_t *first = json_array_get(result, 0);
    return json_is_object(result) || (first && g_strcmp0(member_text(first, "type"), "text") != 0);
}

bool messages_add(json_t *messages, const json_t *turn, GError **error)
{
    static const char *const content_keys[] = {"content", "value", "text", "parts", NULL};
    static const char *const rewritten[] = {
        "role",     "from",  "content", "value", "tool_calls", "function_call", "reasoning_content",
        "thinking", "parts", NULL};
    if (messages_is_empty(turn))
        return true;
    const char *speaker = speaker_of(turn);
    g_autoptr(json_t) message = json_pack("{ss*}", "role", speaker ? role_of(speaker) : NULL);
    const json_t *content = first_member(turn, content_keys);
    g_autoptr(GString) text = g_string_new(NULL);
    if (speaker && g_str_equal(role_of(speaker), "tool") && is_structured(content))
        messages_append_json(text, content);
    else if (g_strcmp0(speaker, "function_call") != 0 || !add_bare_calls(message, content))
        read_content(message, text, content);
    json_object_set_new(message, "content", json_stringn_nocheck(text->str, text->len));

    messages_copy_reasoning(message, turn);
    add_bare_calls(message, json_object_get(turn, "function_call"));
    g_autoptr(json_t) calls = messages_decode(json_object_get(turn, "tool_calls"));
    for (size_t i = 0; i < json_array_size(calls); i++)
        add_call(message, json_deep_copy(json_array_get(calls, i)));
    bool has_more = json_object_get(message, "tool_calls") || json_object_get(message, "thinking");
    if (!speaker || (!content && !has_more))
        return status_fail(
            error, "has a message that is not text; give each a \"role\" and a \"content\"");

    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)turn, key, value)
        if (!json_is_null(value) && !g_strv_contains(rewritten, key))
            json_object_set(message, key, value);
    json_array_append(messages, message);
    return true;
}

bool messages_say_nothing(const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!messages_is_empty(json_object_get(message, "content")) ||
            json_object_get(message, "tool_calls") || json_object_get(message, "thinking"))
            return false;
    }
    return true;
}
