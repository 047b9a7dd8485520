#include "plan/manifest.h"

#include "base/path.h"

#include <string.h>
#include <yaml.h>

static int append_text(void *text, unsigned char *bytes, size_t count)
{
    g_string_append_len(text, (const char *)bytes, (gssize)count);
    return 1;
}

/* libyaml quotes what would break the syntax, but not what other readers take for a number, a
 * truth value or null. */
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

static int add_rule(yaml_document_t *document, const char *rule)
{
    g_autofree char *pattern = rule_pattern(rule);
    int mapping = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
    int key = add_text(document, pattern);
    yaml_document_append_mapping_pair(document, mapping, key,
                                      add_text(document, rule_type(rule)->name));
    return mapping;
}

/* Returns 0 for a path that is not UTF-8, which YAML cannot hold. */
static int add_option(yaml_document_t *document, const Plan *plan, OptionId option,
                      const char *path)
{
    const char *text = plan_text(plan, option);
    OptionKind kind = options[option].kind;
    if (option_repeats(option)) {
        int list = yaml_document_add_sequence(document, NULL, YAML_BLOCK_SEQUENCE_STYLE);
        for (size_t i = 0; i < plan_count(plan, option); i++) {
            text = plan_value(plan, option, i)->text;
            yaml_document_append_sequence_item(document, list,
                                               option == OPTION_SET ? add_rule(document, text)
                                                                    : add_text(document, text));
        }
        return list;
    }
    if (option_is_path(option, text)) {
        g_autofree char *relative = path_seen_from(path, text);
        /* These two would otherwise mean the built-in model and the home folder. */
        bool misread = g_str_equal(relative, MODEL_DEMO) || relative[0] == '~';
        g_autofree char *written = g_strconcat(misread ? "./" : "", relative, NULL);
        return add_text(document, written);
    }
    if (kind == OPTION_KIND_SWITCH || kind == OPTION_KIND_NUMBER)
        return add_scalar(document, text, true);
    return add_text(document, text);
}

char *manifest_text(const Plan *stated, const char *path, GError **error)
{
    /* The type is always written, so that the file does not depend on a release's default. */
    g_autoptr(Plan) plan = plan_copy(stated);
    plan_put(plan, OPTION_TYPE, plan_preset(plan)->name, ORIGIN_PLANNER);

    yaml_document_t document;
    yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1);
    int root = yaml_document_add_mapping(&document, NULL, YAML_BLOCK_MAPPING_STYLE);
    int key = add_text(&document, MANIFEST_VERSION_KEY);
    yaml_document_append_mapping_pair(
        &document, root, key, add_scalar(&document, text_short("%d", MANIFEST_VERSION).text, true));
    for (OptionId option = 0; option < OPTION_COUNT; option++) {
        if (plan_count(plan, option) == 0)
            continue;
        key = add_text(&document, option_key(option).text);
        int value = add_option(&document, plan, option, path);
        if (!value) {
            yaml_document_delete(&document);
            status_fail(error, "%s: the path is not UTF-8, so a manifest cannot hold it; rename it",
                        plan_text(plan, option));
            return NULL;
        }
        yaml_document_append_mapping_pair(&document, root, key, value);
    }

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

GPtrArray *manifest_command(const Plan *plan)
{
    GPtrArray *words = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(words, g_strdup("quantplan run"));
    for (OptionId option = 0; option < OPTION_COUNT; option++) {
        for (size_t i = 0; i < plan_count(plan, option); i++) {
            const char *text = plan_value(plan, option, i)->text;
            const char *name = options[option].name;
            g_autofree char *word = text_shell_word(text);
            if (option == OPTION_MODEL && text[0] != '-')
                g_ptr_array_add(words, g_steal_pointer(&word));
            else if (options[option].kind == OPTION_KIND_SWITCH)
                g_ptr_array_add(
                    words, g_strconcat(g_str_equal(text, "true") ? "--" : "--no-", name, NULL));
            else
                g_ptr_array_add(words,
                                g_strconcat("--", name, text[0] == '-' ? "=" : " ", word, NULL));
        }
    }
    return words;
}
