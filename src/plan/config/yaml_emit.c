#include "plan/config/yaml_emit.h"

#include "plan/options/options.h"

#include <string.h>
#include <yaml.h>

static int append_text(void *text, unsigned char *bytes, size_t count)
{
    g_string_append_len(text, (const char *)bytes, (gssize)count);
    return 1;
}

/* libyaml quotes what would break the syntax, but not what other readers take for a number, a
 * boolean or null. */
static bool reads_as_text(const char *text)
{
    static const char *const words[] = {"true", "false", "yes",  "no",   "on",  "off",
                                        "y",    "n",     "null", ".inf", ".nan"};
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        if (g_ascii_strcasecmp(text, words[i]) == 0)
            return false;
    return g_ascii_isalpha(text[0]) || text[0] == '/' || text[0] == '_' ||
           (text[0] == '.' && (text[1] == '.' || text[1] == '/'));
}

static int add_scalar(yaml_document_t *document, const char *text, bool plain)
{
    return yaml_document_add_scalar(document, NULL, (const yaml_char_t *)text, -1,
                                    plain ? YAML_ANY_SCALAR_STYLE
                                          : YAML_SINGLE_QUOTED_SCALAR_STYLE);
}

static int add_text(yaml_document_t *document, const char *text)
{
    return add_scalar(document, text, reads_as_text(text));
}

/* NOLINTNEXTLINE(misc-no-recursion): the values are our own, and a few levels deep. */
static int add_value(yaml_document_t *document, const json_t *value)
{
    if (json_is_object(value)) {
        int map = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
        const char *name;
        json_t *member;
        json_object_foreach ((json_t *)value, name, member) {
            int key = add_text(document, name);
            yaml_document_append_mapping_pair(document, map, key, add_value(document, member));
        }
        return map;
    }
    if (json_is_array(value)) {
        int list = yaml_document_add_sequence(document, NULL, YAML_BLOCK_SEQUENCE_STYLE);
        for (size_t i = 0; i < json_array_size(value); i++)
            yaml_document_append_sequence_item(document, list,
                                               add_value(document, json_array_get(value, i)));
        return list;
    }
    if (json_is_string(value))
        return add_text(document, json_string_value(value));
    if (json_is_number(value))
        return add_scalar(document, option_ratio_text(json_number_value(value)).text, true);
    return add_scalar(document, json_is_true(value) ? "true" : "false", true);
}

char *emit_yaml(const json_t *value)
{
    yaml_document_t document;
    yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1);
    add_value(&document, value);

    GString *text = g_string_new(NULL);
    yaml_emitter_t emitter;
    yaml_emitter_initialize(&emitter);
    yaml_emitter_set_output(&emitter, append_text, text);
    yaml_emitter_set_unicode(&emitter, 1);
    yaml_emitter_set_width(&emitter, -1);
    yaml_emitter_dump(&emitter, &document);
    yaml_emitter_flush(&emitter);
    yaml_emitter_delete(&emitter);
    return g_string_free(text, FALSE);
}
