#include "measure/corpus_text.h"

#include "format/json_limits.h"
#include "format/json_scan.h"

#include <string.h>

#define BYTE_ORDER_MARK "\ufeff"
#define RECORD_FORM "each line must be a JSON object with \"text\", or with \"messages\""

static size_t line_of(const char *text, const char *place)
{
    size_t line = 1;
    for (; text < place; text++)
        line += *text == '\n';
    return line;
}

static void unify_line_ends(GString *text)
{
    size_t kept = 0;
    for (size_t i = 0; i < text->len; i++)
        if (text->str[i] != '\r' || text->str[i + 1] != '\n')
            text->str[kept++] = (char)(text->str[i] == '\r' ? '\n' : text->str[i]);
    g_string_truncate(text, kept);
}

static GString *read_start(const Input *input, size_t bytes, GError **error)
{
    enum { LONGEST_CHARACTER = 4 };
    g_autoptr(GString) text = g_string_set_size(g_string_new(NULL), bytes);
    if (!input_read(input, 0, text->str, bytes, error))
        return NULL;
    if (g_str_has_prefix(text->str, BYTE_ORDER_MARK))
        g_string_erase(text, 0, strlen(BYTE_ORDER_MARK));
    unify_line_ends(text);

    const char *end;
    if (g_utf8_validate_len(text->str, text->len, &end) ||
        (bytes < input->size && text->str + text->len - end < LONGEST_CHARACTER)) {
        g_string_truncate(text, (gsize)(end - text->str));
        return g_steal_pointer(&text);
    }
    status_set(error, STATUS_FAILED,
               "%s:%zu: is not text in UTF-8; save it as UTF-8, in plain text or JSON Lines",
               input->path, line_of(text->str, end));
    return NULL;
}

static json_t *parse_line(const char *line, json_error_t *problem)
{
    return json_load_limited(line, strcspn(line, "\n"), JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL,
                             problem);
}

/* By the file's name, or else by its first line. */
static bool holds_records(const char *path, const char *text)
{
    if (g_regex_match_simple("\\.(jsonl|ndjson|json)$", path, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        return true;
    text += strspn(text, " \t\n");
    g_autoptr(json_t) first = parse_line(text, NULL);
    return json_object_get(first, "text") || json_object_get(first, "messages") ||
           g_regex_match_simple("^{\\s*\"(text|messages)\"\\s*:", text, 0, 0);
}

static bool append_string(GString *text, const json_t *value)
{
    if (json_is_string(value))
        g_string_append_len(text, json_string_value(value), (gssize)json_string_length(value));
    return json_is_string(value);
}

/* Content is a string, a list of parts of which some are text, or absent for a call of a tool. */
static bool append_message(GString *text, const json_t *message)
{
    const json_t *content = json_object_get(message, "content");
    if (!append_string(text, json_object_get(message, "role")))
        return false;
    g_string_append(text, ": ");
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        if (!append_string(text, json_object_get(part, "text")) &&
            g_strcmp0(json_string_value(json_object_get(part, "type")), "text") == 0)
            append_string(text, json_object_get(part, "content"));
    }
    return append_string(text, content) || !content || json_is_array(content) ||
           json_is_null(content);
}

/* NULL, or what is wrong with it. */
static const char *append_record(GString *text, const json_t *record)
{
    if (append_string(text, json_object_get(record, "text")))
        return NULL;
    const json_t *messages = json_object_get(record, "messages");
    if (!json_is_array(messages))
        return "has no text; " RECORD_FORM;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (i > 0)
            g_string_append_c(text, '\n');
        if (!append_message(text, json_array_get(messages, i)))
            return "has a message that is not text; give each a \"role\" and a \"content\"";
    }
    return NULL;
}

/* Unless the file is `whole`, its last line may be cut short, and is left out. */
static bool join_records(GString *text, const char *path, const char *lines, bool whole,
                         GError **error)
{
    for (size_t number = 1; *lines; number++) {
        const char *line = lines, *end = line + strcspn(line, "\n");
        lines = *end ? end + 1 : end;
        if ((!*end && !whole) || line + strspn(line, " \t") == end)
            continue;
        json_error_t problem;
        g_autoptr(json_t) record = parse_line(line, &problem);
        if (!record)
            return status_fail(error, "%s:%zu:%d: %s; " RECORD_FORM, path, number,
                               MAX(problem.column, 1), problem.text);
        if (text->len > 0)
            g_string_append(text, "\n\n");
        const char *fault = append_record(text, record);
        if (fault)
            return status_fail(error, "%s:%zu: %s", path, number, fault);
    }
    return true;
}

bool corpus_text_read(CorpusText *result, const Input *input, uint64_t bytes, GError **error)
{
    g_autoptr(GString) start = read_start(input, MIN(bytes, input->size), error);
    if (!start)
        return false;
    result->whole = bytes >= input->size;
    result->records = holds_records(input->path, start->str);
    result->text = result->records ? g_string_new(NULL) : g_steal_pointer(&start);
    return !result->records ||
           join_records(result->text, input->path, start->str, result->whole, error);
}
