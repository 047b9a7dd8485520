#include "base/json_scan.h"

#include "base/input_limits.h"
#include "base/status.h"
#include "base/text.h"

#include <string.h>

#define NOT_FINITE "not finite: "

/* Deeper containers are left to Jansson. */
enum { WALKED_DEPTH = 16 };
/* A smaller document fits in little memory however far it is read. */
enum { COUNTED_AHEAD_BYTES = 16 << 20 };

static const char *const not_finite_words[] = {"Infinity", "-Infinity", "NaN"};

static json_t *scan_value(JsonScan *scan, size_t end, unsigned depth);

static bool refuse_limit(json_error_t *outcome, size_t position, const char *what, ShortText limit)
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

/* Jansson's tree takes up to forty times the memory of the text, so the limits are checked first.
 * Looks over the value that starts the text, and adds the values in it to `values`. Where it passes
 * a limit, `outcome` gets that position. Syntax is left to the parser. */
static bool within_limits(const char *text, size_t size, size_t *values, json_error_t *outcome)
{
    int depth = 0;
    for (size_t at = 0; at < size; at++) {
        char mark = text[at];
        if (mark == '"') {
            size_t start = at + 1;
            at = string_end(text, start, MIN(size, start + LIMIT_JSON_STRING_BYTES + 1));
            if (at - start > LIMIT_JSON_STRING_BYTES)
                return refuse_limit(outcome, start, "a string runs",
                                    text_bytes(LIMIT_JSON_STRING_BYTES));
        }
        bool opens = mark == '[' || mark == '{';
        depth += opens - (mark == ']' || mark == '}');
        if (depth > LIMIT_JSON_DEPTH)
            return refuse_limit(outcome, at, "nesting goes",
                                text_short("%d levels", LIMIT_JSON_DEPTH));
        if (depth <= 0 && !g_ascii_isspace(mark))
            break;
        if ((opens || mark == ',') && ++*values > LIMIT_JSON_VALUES)
            return refuse_limit(outcome, at, "the values go", text_short("%d", LIMIT_JSON_VALUES));
    }
    return true;
}

/* The position at which some object or list goes past `max_members`, or else `size`. */
static size_t find_surplus(const char *text, size_t size, size_t max_members)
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
    if (!within_limits(text, size, &values, outcome ? outcome : &unwanted))
        return NULL;
    return json_loadb(text, size, flags, outcome);
}

JsonScan json_scan_start(GBytes *text)
{
    size_t size;
    const char *data = g_bytes_get_data(text, &size);
    return (JsonScan){.text = data ? data : "", .size = size};
}

bool json_scan_refuse(JsonScan *scan, const char *problem)
{
    g_strlcpy(scan->problem, problem, sizeof scan->problem);
    return false;
}

bool json_scan_refuse_count(JsonScan *scan, const char *what, size_t limit)
{
    return json_scan_refuse(scan, text_short("the %s go past the limit of %zu", what, limit).text);
}

bool json_scan_count_ahead(JsonScan *scan, const char *what, size_t limit, size_t others)
{
    if (scan->size < COUNTED_AHEAD_BYTES)
        return true;
    size_t surplus = find_surplus(scan->text, scan->size, limit + others);
    if (surplus == scan->size)
        return true;
    scan->position = surplus;
    return json_scan_refuse_count(scan, what, limit);
}

static void skip_space(JsonScan *scan)
{
    while (scan->position < scan->size && g_ascii_isspace(scan->text[scan->position]))
        scan->position++;
}

bool json_scan_at(JsonScan *scan, char mark)
{
    skip_space(scan);
    return scan->position < scan->size && scan->text[scan->position] == mark;
}

static bool accept(JsonScan *scan, char mark)
{
    bool found = json_scan_at(scan, mark);
    scan->position += found;
    return found;
}

static bool expect(JsonScan *scan, char mark)
{
    if (accept(scan, mark))
        return true;
    g_snprintf(scan->problem, sizeof scan->problem, "'%c' expected%s", mark,
               scan->position < scan->size ? "" : " near end of file");
    scan->position += scan->position < scan->size;
    return false;
}

/* Whether the next value, as far as `end`, may be parsed. */
static bool check_limits(JsonScan *scan, size_t end)
{
    json_error_t outcome;
    if (within_limits(scan->text + scan->position, end - scan->position, &scan->values, &outcome))
        return true;
    scan->position += (size_t)outcome.position;
    return json_scan_refuse(scan, outcome.text);
}

static bool stands_for_itself(char character)
{
    return (unsigned char)character >= ' ' && character != '"' && character != '\\';
}

bool json_scan_string(JsonScan *scan, GString *value)
{
    if (!expect(scan, '"'))
        return false;
    g_string_truncate(value, 0);
    size_t start = scan->position, end = start;
    size_t last = MIN(scan->size, start + LIMIT_JSON_STRING_BYTES);
    while (end < last && stands_for_itself(scan->text[end]))
        end++;
    if (end < scan->size && scan->text[end] == '"' &&
        g_utf8_validate_len(scan->text + start, end - start, NULL)) {
        g_string_append_len(value, scan->text + start, (gssize)(end - start));
        scan->position = end + 1;
        return true;
    }
    scan->position = start - 1;
    g_autoptr(json_t) parsed =
        check_limits(scan, scan->size) ? scan_value(scan, scan->size, WALKED_DEPTH) : NULL;
    if (parsed)
        g_string_append_len(value, json_string_value(parsed), (gssize)json_string_length(parsed));
    return parsed != NULL;
}

bool json_scan_size(JsonScan *scan, uint64_t *size)
{
    skip_space(scan);
    size_t start = scan->position;
    for (*size = 0; scan->position < scan->size && g_ascii_isdigit(scan->text[scan->position]);) {
        if (*size >= INT64_MAX / 10)
            return false;
        *size = *size * 10 + (uint64_t)(scan->text[scan->position++] - '0');
    }
    return scan->position > start;
}

bool json_scan_sizes(JsonScan *scan, uint64_t *sizes, size_t capacity, size_t *count)
{
    if (!expect(scan, '['))
        return false;
    for (*count = 0; !accept(scan, ']'); ++*count)
        if (*count == capacity || (*count > 0 && !accept(scan, ',')) ||
            !json_scan_size(scan, &sizes[*count]))
            return json_scan_refuse(scan, "a short list of sizes expected");
    return true;
}

bool json_scan_key(JsonScan *scan, bool first, GString *key)
{
    return (!first || expect(scan, '{')) && !accept(scan, '}') && (first || expect(scan, ',')) &&
           json_scan_string(scan, key) && expect(scan, ':');
}

bool json_scan_item(JsonScan *scan, bool first)
{
    return (!first || expect(scan, '[')) && !accept(scan, ']') && (first || expect(scan, ','));
}

static json_t *walk_object(JsonScan *scan, size_t end, unsigned depth)
{
    g_autoptr(json_t) object = json_object();
    g_autoptr(GString) key = g_string_new(NULL);
    for (bool first = true; json_scan_key(scan, first, key); first = false) {
        json_t *value = scan_value(scan, end, depth + 1);
        if (!value)
            return NULL;
        json_object_setn_new_nocheck(object, key->str, key->len, value);
    }
    return *scan->problem ? NULL : g_steal_pointer(&object);
}

static json_t *walk_array(JsonScan *scan, size_t end, unsigned depth)
{
    g_autoptr(json_t) array = json_array();
    for (bool first = true; json_scan_item(scan, first); first = false) {
        json_t *value = scan_value(scan, end, depth + 1);
        if (!value)
            return NULL;
        json_array_append_new(array, value);
    }
    return *scan->problem ? NULL : g_steal_pointer(&array);
}

static json_t *load(const JsonScan *scan, size_t end, size_t flags, json_error_t *outcome)
{
    return json_loadb(scan->text + scan->position, end - MIN(end, scan->position),
                      flags | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, outcome);
}

/* Python's word for a number that is not finite, if one touches that position; else NULL. */
static const char *not_finite_word_at(const JsonScan *scan, size_t position)
{
    for (size_t i = 0; scan->whole_file && i < G_N_ELEMENTS(not_finite_words); i++) {
        size_t length = strlen(not_finite_words[i]);
        size_t first = MAX(scan->position, position - MIN(position, length));
        size_t end = MIN(position + length, scan->size);
        if (first < end && memmem(scan->text + first, end - first, not_finite_words[i], length))
            return not_finite_words[i];
    }
    return NULL;
}

/* Where Jansson refuses what Python allows, narrows down to that key or number. */
static json_t *scan_value(JsonScan *scan, size_t end, unsigned depth)
{
    skip_space(scan);
    const char *word = not_finite_word_at(scan, scan->position);
    if (word) {
        scan->position += strlen(word);
        return json_sprintf(NOT_FINITE "%s", word);
    }
    json_error_t outcome;
    json_t *value = load(scan, end, 0, &outcome);
    if (!value && depth < WALKED_DEPTH &&
        (json_error_code(&outcome) == json_error_null_byte_in_key ||
         json_error_code(&outcome) == json_error_numeric_overflow ||
         not_finite_word_at(scan, scan->position + (size_t)outcome.position))) {
        if (scan->text[scan->position] == '{')
            return walk_object(scan, end, depth);
        if (scan->text[scan->position] == '[')
            return walk_array(scan, end, depth);
        value = load(scan, end, JSON_DECODE_INT_AS_REAL, &outcome);
    }
    scan->position += (size_t)outcome.position;
    if (!value)
        json_scan_refuse(scan, outcome.text);
    return value;
}

json_t *json_scan_value(JsonScan *scan)
{
    return json_scan_short_value(scan, scan->size);
}

json_t *json_scan_short_value(JsonScan *scan, size_t limit)
{
    size_t end = MIN(scan->size, scan->position + limit);
    /* check_limits counts what a value holds, so this counts the value itself. */
    if (++scan->values > LIMIT_JSON_VALUES) {
        json_scan_refuse_count(scan, "values", LIMIT_JSON_VALUES);
        return NULL;
    }
    json_t *value = check_limits(scan, end) ? scan_value(scan, end, 0) : NULL;
    if (!value && scan->position >= end && end < scan->size)
        json_scan_refuse(
            scan, text_short("a value runs past the limit of %s", text_bytes(limit).text).text);
    return value;
}

bool json_scan_skip(JsonScan *scan, size_t limit)
{
    g_autoptr(json_t) value = json_scan_short_value(scan, limit);
    return value != NULL;
}

bool json_scan_finish(JsonScan *scan)
{
    if (*scan->problem)
        return false;
    skip_space(scan);
    if (scan->position == scan->size)
        return true;
    scan->position++;
    return json_scan_refuse(scan, "more follows the end of the document");
}

bool json_scan_finish_file(JsonScan *scan, const char *path, GError **error)
{
    if (json_scan_finish(scan))
        return true;
    size_t line = 1, column = 0;
    for (size_t i = 0; i < scan->position; i++) {
        line += scan->text[i] == '\n';
        /* A UTF-8 continuation byte starts no character. */
        column = scan->text[i] == '\n' ? 0 : column + ((scan->text[i] & 0xc0) != 0x80);
    }
    /* An interrupted download ends early, or leaves zeros where the rest should be. */
    bool ends_early =
        strstr(scan->problem, "near end of file") || strstr(scan->problem, "premature end");
    bool is_cut = ends_early || memchr(scan->text, '\0', scan->size);
    return status_fail(error, "%s:%zu:%zu: %s; %s", path, line, MAX(column, 1), scan->problem,
                       is_cut ? "the file is cut short, so copy or download it again"
                              : "correct the file, as JSON in UTF-8");
}

json_t *json_scan_file(const char *path, GBytes *contents, GError **error)
{
    JsonScan scan = json_scan_start(contents);
    scan.whole_file = true;
    g_autoptr(json_t) document = json_scan_value(&scan);
    return json_scan_finish_file(&scan, path, error) ? g_steal_pointer(&document) : NULL;
}

bool json_file_is_nan(const json_t *value)
{
    return g_strcmp0(json_string_value(value), NOT_FINITE "NaN") == 0;
}

char *json_file_text(const json_t *value)
{
    g_autofree char *dumped = json_dumps(value, JSON_INDENT(2));
    GString *text = g_string_new(dumped);
    for (size_t i = 0; i < G_N_ELEMENTS(not_finite_words); i++) {
        g_autofree char *quoted = g_strdup_printf("\"" NOT_FINITE "%s\"", not_finite_words[i]);
        g_string_replace(text, quoted, not_finite_words[i], 0);
    }
    return g_string_free(g_string_append_c(text, '\n'), FALSE);
}
