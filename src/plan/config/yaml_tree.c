#include "plan/config/yaml_tree.h"

#include "base/input.h"
#include "base/input_limits.h"
#include "base/text.h"

#include <string.h>
#include <yaml.h>

enum { BYTE_ORDER_MARK = 0xFEFF };

#define STANDARD_TAG "tag:yaml.org,2002:"
#define MERGE_KEY "<<"
#define NO_BREAK "\u00a0"
#define NO_BREAK_ADVICE "the file holds no-break spaces, so retype those as plain ones"

typedef struct {
    const char *path;
    GBytes *contents;
    yaml_parser_t parser;
    yaml_event_t event; /* the latest */
    YamlTree *document;
    GHashTable *anchors; /* name → YamlNode, once that has ended */
    size_t extent;       /* of all that has been read */
} YamlLoader;

static void node_free(void *pointer)
{
    YamlNode *node = pointer;
    g_clear_pointer(&node->entries, g_array_unref);
    g_free(node->text);
    g_free(node);
}

static YamlNode *node_at(YamlLoader *loader, yaml_mark_t mark)
{
    YamlNode *node = g_new(YamlNode, 1);
    *node = (YamlNode){.path = loader->path, .line = mark.line + 1, .column = mark.column + 1};
    node->text = g_strdup("");
    g_ptr_array_add(loader->document->nodes, node);
    return node;
}

/* libyaml gives only an offset for a byte that it cannot decode. */
static yaml_mark_t mark_of_bad_byte(const YamlLoader *loader)
{
    yaml_encoding_t found = loader->parser.encoding;
    const char *encoding = found == YAML_UTF16LE_ENCODING ? "UTF-16LE" : "UTF-8";
    if (found == YAML_UTF16BE_ENCODING)
        encoding = "UTF-16BE";
    size_t offset = MIN(loader->parser.problem_offset, g_bytes_get_size(loader->contents));
    gsize taken;
    g_autofree char *text = g_convert(g_bytes_get_data(loader->contents, NULL), (gssize)offset,
                                      "UTF-8", encoding, &taken, NULL, NULL);
    yaml_mark_t mark = {0};
    for (const char *at = text; at && *at; at = g_utf8_next_char(at)) {
        mark.line += *at == '\n';
        mark.column = *at == '\n' ? 0 : mark.column + (g_utf8_get_char(at) != BYTE_ORDER_MARK);
    }
    return mark;
}

/* Text pasted from a web page or a chat brings mistakes of its own. */
static const char *syntax_advice(GBytes *contents, const char *problem)
{
    const char *text = g_bytes_get_data(contents, NULL);
    if (strstr(text, "```"))
        return "remove the lines of Markdown's ``` fence";
    if (strstr(text, NO_BREAK))
        return NO_BREAK_ADVICE;
    if (strstr(problem, "escape") || strstr(problem, "hexdecimal"))
        return "put single quotes around a value that holds a backslash";
    if (strstr(problem, "expected ':'") || strstr(problem, "mapping values"))
        return "check this line and the one before for a colon and a space after the key, and for "
               "their indentation";
    return "indent with spaces, and put quotes around a value that starts with a sign such as * or "
           "[";
}

static bool advance(YamlLoader *loader, GError **error)
{
    const yaml_parser_t *parser = &loader->parser;
    yaml_event_delete(&loader->event);
    if (yaml_parser_parse(&loader->parser, &loader->event))
        return true;
    if (parser->error == YAML_READER_ERROR)
        return node_fail(node_at(loader, mark_of_bad_byte(loader)), error,
                         "%s; save the file as UTF-8 text", parser->problem);
    return node_fail(node_at(loader, parser->problem_mark), error,
                     "this is not valid YAML (%s%s%s); %s", parser->problem,
                     parser->context ? " " : "", parser->context ? parser->context : "",
                     syntax_advice(loader->contents, parser->problem));
}

static bool grow(YamlLoader *loader, size_t bytes, GError **error)
{
    loader->extent += bytes;
    return loader->extent <= LIMIT_MANIFEST_EXTENT_BYTES ||
           node_fail(node_at(loader, loader->event.start_mark), error,
                     "with its aliases written out, the file passes the limit of %s; see "
                     "quantplan(5)",
                     text_bytes(LIMIT_MANIFEST_EXTENT_BYTES).text);
}

static const YamlNode *load_alias(YamlLoader *loader, GError **error)
{
    const char *name = (const char *)loader->event.data.alias.anchor;
    YamlNode *node = g_hash_table_lookup(loader->anchors, name);
    if (node) {
        node->reused = true;
        return grow(loader, node->extent, error) ? node : NULL;
    }
    node_set_error(node_at(loader, loader->event.start_mark), error,
                   "'*%s' is an alias, but no anchor of that name ends before it; if it is a "
                   "pattern, put quotes around it",
                   text_short("%s", name).text);
    return NULL;
}

static bool load_scalar(const yaml_event_t *event, YamlNode *node, GError **error)
{
    g_free(node->text);
    const char *text = node->text = g_strdup((const char *)event->data.scalar.value);
    bool is_null = !*text || g_str_equal(text, "~") || g_ascii_strcasecmp(text, "null") == 0;
    bool is_plain = event->data.scalar.plain_implicit ||
                    g_strcmp0((const char *)event->data.scalar.tag, STANDARD_TAG "null") == 0;
    node->kind = is_plain && is_null ? NODE_NULL : NODE_TEXT;
    if (strlen(text) != event->data.scalar.length)
        node->kind = NODE_OTHER;
    /* In place of an indent, or of the space after a colon, a no-break space changes what
     * the lines mean. */
    return !is_plain || !(g_str_has_prefix(text, NO_BREAK) || strstr(text, ":" NO_BREAK)) ||
           node_fail(node, error, NO_BREAK_ADVICE);
}

static const YamlNode *load_node(YamlLoader *loader, int depth, GError **error);

static bool load_list(YamlLoader *loader, YamlNode *list, int depth, GError **error)
{
    while (advance(loader, error)) {
        if (loader->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        YamlEntry entry = {.value = load_node(loader, depth, error)};
        if (!entry.value)
            return false;
        g_array_append_val(list->entries, entry);
    }
    return false;
}

/* Of several mappings, the first to give a key wins. */
static bool merge(YamlNode *map, const YamlNode *sources, GHashTable *keys, GError **error)
{
    g_autoptr(GArray) merged = g_array_new(FALSE, FALSE, sizeof(YamlEntry));
    bool several = sources->kind == NODE_LIST;
    for (size_t i = 0; i < (several ? node_count(sources) : 1); i++) {
        const YamlNode *source = several ? node_entry(sources, i)->value : sources;
        if (source->kind != NODE_MAP)
            return node_fail(source, error, "<< merges only mappings, as in '<<: *defaults'");
        for (size_t k = 0; k < node_count(source); k++) {
            YamlEntry entry = {node_entry(source, k)->key, node_entry(source, k)->value, true};
            if (g_hash_table_add(keys, entry.key->text))
                g_array_append_val(merged, entry);
        }
    }
    g_array_prepend_vals(map->entries, merged->data, merged->len);
    return true;
}

static bool note_key(GHashTable *keys, const YamlNode *key, GError **error)
{
    if (key->entries || key->kind == NODE_OTHER)
        return node_fail(key, error,
                         "a key must be plain text; put quotes around text that starts with {{ or "
                         "another sign");
    const YamlNode *first = g_hash_table_lookup(keys, key->text);
    if (first)
        return node_fail(key, error, "duplicate key '%s', first on line %zu; keep one",
                         text_short("%s", key->text).text, first->line);
    g_hash_table_insert(keys, key->text, (void *)key);
    return true;
}

static bool load_map(YamlLoader *loader, YamlNode *map, int depth, GError **error)
{
    g_autoptr(GHashTable) keys = g_hash_table_new(g_str_hash, g_str_equal);
    const YamlNode *sources = NULL;
    while (advance(loader, error)) {
        const yaml_event_t *event = &loader->event;
        if (event->type == YAML_MAPPING_END_EVENT)
            return !sources || merge(map, sources, keys, error);
        bool is_plain = event->type == YAML_SCALAR_EVENT && event->data.scalar.plain_implicit;
        YamlEntry entry = {.key = load_node(loader, depth, error)};
        if (!entry.key || !note_key(keys, entry.key, error) || !advance(loader, error))
            return false;
        entry.value = load_node(loader, depth, error);
        if (!entry.value)
            return false;
        if (is_plain && g_str_equal(entry.key->text, MERGE_KEY))
            sources = entry.value;
        else
            g_array_append_val(map->entries, entry);
    }
    return false;
}

static bool load_collection(YamlLoader *loader, YamlNode *node, int depth, GError **error)
{
    if (depth == LIMIT_MANIFEST_DEPTH)
        return node_fail(node, error, "nesting passes the limit of %d levels; see quantplan(5)",
                         LIMIT_MANIFEST_DEPTH);
    node->entries = g_array_new(FALSE, FALSE, sizeof(YamlEntry));
    node->kind = loader->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    return (node->kind == NODE_MAP ? load_map : load_list)(loader, node, depth + 1, error);
}

/* Reads the node that the latest event starts. */
static const YamlNode *load_node(YamlLoader *loader, int depth, GError **error)
{
    const yaml_event_t *event = &loader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return load_alias(loader, error);

    /* The three kinds of event that start a node all begin with these two fields. */
    g_autofree char *anchor = g_strdup((const char *)event->data.scalar.anchor);
    const char *tag = (const char *)event->data.scalar.tag;
    bool is_foreign =
        tag && !g_regex_match_simple("^" STANDARD_TAG "(str|int|float|bool|null|seq|map)$", tag,
                                     G_REGEX_RAW, 0);
    YamlNode *node = node_at(loader, event->start_mark);
    size_t before = loader->extent;
    bool loaded = event->type == YAML_SCALAR_EVENT ? load_scalar(event, node, error)
                                                   : load_collection(loader, node, depth, error);
    if (!loaded || !grow(loader, strlen(node->text) + 1, error))
        return NULL;
    node->extent = loader->extent - before;
    node->kind = is_foreign ? NODE_OTHER : node->kind;
    if (anchor)
        g_hash_table_insert(loader->anchors, g_steal_pointer(&anchor), node);
    return node;
}

/* Empty documents, which a stray --- makes, do not count. */
static bool load_stream(YamlLoader *loader, GError **error)
{
    YamlTree *document = loader->document;
    document->root = node_at(loader, (yaml_mark_t){0});
    while (advance(loader, error)) {
        if (loader->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (loader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        const YamlNode *root = advance(loader, error) ? load_node(loader, 0, error) : NULL;
        if (!root)
            return false;
        if (root->kind == NODE_NULL)
            continue;
        if (document->root->kind != NODE_NULL)
            return node_fail(root, error,
                             "a second document starts here; keep one plan in each file");
        document->root = root;
    }
    return false;
}

static void start_parser(yaml_parser_t *parser, GBytes *contents)
{
    yaml_parser_initialize(parser);
    yaml_parser_set_input_string(parser, g_bytes_get_data(contents, NULL),
                                 g_bytes_get_size(contents));
}

YamlTree *yaml_tree_read(const char *path, GError **error)
{
    g_autoptr(GBytes) contents = input_read_all(path, LIMIT_MANIFEST_BYTES, error);
    if (!contents)
        return NULL;
    g_autoptr(YamlTree) document = g_new0(YamlTree, 1);
    document->nodes = g_ptr_array_new_with_free_func(node_free);
    g_autoptr(GHashTable) anchors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    YamlLoader loader = {
        .path = path, .contents = contents, .document = document, .anchors = anchors};
    start_parser(&loader.parser, contents);
    bool done = load_stream(&loader, error);
    yaml_event_delete(&loader.event);
    yaml_parser_delete(&loader.parser);
    return done ? g_steal_pointer(&document) : NULL;
}

void yaml_tree_free(YamlTree *document)
{
    if (!document)
        return;
    g_ptr_array_unref(document->nodes);
    g_free(document);
}

bool yaml_tree_has_key(const char *path, const char *const *keys)
{
    g_autoptr(GBytes) contents = input_read_all(path, LIMIT_MANIFEST_BYTES, NULL);
    if (!contents)
        return false;
    yaml_parser_t parser;
    start_parser(&parser, contents);
    bool found = false;
    yaml_token_type_t previous = YAML_NO_TOKEN;
    for (yaml_token_t token;
         !found && previous != YAML_STREAM_END_TOKEN && parser.flow_level <= LIMIT_MANIFEST_DEPTH &&
         yaml_parser_scan(&parser, &token);
         yaml_token_delete(&token)) {
        found = previous == YAML_KEY_TOKEN && token.type == YAML_SCALAR_TOKEN &&
                g_strv_contains(keys, (const char *)token.data.scalar.value);
        previous = token.type;
    }
    yaml_parser_delete(&parser);
    return found;
}

const YamlEntry *node_find(const YamlNode *map, const char *key)
{
    const YamlEntry *found = NULL;
    for (size_t i = 0; node_is(map, NODE_MAP) && i < node_count(map); i++) {
        const YamlEntry *entry = node_entry(map, i);
        if (text_same_word(entry->key->text, key) && (!found || (found->merged && !entry->merged)))
            found = entry;
    }
    return found;
}

const YamlNode *node_get(const YamlNode *map, const char *key)
{
    const YamlEntry *entry = node_find(map, key);
    return entry && entry->value->kind != NODE_NULL ? entry->value : NULL;
}

char *node_place(const YamlNode *node)
{
    return g_strdup_printf("%s:%zu:%zu", node->path, node->line, node->column);
}

void node_set_error(const YamlNode *node, GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *place = node_place(node);
    status_set(error, STATUS_FAILED, "%s: %s", place, message);
}
