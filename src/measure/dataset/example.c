#include "measure/dataset/example.h"

#include "base/text.h"
#include "measure/dataset/messages.h"

#include <string.h>

/* The keys of each part of a record, by precedence. Letter case, '-' and '_' do not count. */
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define TEXT_KEYS KEYS("text")
#define CHAT_KEYS KEYS("messages", "conversations", "conversation", "chat", "dialog", "dialogue")
#define PROMPT_KEYS KEYS("instruction", "prompt", "question", "query", "problem", "input", "inputs")
#define CONTEXT_KEYS KEYS("input", "context")
#define ANSWER_KEYS                                                                                \
    KEYS("output", "response", "completion", "chosen", "solution", "answer", "best_answer",        \
         "reply", "target", "targets")
#define SYSTEM_KEYS KEYS("system", "system_prompt")
#define DOCUMENT_KEYS KEYS("content", "document", "article", "sentence", "chosen")

/* Text, or messages: a key with anything else under it means something else. */
static bool is_usable(const json_t *value)
{
    if (json_is_array(value))
        return json_array_size(value) == 0 || messages_is_message(json_array_get(value, 0));
    return !json_is_object(value) || messages_is_message(value);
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

bool example_has_layout(const json_t *record)
{
    return messages_is_message(json_array_get(record, 0)) || find_value(record, TEXT_KEYS, true) ||
           find_value(record, CHAT_KEYS, true) || find_value(record, PROMPT_KEYS, true) ||
           find_value(record, DOCUMENT_KEYS, true);
}

static bool is_turns(const json_t *value)
{
    return json_is_array(value) || json_is_object(value);
}

static bool add_turns(Example *example, const json_t *turns, GError **error)
{
    if (json_is_object(turns))
        return messages_add(example->messages, turns, error);
    for (size_t i = 0; i < json_array_size(turns); i++)
        if (!messages_add(example->messages, json_array_get(turns, i), error))
            return false;
    return true;
}

/* A turn for a role's text, with `more` below it. Each may be NULL. */
static void add_text(Example *example, const char *role, const json_t *text, const json_t *more)
{
    g_autoptr(GString) content = g_string_new(NULL);
    messages_append_scalar(content, text);
    if (more)
        messages_append_scalar(g_string_append(content, "\n\n"), more);
    if (text)
        json_array_append_new(example->messages, json_pack("{ss ss%}", "role", role, "content",
                                                           content->str, content->len));
}

/* Alpaca, Dolly, and pairs of a prompt and an answer, each of which may be text or messages. */
static bool add_pair(Example *example, const json_t *record, const json_t *prompt,
                     const json_t *answer, GError **error)
{
    /* A preferred answer may be the whole chat, with the prompt in it. */
    if (json_array_size(answer) > 1 && !messages_is_from_assistant(json_array_get(answer, 0)))
        return add_turns(example, answer, error);
    example->is_pair = !is_turns(prompt) && !is_turns(answer);

    const json_t *history = json_object_get(record, "history");
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *exchange = json_array_get(history, i);
        if (json_is_object(exchange) && !add_turns(example, exchange, error))
            return false;
        add_text(example, "user", json_array_get(exchange, 0), NULL);
        add_text(example, "assistant", json_array_get(exchange, 1), NULL);
    }
    const json_t *context = find(record, CONTEXT_KEYS);
    if (!is_turns(prompt))
        add_text(example, "user", prompt, context == prompt || is_turns(context) ? NULL : context);
    else if (!add_turns(example, prompt, error))
        return false;

    if (is_turns(answer))
        return add_turns(example, answer, error);
    add_text(example, "assistant", answer, NULL);
    if (answer)
        messages_copy_reasoning(
            json_array_get(example->messages, json_array_size(example->messages) - 1), record);
    return true;
}

static bool add_chat(Example *example, const json_t *record, const json_t *chat, GError **error)
{
    g_autoptr(json_t) turns = messages_decode(chat);
    if (!is_turns(turns))
        return status_fail(error, "its messages are neither a list nor a list's JSON; save each "
                                  "as an object with a \"role\" and a \"content\"");
    const json_t *chosen = find(record, KEYS("chosen"));
    return add_turns(example, turns, error) &&
           (!json_is_object(chosen) || add_turns(example, chosen, error));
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

bool example_read(Example *example, const json_t *record, GError **error)
{
    *example = (Example){0};
    if (has_only_empty_values(record))
        return true;
    if (!json_is_string(record) && !example_has_layout(record))
        return refuse_layout(record, error);

    const json_t *text = json_is_string(record) ? record : find(record, TEXT_KEYS);
    const json_t *chat = json_is_array(record) ? record : find(record, CHAT_KEYS);
    const json_t *prompt = find(record, PROMPT_KEYS), *answer = find(record, ANSWER_KEYS);
    if (!text && !chat && !(prompt && answer))
        text = find(record, DOCUMENT_KEYS);
    if (!text && !chat && !prompt)
        text = answer;
    if (text && !is_turns(text)) {
        g_autoptr(GString) spelled = g_string_new(NULL);
        messages_append_scalar(spelled, text);
        example->text = json_stringn_nocheck(spelled->str, spelled->len);
        return true;
    }
    if (text)
        chat = text;
    if (!chat && !prompt)
        return true;

    example->messages = json_array();
    if (chat ? !add_chat(example, record, chat, error)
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
