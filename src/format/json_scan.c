#include "format/json_scan.h"

#include "base/status.h"

/* Deeper containers are left to Jansson, which has its own limit. */
enum { WALKED_DEPTH = 16 };

static json_t *scan_value(JsonScan *scan, size_t end, unsigned depth);

static void skip_space(JsonScan *scan)
{
    while (scan->position < scan->size && g_ascii_isspace(scan->text[scan->position]))
        scan->position++;
}

static bool accept(JsonScan *scan, char mark)
{
    skip_space(scan);
    bool found = scan->position < scan->size && scan->text[scan->position] == mark;
    scan->position += found;
    return found;
}

static bool expect(JsonScan *scan, char mark)
{
    if (accept(scan, mark))
        return true;
    g_snprintf(scan->problem, sizeof scan->problem, "'%c' expected", mark);
    return false;
}

static json_t *load(const JsonScan *scan, size_t end, size_t flags, json_error_t *outcome)
{
    return json_loadb(scan->text + scan->position, end - MIN(end, scan->position),
                      flags | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, outcome);
}

json_t *json_scan_key(JsonScan *scan, bool first)
{
    if ((first && !expect(scan, '{')) || accept(scan, '}') || (!first && !expect(scan, ',')) ||
        !expect(scan, '"'))
        return NULL;
    scan->position--;
    g_autoptr(json_t) key = scan_value(scan, scan->size, WALKED_DEPTH);
    return key && expect(scan, ':') ? g_steal_pointer(&key) : NULL;
}

static json_t *walk_object(JsonScan *scan, size_t end, unsigned depth)
{
    g_autoptr(json_t) object = json_object();
    for (bool first = true;; first = false) {
        g_autoptr(json_t) key = json_scan_key(scan, first);
        json_t *value = key ? scan_value(scan, end, depth + 1) : NULL;
        if (!value)
            return *scan->problem ? NULL : g_steal_pointer(&object);
        json_object_setn_new_nocheck(object, json_string_value(key), json_string_length(key),
                                     value);
    }
}

/* Only an array with something in it can have been refused. */
static json_t *walk_array(JsonScan *scan, size_t end, unsigned depth)
{
    g_autoptr(json_t) array = json_array();
    scan->position++;
    do {
        json_t *value = scan_value(scan, end, depth + 1);
        if (!value)
            return NULL;
        json_array_append_new(array, value);
    } while (accept(scan, ','));
    return expect(scan, ']') ? g_steal_pointer(&array) : NULL;
}

static json_t *scan_value(JsonScan *scan, size_t end, unsigned depth)
{
    skip_space(scan);
    json_error_t outcome;
    json_t *value = load(scan, end, 0, &outcome);
    if (!value && depth < WALKED_DEPTH &&
        (json_error_code(&outcome) == json_error_null_byte_in_key ||
         json_error_code(&outcome) == json_error_numeric_overflow)) {
        if (scan->text[scan->position] == '{')
            return walk_object(scan, end, depth);
        if (scan->text[scan->position] == '[')
            return walk_array(scan, end, depth);
        value = load(scan, end, JSON_DECODE_INT_AS_REAL, &outcome);
    }
    scan->position += (size_t)outcome.position;
    if (!value && scan->position >= end && end < scan->size)
        g_strlcpy(scan->problem, "a value runs past the limit on its length", sizeof scan->problem);
    else if (!value)
        g_strlcpy(scan->problem, outcome.text, sizeof scan->problem);
    return value;
}

json_t *json_scan_value(JsonScan *scan, size_t limit)
{
    return scan_value(scan, MIN(scan->size, scan->position + limit), 0);
}

bool json_scan_finish(JsonScan *scan)
{
    if (*scan->problem)
        return false;
    skip_space(scan);
    if (scan->position == scan->size)
        return true;
    scan->position++;
    g_strlcpy(scan->problem, "more follows the end of the document", sizeof scan->problem);
    return false;
}

json_t *json_scan_file(const char *path, GBytes *contents, GError **error)
{
    JsonScan scan = {0};
    const char *text = g_bytes_get_data(contents, &scan.size);
    scan.text = text ? text : "";
    g_autoptr(json_t) document = json_scan_value(&scan, scan.size);
    if (json_scan_finish(&scan))
        return g_steal_pointer(&document);

    size_t line = 1, column = 0;
    for (size_t i = 0; i < scan.position; i++) {
        line += scan.text[i] == '\n';
        /* A UTF-8 continuation byte starts no character. */
        column = scan.text[i] == '\n' ? 0 : column + ((scan.text[i] & 0xc0) != 0x80);
    }
    status_fail(error, "%s:%zu:%zu: is not valid JSON in UTF-8: %s; mend it or download it again",
                path, line, MAX(column, 1), scan.problem);
    return NULL;
}
