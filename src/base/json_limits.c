#include "base/json_limits.h"

#include "base/input_limits.h"
#include "base/text.h"

#include <string.h>

static bool refuse(json_error_t *outcome, size_t position, const char *what, ShortText limit)
{
    *outcome = (json_error_t){.line = 1, .column = (int)position + 1, .position = (int)position};
    g_snprintf(outcome->text, sizeof outcome->text, "%s past the limit of %s", what, limit.text);
    return false;
}

/* The position of the closing quote, or else `size`. */
static size_t string_end(const char *text, size_t start, size_t size)
{
    for (const char *quote = text + start; (quote = memchr(quote, '"', text + size - quote));) {
        const char *escapes = quote;
        while (escapes > text + start && escapes[-1] == '\\')
            escapes--;
        if ((quote - escapes) % 2 == 0)
            return (size_t)(quote - text);
        quote++;
    }
    return size;
}

bool json_within_limits(const char *text, size_t size, size_t *values, json_error_t *outcome)
{
    int depth = 0;
    for (size_t at = 0; at < size; at++) {
        char mark = text[at];
        if (mark == '"') {
            size_t start = at + 1;
            at = string_end(text, start, MIN(size, start + LIMIT_JSON_STRING_BYTES + 1));
            if (at - start > LIMIT_JSON_STRING_BYTES)
                return refuse(outcome, start, "a string runs", text_bytes(LIMIT_JSON_STRING_BYTES));
        }
        bool opens = mark == '[' || mark == '{';
        depth += opens - (mark == ']' || mark == '}');
        if (depth > LIMIT_JSON_DEPTH)
            return refuse(outcome, at, "nesting goes", text_short("%d levels", LIMIT_JSON_DEPTH));
        if (depth <= 0 && !g_ascii_isspace(mark))
            break;
        if ((opens || mark == ',') && ++*values > LIMIT_JSON_VALUES)
            return refuse(outcome, at, "the values go", text_short("%d", LIMIT_JSON_VALUES));
    }
    return true;
}

size_t json_find_surplus(const char *text, size_t size, size_t max_members)
{
    size_t commas[LIMIT_JSON_DEPTH + 1] = {0}, depth = 0;
    for (size_t at = 0; at < size; at++) {
        char mark = text[at];
        if (mark == '"')
            at = string_end(text, at + 1, size);
        else if ((mark == '[' || mark == '{') && depth < LIMIT_JSON_DEPTH)
            commas[++depth] = 0;
        else if ((mark == ']' || mark == '}') && depth > 0)
            depth--;
        else if (mark == ',' && ++commas[depth] == max_members)
            return at;
    }
    return size;
}

json_t *json_load_limited(const char *text, size_t size, size_t flags, json_error_t *outcome)
{
    json_error_t unwanted;
    size_t values = 0;
    if (!json_within_limits(text, size, &values, outcome ? outcome : &unwanted))
        return NULL;
    return json_loadb(text, size, flags, outcome);
}
