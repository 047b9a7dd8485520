#include "export/gguf/model_card.h"

#include "base/input_limits.h"
#include "export/gguf/general.h"

#include <string.h>
#include <yaml.h>

#define FILE_NAME "README.md"
#define HUB_URL "https://huggingface.co/"

/* The limit for each list. Some models name hundreds of data sets, and each takes up to four
 * keys. */
enum { MAX_VALUES = 1000 };

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; /* the latest that was parsed */
    json_t *anchors;
    const char *problem;
} FrontMatterReader;

static bool advance(FrontMatterReader *reader)
{
    if (reader->problem)
        return false;
    yaml_event_delete(&reader->event);
    if (!yaml_parser_parse(&reader->parser, &reader->event))
        reader->problem = reader->parser.problem;
    return !reader->problem;
}

static json_t *read_scalar(const yaml_event_t *event)
{
    const char *text = (const char *)event->data.scalar.value;
    bool is_null = !*text || g_str_equal(text, "~") || g_ascii_strcasecmp(text, "null") == 0;
    return is_null ? NULL : json_string(text);
}

/* The value that starts at the latest event, or NULL for an empty one. */
static json_t *read_value(FrontMatterReader *reader, int depth)
{
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT) {
        json_t *earlier = json_object_get(reader->anchors, (char *)event->data.alias.anchor);
        /* Only the top level is of use, and lists of aliases of lists could nest without end. */
        return depth == 1 || json_is_string(earlier) ? json_incref(earlier) : NULL;
    }
    if (depth > LIMIT_JSON_DEPTH) {
        reader->problem = "it is nested too deeply";
        return NULL;
    }
    json_t *value = NULL;
    g_autofree char *anchor = NULL;
    if (event->type == YAML_SCALAR_EVENT) {
        anchor = g_strdup((char *)event->data.scalar.anchor);
        value = read_scalar(event);
    } else if (event->type == YAML_SEQUENCE_START_EVENT) {
        anchor = g_strdup((char *)event->data.sequence_start.anchor);
        value = json_array();
        while (advance(reader) && event->type != YAML_SEQUENCE_END_EVENT)
            json_array_append_new(value, read_value(reader, depth + 1));
    } else if (event->type == YAML_MAPPING_START_EVENT) {
        value = json_object();
        while (advance(reader) && event->type != YAML_MAPPING_END_EVENT) {
            g_autoptr(json_t) key = read_value(reader, depth + 1);
            if (advance(reader))
                json_object_set_new(value, json_string_value(key), read_value(reader, depth + 1));
        }
    }
    if (anchor)
        json_object_set(reader->anchors, anchor, value);
    return value;
}

/* The YAML at the start of a card, as a new object. Every scalar is a string, so that the language
 * "no" stays one. No loader reads a card, so a mistake in it is only a warning, and the keys before
 * the mistake are kept. */
static json_t *front_matter_read(const char *card, const char *path, GPtrArray *warnings)
{
    const char *start = card + strspn(card, " \t\r\n");
    const char *end = g_str_has_prefix(start, "---") ? strstr(start + 1, "---") : NULL;
    while (end && end[-1] != '\n' && end[-1] != '\r')
        end = strstr(end + 1, "---");
    if (!end)
        return json_object();
    /* Front matter with benchmark results can be long, but comes nowhere near this limit. */
    size_t length = MIN((size_t)(end - start), LIMIT_MANIFEST_BYTES);
    g_autofree char *text = g_utf8_make_valid(start, (gssize)length);
    /* YAML forbids indenting with tabs, and published cards do it. */
    g_strdelimit(text, "\t", ' ');

    g_autoptr(json_t) anchors = json_object();
    FrontMatterReader reader = {.anchors = anchors};
    yaml_parser_initialize(&reader.parser);
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, strlen(text));
    /* The stream and the document start before its value does. */
    for (int i = 0; i < 3; i++)
        advance(&reader);
    g_autoptr(json_t) value = reader.problem ? NULL : read_value(&reader, 0);
    if (reader.problem)
        warnings_add(warnings, "bad-model-card",
                     "%s:%zu: the front matter is not valid YAML (%s), so the file lacks what it "
                     "says from there on; correct it",
                     path, reader.parser.mark.line + 1, reader.problem);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return json_is_object(value) ? g_steal_pointer(&value) : json_object();
}

ModelCard *model_card_read(const Model *model, GPtrArray *warnings, GError **error)
{
    g_autoptr(GBytes) contents = NULL;
    if (!model_read_file(model, FILE_NAME, &contents, error))
        return NULL;
    ModelCard *card = g_new(ModelCard, 1);
    size_t size = contents ? g_bytes_get_size(contents) : 0;
    card->text = g_strndup(size ? g_bytes_get_data(contents, NULL) : "", size);
    g_autofree char *path = model_file_path(model, FILE_NAME);
    card->front_matter = front_matter_read(card->text, path, warnings);
    return card;
}

void model_card_free(ModelCard *card)
{
    if (!card)
        return;
    g_free(card->text);
    json_decref(card->front_matter);
    g_free(card);
}

json_t *model_card_values(const ModelCard *card, const char *key)
{
    g_autoptr(json_t) values = list_of_values(json_object_get(card->front_matter, key));
    json_t *texts = json_array();
    for (size_t i = 0; i < MIN(json_array_size(values), MAX_VALUES); i++)
        if (json_is_string(json_array_get(values, i)))
            json_array_append(texts, json_array_get(values, i));
    return texts;
}

/* An address with a user's name or password in it does not count. */
static bool is_web_address(const char *text)
{
    return g_regex_match_simple("^https?://[^/@\\s]+(/\\S*)?$", text, 0, 0);
}

/* Trainers write the folder that they loaded from, and PEFT also puts it in a tag, as in
 * "base_model:adapter:/models/base". A name on the hub has at most one slash. */
static bool has_local_path(const char *text)
{
    return !is_web_address(text) &&
           g_regex_match_simple(
               "(^|[:\\s])(/\\S|~|\\.\\.?(/|$)|\\$)|\\\\|/.*/|/$|/checkpoint-\\d+$", text, 0, 0);
}

/* The distinct values of several keys, without local paths, as a new list. */
static json_t *public_values(const ModelCard *card, const char *const *keys)
{
    json_t *kept = json_array();
    for (; *keys; keys++) {
        g_autoptr(json_t) values = model_card_values(card, *keys);
        for (size_t i = 0; i < json_array_size(values); i++) {
            json_t *value = json_array_get(values, i);
            const char *text = json_string_value(value);
            if (!has_local_path(text) && !list_has_text(kept, text))
                json_array_append(kept, value);
        }
    }
    return kept;
}

/* Several values, as for a model under two licences, are joined by commas. */
static void set_text(GgufMetadata *metadata, const char *key, const json_t *values)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(values); i++)
        g_string_append_printf(text, "%s%s", i ? "," : "",
                               json_string_value(json_array_get(values, i)));
    if (text->len > 0)
        gguf_set_string(metadata, key, text->str);
}

static void set_list(GgufMetadata *metadata, const char *key, const json_t *values)
{
    size_t count = json_array_size(values);
    g_autofree GgufString *texts = g_new(GgufString, count);
    for (size_t i = 0; i < count; i++) {
        const json_t *value = json_array_get(values, i);
        texts[i] = (GgufString){json_string_value(value), json_string_length(value)};
    }
    if (count > 0)
        gguf_set_strings(metadata, key, texts, count);
}

static void set_member(GgufMetadata *metadata, const char *key, size_t index, const char *member,
                       const char *value)
{
    if (value)
        gguf_set_string(metadata, text_short("%s.%zu.%s", key, index, member).text, value);
}

/* Each value is OWNER/NAME on the hub, a name alone, or an address. */
static void set_repositories(GgufMetadata *metadata, const char *key, const json_t *values)
{
    const char *hub_url = g_str_equal(key, "general.dataset") ? HUB_URL "datasets/" : HUB_URL;
    size_t count = json_array_size(values);
    if (count > 0)
        gguf_set_u32(metadata, text_short("%s.count", key).text, (uint32_t)count);
    for (size_t i = 0; i < count; i++) {
        const char *id = json_string_value(json_array_get(values, i));
        if (g_str_has_prefix(id, hub_url)) {
            id += strlen(hub_url);
        } else if (is_web_address(id)) {
            set_member(metadata, key, i, "repo_url", id);
            continue;
        }
        g_auto(GStrv) parts = g_strsplit(id, "/", 3);
        if (!parts[0])
            continue;
        const char *name = parts[1] ? parts[1] : parts[0];
        g_autofree char *title = model_name_title(name);
        g_autofree char *version = model_name_version(name);
        set_member(metadata, key, i, "name", title);
        set_member(metadata, key, i, "version", version);
        if (!parts[1])
            continue;
        g_autofree char *owner = model_name_title(parts[0]);
        g_autofree char *escaped = g_uri_escape_string(id, "/", FALSE);
        g_autofree char *url = g_strconcat(hub_url, escaped, NULL);
        set_member(metadata, key, i, "organization", owner);
        set_member(metadata, key, i, "repo_url", url);
    }
}

void model_card_export(const ModelCard *card, GgufMetadata *metadata)
{
    static const struct {
        const char *key;
        void (*set)(GgufMetadata *metadata, const char *key, const json_t *values);
        const char *sources[3];
    } fields[] = {
        {"general.author", set_text, {"author", "model_creator"}},
        {"general.license", set_text, {"license", "licence"}},
        {"general.license.name", set_text, {"license_name"}},
        {"general.license.link", set_text, {"license_link"}},
        {"general.base_model", set_repositories, {"base_model", "base_models"}},
        {"general.dataset", set_repositories, {"datasets", "dataset"}},
        {"general.tags", set_list, {"tags", "pipeline_tag"}},
        {"general.languages", set_list, {"languages", "language"}},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        g_autoptr(json_t) values = public_values(card, fields[i].sources);
        fields[i].set(metadata, fields[i].key, values);
    }
}
