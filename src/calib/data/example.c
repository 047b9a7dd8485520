#include "calib/data/example.h"

#include "base/text.h"
#include "calib/data/messages.h"

#include <string.h>

/* The keys of each part of a record, by precedence. Letter case, '-' and '_' do not count. */
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define TEXT_KEYS KEYS("text")
#define CHAT_KEYS                                                                                  \
    KEYS("messages", "conversations", "conversation", "chat", "dialog", "dialogue", "contents")
#define PROMPT_KEYS KEYS("instruction", "prompt", "question", "query", "problem", "input", "inputs")
#define CONTEXT_KEYS KEYS("input", "context", "passage", "text", "choices", "options")
#define ANSWER_KEYS                                                                                \
    KEYS("output", "response", "completion", "chosen", "solution", "answer", "answers", "reply",   \
         "target", "targets")
#define SYSTEM_KEYS KEYS("system", "system_prompt")
#define DOCUMENT_KEYS KEYS("content", "document", "article", "sentence", "chosen")

/* A message, a list of them, or an object around such a list, as in OpenAI's preference data. */
static bool is_turns(const json_t *value)
{
    return messages_is_message(value) || messages_is_message(json_array_get(value, 0)) ||
           messages_is_message(json_array_get(json_object_get(value, "messages"), 0));
}

/* Text, or messages: a key with anything else under it means something else. */
static bool is_usable(const json_t *value)
{
    bool is_scalar = !json_is_array(value) && !json_is_object(value);
    return is_scalar || is_turns(value) || (json_is_array(value) && json_array_size(value) == 0);
}

/* The first usable value under one of the keys. One that is empty counts only if `even_empty`. */
static json_t *find_value(const json_t *record, const char *const *keys, bool even_empty)
{
    for (; *keys; keys++) {
        const char *key;
        json_t *value;
        json_object_foreach ((json_t *)record, key, value)
            if (text_same_word(key, *keys) && is_usable(value) &&
                (even_empty || !messages_is_empty(value)))
                return value;
    }
    return NULL;
}

static json_t *find(const json_t *record, const char *const *keys)
{
    return find_value(record, keys, false);
}

/* The value of any kind under the key, or with `as_last_word` under one such as "long_answer". */
static json_t *find_any(const json_t *record, const char *wanted, bool as_last_word)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)record, key, value) {
        const char *last_word = as_last_word ? strrchr(key, '_') : key;
        if (last_word && text_same_word(last_word, wanted) && !messages_is_empty(value))
            return value;
    }
    return NULL;
}

static const json_t *find_answer(const json_t *record)
{
    const json_t *answer = NULL;
    for (int as_last_word = 0; as_last_word < 2; as_last_word++)
        for (const char *const *key = ANSWER_KEYS; !answer && *key; key++)
            answer = find_any(record, *key, as_last_word);
    return answer;
}

/* Messages, or as in LIMA a list of strings in which the user and the assistant take turns. */
static const json_t *find_chat(const json_t *record)
{
    const json_t *chat = find(record, CHAT_KEYS);
    for (const char *const *key = CHAT_KEYS; !chat && *key; key++)
        if (json_is_string(json_array_get(find_any(record, *key, false), 0)))
            chat = find_any(record, *key, false);
    return chat;
}

bool example_has_layout(const json_t *record)
{
    return messages_is_message(json_array_get(record, 0)) || find_value(record, TEXT_KEYS, true) ||
           find_value(record, CHAT_KEYS, true) || find_value(record, PROMPT_KEYS, true) ||
           find_value(record, DOCUMENT_KEYS, true) || find_chat(record);
}

/* Appends a scalar, or the strings anywhere in a list or an object, one to a line.
 * NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth. */
static void append_text(GString *text, const json_t *value, bool is_nested)
{
    size_t i;
    const char *key;
    json_t *inner;
    json_array_foreach (value, i, inner)
        append_text(text, inner, true);
    json_object_foreach ((json_t *)value, key, inner)
        append_text(text, inner, true);
    if (is_nested && !json_is_string(value))
        return;
    if (is_nested && text->len > 0 && text->str[text->len - 1] != '\n')
        g_string_append_c(text, '\n');
    messages_append_scalar(text, value);
}

static void add_message(Example *example, const char *role, const GString *content)
{
    json_array_append_new(example->messages, json_pack("{ss ss%}", "role", role, "content",
                                                       content->str, content->len));
}

/* `text` may be NULL. */
static void add_text(Example *example, const char *role, const json_t *text)
{
    g_autoptr(GString) content = g_string_new(NULL);
    append_text(content, text, false);
    if (text)
        add_message(example, role, content);
}

static bool add_turns(Example *example, const json_t *turns, GError **error)
{
    if (json_is_array(json_object_get(turns, "messages")))
        turns = json_object_get(turns, "messages");
    if (json_is_object(turns))
        return messages_add(example->messages, turns, error);
    bool has_roles = !json_is_string(json_array_get(turns, 0));
    for (size_t i = 0; i < json_array_size(turns); i++) {
        if (!has_roles)
            add_text(example, i % 2 ? "assistant" : "user", json_array_get(turns, i));
        else if (!messages_add(example->messages, json_array_get(turns, i), error))
            return false;
    }
    return true;
}

static bool add_answer(Example *example, const json_t *record, const json_t *answer, GError **error)
{
    if (is_turns(answer))
        return add_turns(example, answer, error);
    /* Beside tools, as in xLAM, an answer may be a list of calls. */
    g_autoptr(json_t) calls = json_object_get(record, "tools") ? messages_decode(answer) : NULL;
    if (json_object_get(json_array_get(calls, 0), "arguments")) {
        g_autoptr(json_t) turn = json_pack("{ss sO}", "role", "function_call", "content", calls);
        return messages_add(example->messages, turn, error);
    }
    add_text(example, "assistant", answer);
    if (answer)
        messages_copy_reasoning(
            json_array_get(example->messages, json_array_size(example->messages) - 1), record);
    return true;
}

/* Alpaca, Dolly, and pairs of a prompt and an answer, each of which may be text or messages. */
static bool add_pair(Example *example, const json_t *record, const json_t *prompt,
                     const json_t *answer, GError **error)
{
    /* A preferred answer may be the whole chat, with the prompt in it. */
    if (is_turns(answer) && json_array_size(answer) > 1 &&
        !messages_is_from_assistant(json_array_get(answer, 0)))
        return add_turns(example, answer, error);
    example->is_pair = !is_turns(prompt) && !is_turns(answer);

    const json_t *history = json_object_get(record, "history");
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *exchange = json_array_get(history, i);
        if (json_is_object(exchange) && !add_turns(example, exchange, error))
            return false;
        add_text(example, "user", json_array_get(exchange, 0));
        add_text(example, "assistant", json_array_get(exchange, 1));
    }
    if (is_turns(prompt))
        return add_turns(example, prompt, error) && add_answer(example, record, answer, error);

    g_autoptr(GString) question = g_string_new(NULL);
    append_text(question, prompt, false);
    for (const char *const *key = CONTEXT_KEYS; *key; key++) {
        const json_t *context = find_any(record, *key, false);
        if (context && !json_equal(context, prompt) && !is_turns(context))
            append_text(g_string_append(question, "\n\n"), context, false);
    }
    add_message(example, "user", question);
    return add_answer(example, record, answer, error);
}

/* An answer beside the messages follows them, unless the assistant has had the last word. */
static bool add_chat(Example *example, const json_t *record, const json_t *turns, GError **error)
{
    if (!add_turns(example, turns, error))
        return false;
    const json_t *last = json_array_get(example->messages, json_array_size(example->messages) - 1);
    const json_t *answer = find_answer(record);
    return !answer || json_equal(answer, turns) || messages_is_from_assistant(last) ||
           add_answer(example, record, answer, error);
}

/* A system prompt and tools that stand beside the messages. */
static void add_setting(Example *example, const json_t *record)
{
    const json_t *system = find(record, SYSTEM_KEYS);
    const char *first_role = member_text(json_array_get(example->messages, 0), "role");
    if (json_is_string(system) && first_role && !g_str_equal(first_role, "system"))
        json_array_insert_new(example->messages, 0,
                              json_pack("{ss sO}", "role", "system", "content", system));

    const json_t *stated = json_object_get(record, "tools");
    g_autoptr(json_t) tools =
        messages_decode(stated ? stated : json_object_get(record, "functions"));
    if (json_array_size(tools) > 0)
        example->tools = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++)
        json_array_append_new(example->tools, messages_decode(json_array_get(tools, i)));
}

static bool refuse_layout(const json_t *record, GError **error)
{
    enum { MAX_LISTED_BYTES = 200 };
    if (!json_is_object(record))
        return status_fail(error, "has no text; a record must be a string, a list of messages, or "
                                  "an object with \"text\" or \"messages\"");
    g_autoptr(GString) keys = g_string_new(NULL);
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)record, key, value) {
        g_string_append(keys, keys->len ? ", " : "");
        if (keys->len > MAX_LISTED_BYTES) {
            g_string_append(keys, "...");
            break;
        }
        g_autofree char *start = g_utf8_substring(key, 0, MIN(g_utf8_strlen(key, -1), 40));
        g_string_append_printf(keys, "\"%s\"", start);
    }
    return status_fail(error,
                       "has no text under a known key or column, only %s; rename the one to read "
                       "to \"text\", or use \"messages\", or \"prompt\" and \"completion\"",
                       keys->str);
}

static bool has_only_empty_values(const json_t *record)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)record, key, value)
        if (!messages_is_empty(value))
            return false;
    return json_is_object(record) || messages_is_empty(record);
}

/* A new reference to the messages that a string spells in JSON, or else to the value. */
static json_t *decode_if_turns(const json_t *value)
{
    g_autoptr(json_t) decoded = messages_decode(value);
    return json_incref(is_turns(decoded) ? decoded : (json_t *)value);
}

/* Messages that are not JSON, as when pandas writes them in Python's syntax. */
static bool is_broken_list(const json_t *value)
{
    return json_is_string(value) &&
           g_regex_match_simple("^\\s*\\[\\s*\\{\\s*['\"](role|content|from|value)['\"]",
                                json_string_value(value), G_REGEX_RAW, 0);
}

bool example_read(Example *example, const json_t *record, GError **error)
{
    *example = (Example){0};
    if (has_only_empty_values(record))
        return true;
    if (!json_is_string(record) && !example_has_layout(record))
        return refuse_layout(record, error);

    /* In CSV, a list of messages is the text of one cell. */
    g_autoptr(json_t) chat = messages_decode(json_is_array(record) ? record : find_chat(record));
    g_autoptr(json_t) prompt = decode_if_turns(find(record, PROMPT_KEYS));
    g_autoptr(json_t) answer = decode_if_turns(find_answer(record));
    const json_t *text = json_is_string(record) ? record : find(record, TEXT_KEYS);
    /* Beside a pair, "text" is either the pair written out or what the prompt is about. */
    if (json_is_string(text) && json_is_string(prompt) && json_is_string(answer) &&
        !strstr(json_string_value(text), json_string_value(answer)))
        text = NULL;
    if (!text && !chat && !(prompt && answer))
        text = find(record, DOCUMENT_KEYS);
    if (!text && !chat && !prompt)
        text = answer;
    if (!text && chat && !json_is_array(chat) && !json_is_object(chat))
        text = chat;
    if (is_broken_list(chat) || is_broken_list(prompt))
        return status_fail(error,
                           "its messages are neither a list nor a list's JSON; save each "
                           "as an object with a \"role\" and a \"content\", in double quotes");
    if (text && !is_turns(text)) {
        g_autoptr(GString) spelled = g_string_new(NULL);
        append_text(spelled, text, false);
        example->text = json_stringn_nocheck(spelled->str, spelled->len);
        return true;
    }
    const json_t *turns = text ? text : chat;
    if (!turns && !prompt)
        return true;

    example->messages = json_array();
    if (turns ? !add_chat(example, record, turns, error)
              : !add_pair(example, record, prompt, answer, error))
        return false;
    add_setting(example, record);
    if (messages_say_nothing(example->messages))
        example_clear(example);
    return true;
}

void example_clear(Example *example)
{
    json_decref(example->text);
    json_decref(example->messages);
    json_decref(example->tools);
    *example = (Example){0};
}
