#include "export/gguf/front_matter.h"

#include "base/input_limits.h"

#include <string.h>
#include <yaml.h>

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; /* the latest */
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

json_t *front_matter_read(const char *card, const char *path, GPtrArray *warnings)
{
    const char *start = card + strspn(card, " \t\r\n");
    const char *end = g_str_has_prefix(start, "---") ? strstr(start + 1, "---") : NULL;
    while (end && end[-1] != '\n' && end[-1] != '\r')
        end = strstr(end + 1, "---");
    if (!end)
        return json_object();
    /* Results of benchmarks can be long, but come nowhere near this. */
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
