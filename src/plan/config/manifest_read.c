#include "plan/manifest.h"

#include "base/input.h"
#include "base/path.h"

#include <string.h>
#include <yaml.h>

enum { SIZE_LIMIT = 1 << 20, DEPTH_LIMIT = 32, BYTE_ORDER_MARK = 0xFEFF };

typedef struct {
    const char *path;
    GBytes *contents;
    yaml_document_t document;
    Plan *plan;
    GPtrArray *warnings;
} Reader;

/* The encoding that a byte-order mark announces, or else UTF-8. */
static const char *encoding_of(GBytes *contents)
{
    const char *start = g_bytes_get_data(contents, NULL);
    return g_str_has_prefix(start, "\xff\xfe")   ? "UTF-16LE"
           : g_str_has_prefix(start, "\xfe\xff") ? "UTF-16BE"
                                                 : "UTF-8";
}

/* As much of the first `size` bytes as is valid text, as a new UTF-8 string. */
static char *text_before(GBytes *contents, size_t size)
{
    const char *bytes = g_bytes_get_data(contents, NULL), *encoding = encoding_of(contents);
    gsize valid = 0;
    char *text = g_convert(bytes, (gssize)size, "UTF-8", encoding, &valid, NULL, NULL);
    if (!text)
        text = g_convert(bytes, (gssize)valid, "UTF-8", encoding, NULL, NULL, NULL);
    return text ? text : g_strdup("");
}

bool manifest_is(const char *path)
{
    g_autofree char *lower = g_ascii_strdown(path, -1);
    if (g_file_test(path, G_FILE_TEST_IS_DIR) || g_str_equal(path, MODEL_DEMO))
        return false;
    if (g_str_has_suffix(lower, ".yaml") || g_str_has_suffix(lower, ".yml"))
        return true;
    /* Both kinds of model file have a NUL in their first bytes, which ends the search. */
    g_autoptr(GBytes) contents = input_read_all(path, SIZE_LIMIT, NULL);
    g_autofree char *text = contents ? text_before(contents, g_bytes_get_size(contents)) : NULL;
    return text && strstr(text, MANIFEST_VERSION_KEY ":");
}

static char *place_of(const Reader *reader, yaml_mark_t mark)
{
    return g_strdup_printf("%s:%zu:%zu", reader->path, mark.line + 1, mark.column + 1);
}

G_GNUC_PRINTF(4, 5)
static void set_mistake(const Reader *reader, yaml_mark_t mark, GError **error, const char *format,
                        ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *place = place_of(reader, mark);
    status_fail(error, "%s: %s", place, message);
}
#define mistake(...) (set_mistake(__VA_ARGS__), status_false())

/* libyaml gives only an offset for a byte that it cannot decode. */
static yaml_mark_t mark_at(GBytes *contents, size_t offset)
{
    g_autofree char *text = text_before(contents, MIN(offset, g_bytes_get_size(contents)));
    yaml_mark_t mark = {0};
    for (const char *at = text; *at; at = g_utf8_next_char(at)) {
        mark.line += *at == '\n';
        mark.column = *at == '\n' ? 0 : mark.column + (g_utf8_get_char(at) != BYTE_ORDER_MARK);
    }
    return mark;
}

/* Text pasted from a web page or a chat brings mistakes of its own. */
static const char *syntax_advice(GBytes *contents)
{
    g_autofree char *text = text_before(contents, g_bytes_get_size(contents));
    if (strstr(text, "```"))
        return "remove the lines of Markdown's ``` fence";
    if (strstr(text, "\u00a0"))
        return "the file holds no-break spaces, so retype those as plain ones";
    return "indent with spaces, and put quotes around a value that starts with a sign such as * or "
           "[";
}

static bool refuse_syntax(const Reader *reader, const yaml_parser_t *parser, GError **error)
{
    if (parser->error == YAML_READER_ERROR)
        return mistake(reader, mark_at(reader->contents, parser->problem_offset), error,
                       "%s; save the file as UTF-8 text", parser->problem);
    return mistake(reader, parser->problem_mark, error, "this is not valid YAML (%s%s%s); %s",
                   parser->problem, parser->context ? " " : "",
                   parser->context ? parser->context : "", syntax_advice(reader->contents));
}

static void start_parser(yaml_parser_t *parser, GBytes *contents)
{
    yaml_parser_initialize(parser);
    yaml_parser_set_input_string(parser, g_bytes_get_data(contents, NULL),
                                 g_bytes_get_size(contents));
}

/* Comes before loading, whose time grows with the square of the depth. */
static bool check_structure(const Reader *reader, GError **error)
{
    yaml_parser_t parser;
    start_parser(&parser, reader->contents);
    bool valid = true;
    int depth = 0, documents = 0;
    for (yaml_event_type_t type = YAML_NO_EVENT; valid && type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event)) {
            valid = refuse_syntax(reader, &parser, error);
            break;
        }
        type = event.type;
        bool opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        bool has_text = type == YAML_SCALAR_EVENT && event.data.scalar.length > 0;
        depth += opens - (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT);
        documents += type == YAML_DOCUMENT_START_EVENT;
        if (depth > DEPTH_LIMIT)
            valid = mistake(reader, event.start_mark, error,
                            "nesting passes the limit of %d levels; see quantplan(5)", DEPTH_LIMIT);
        else if (documents > 1 && (opens || has_text))
            valid = mistake(reader, event.start_mark, error,
                            "a second document starts here; keep one plan in each file");
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    return valid;
}

static yaml_node_t *node_at(Reader *reader, int index)
{
    return yaml_document_get_node(&reader->document, index);
}

/* NULL for a list, a mapping, or text that holds a NUL. */
static const char *text_of(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE)
        return NULL;
    const char *text = (const char *)node->data.scalar.value;
    return strlen(text) == node->data.scalar.length ? text : NULL;
}

static bool is_null(const yaml_node_t *node)
{
    const char *text = text_of(node);
    return text && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (!*text || g_str_equal(text, "~") || g_ascii_strcasecmp(text, "null") == 0);
}

static bool set_value(Reader *reader, OptionId option, const yaml_node_t *node, const char *text,
                      GError **error)
{
    g_autofree char *place = place_of(reader, node->start_mark);
    g_autofree char *path = NULL;
    if (*text && option_is_path(option, text))
        text = path = path_beside(reader->path, text);

    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(GError) problem = NULL;
    if (!plan_set(reader->plan, option, text, place, warnings, &problem))
        return status_fail(error, "%s: %s", place, problem->message);
    for (guint i = 0; i < warnings->len; i++)
        warnings_add(reader->warnings, "%s: %s", place, (char *)warnings->pdata[i]);
    return true;
}

static bool read_rule_pairs(Reader *reader, const yaml_node_t *mapping, GError **error)
{
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = node_at(reader, pair->key);
        const char *type = text_of(node_at(reader, pair->value));
        if (!text_of(key) || !type)
            return mistake(reader, key->start_mark, error, "write a rule as PATTERN: TYPE");
        g_autofree char *rule = g_strconcat(text_of(key), "=", type, NULL);
        if (!set_value(reader, OPTION_SET, key, rule, error))
            return false;
    }
    return true;
}

static bool read_item(Reader *reader, OptionId option, const yaml_node_t *node, GError **error)
{
    if (option == OPTION_SET && node->type == YAML_MAPPING_NODE)
        return read_rule_pairs(reader, node, error);
    if (text_of(node))
        return set_value(reader, option, node, text_of(node), error);
    g_autofree char *allowed = option_allowed(option);
    return mistake(reader, node->start_mark, error, "%s takes plain text here: %s",
                   options[option].name, allowed);
}

static bool read_option(Reader *reader, OptionId option, const yaml_node_t *node, GError **error)
{
    if (is_null(node))
        return true;
    if (node->type != YAML_SEQUENCE_NODE || !option_repeats(option))
        return read_item(reader, option, node, error);

    const yaml_node_item_t *items = node->data.sequence.items.start;
    if (option == OPTION_MIX_PRIORITY && items == node->data.sequence.items.top)
        return set_value(reader, option, node, "none", error);
    for (; items < node->data.sequence.items.top; items++)
        if (!read_item(reader, option, node_at(reader, *items), error))
            return false;
    return true;
}

static bool refuse_key(const Reader *reader, const yaml_node_t *key, GError **error)
{
    g_auto(GStrv) keys = g_new0(char *, OPTION_COUNT + 1);
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        keys[option] = g_strdup(option_key(option).text);
    const char *typed = text_of(key) ? text_of(key) : "?";
    const char *nearest = text_nearest(typed, (const char *const *)keys);
    if (nearest)
        return mistake(reader, key->start_mark, error, "unknown key '%s'; did you mean %s?", typed,
                       nearest);
    g_autofree char *list = g_strjoinv(", ", keys);
    return mistake(reader, key->start_mark, error, "unknown key '%s'; the keys are %s", typed,
                   list);
}

static bool is_key(const yaml_node_t *key, const char *name)
{
    return text_of(key) && text_same_word(text_of(key), name);
}

static bool check_version(Reader *reader, const yaml_node_t *root, GError **error)
{
    bool stated = false;
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
         pair < root->data.mapping.pairs.top; pair++) {
        if (!is_key(node_at(reader, pair->key), MANIFEST_VERSION_KEY))
            continue;
        const yaml_node_t *value = node_at(reader, pair->value);
        char *end = NULL;
        if (!text_of(value) || g_ascii_strtod(text_of(value), &end) != MANIFEST_VERSION || *end)
            return mistake(reader, value->start_mark, error,
                           "this release reads manifests of version %d; if the file has a later "
                           "one, upgrade quantplan",
                           MANIFEST_VERSION);
        stated = true;
    }
    return stated || mistake(reader, root->start_mark, error,
                             "this is not a quantplan manifest; if it is meant as one, add the "
                             "line '" MANIFEST_VERSION_KEY ": %d'",
                             MANIFEST_VERSION);
}

static bool read_root(Reader *reader, GError **error)
{
    const yaml_node_t *root = yaml_document_get_root_node(&reader->document);
    if (!root || root->type != YAML_MAPPING_NODE)
        return mistake(reader, root ? root->start_mark : (yaml_mark_t){0}, error,
                       "expected lines such as 'type: Q4_K_M'; see quantplan(5)");
    if (!check_version(reader, root, error))
        return false;

    const yaml_node_t *seen[OPTION_COUNT] = {0};
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
         pair < root->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = node_at(reader, pair->key);
        if (is_key(key, MANIFEST_VERSION_KEY))
            continue;
        OptionId option = 0;
        while (option < OPTION_COUNT && !is_key(key, options[option].name))
            option++;
        if (option == OPTION_COUNT)
            return refuse_key(reader, key, error);
        if (seen[option])
            return mistake(reader, key->start_mark, error,
                           "duplicate key '%s', first on line %zu; keep one", text_of(key),
                           seen[option]->start_mark.line + 1);
        seen[option] = key;
        if (!read_option(reader, option, node_at(reader, pair->value), error))
            return false;
    }
    return true;
}

Plan *manifest_read(const char *path, GPtrArray *warnings, GError **error)
{
    g_autoptr(Plan) plan = plan_new();
    g_autoptr(GBytes) contents = input_read_all(path, SIZE_LIMIT, error);
    Reader reader = {.path = path, .contents = contents, .plan = plan, .warnings = warnings};
    if (!contents || !check_structure(&reader, error))
        return NULL;

    yaml_parser_t parser;
    start_parser(&parser, contents);
    bool done = yaml_parser_load(&parser, &reader.document);
    if (done) {
        done = read_root(&reader, error);
        yaml_document_delete(&reader.document);
    } else {
        refuse_syntax(&reader, &parser, error);
    }
    yaml_parser_delete(&parser);
    return done ? g_steal_pointer(&plan) : NULL;
}

Plan *manifest_or_model(const char *source, const char *origin, GPtrArray *warnings, GError **error)
{
    if (manifest_is(source))
        return manifest_read(source, warnings, error);
    g_autoptr(Plan) plan = plan_new();
    return plan_set(plan, OPTION_MODEL, source, origin, warnings, error) ? g_steal_pointer(&plan)
                                                                         : NULL;
}
