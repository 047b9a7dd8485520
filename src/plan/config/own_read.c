/* quantplan's own manifest, whose keys are the table of options. */
#include "base/path.h"
#include "hub/hub_id.h"
#include "plan/config/forms.h"
#include "plan/config/manifest.h"

#include <string.h>

bool manifest_is_hub_id(OptionId option, const char *text)
{
    double strength;
    g_autofree char *name = option == OPTION_LORA ? lora_path(text, &strength) : g_strdup(text);
    return (option == OPTION_MODEL || option == OPTION_IMATRIX || option == OPTION_LORA) &&
           hub_is_id(name);
}

/* owner/name is a hub id, unless a folder of the first name lies beside the manifest. */
static bool names_the_hub(const char *manifest, OptionId option, const char *text)
{
    g_autofree char *owner = g_strndup(text, strcspn(text, "/"));
    g_autofree char *beside = path_beside(manifest, owner);
    return manifest_is_hub_id(option, text) && !g_file_test(beside, G_FILE_TEST_IS_DIR);
}

static bool read_rule_pairs(ConfigReader *reader, const YamlNode *map, GError **error)
{
    for (size_t i = 0; i < node_count(map); i++) {
        const YamlEntry *entry = node_entry(map, i);
        if (entry->value->kind != NODE_TEXT)
            return node_fail(entry->key, error, "write a rule as PATTERN: TYPE");
        g_autofree char *rule = g_strconcat(entry->key->text, "=", entry->value->text, NULL);
        if (!field_is_text(entry->value, "a type", error) ||
            !reader_set(reader, OPTION_SET, entry->key, rule, error))
            return false;
    }
    return true;
}

static bool read_item(ConfigReader *reader, OptionId option, const YamlNode *node, GError **error)
{
    const char *text = node->text;
    if (option == OPTION_SET && node->kind == NODE_MAP)
        return read_rule_pairs(reader, node, error);
    /* A pattern has no limit of its own, since the planner may write a long one. */
    if (options[option].kind == OPTION_KIND_RULES && node->kind == NODE_TEXT)
        return reader_set(reader, option, node, text, error);
    if (node->kind != NODE_TEXT || !*text || !option_is_path(option, text) ||
        names_the_hub(node->path, option, text))
        return reader_take(reader, option, node, error);
    g_autofree char *path = path_beside(node->path, text);
    return reader_set(reader, option, node, path, error);
}

static bool read_option(ConfigReader *reader, OptionId option, const YamlNode *node, GError **error)
{
    if (!option_repeats(option))
        return read_item(reader, option, node, error);
    if (option == OPTION_MIX_PRIORITY && field_item_count(node) == 0)
        reader_put(reader, option, node, "none");
    for (size_t i = 0; i < field_item_count(node); i++)
        if (!read_item(reader, option, field_item(node, i), error))
            return false;
    return true;
}

static bool check_version(const YamlNode *root, GError **error)
{
    const YamlEntry *stated = node_find(root, MANIFEST_VERSION_KEY);
    const YamlEntry *loose = node_find(root, "model_name");
    if (!stated && loose)
        return node_fail(loose->key, error, "indent 'model_name' under 'model:', as oumi has it");
    if (!stated)
        return node_fail(root, error,
                         "this is not a configuration of quantplan's, entrenar's or oumi's; if it "
                         "is meant as the first, add the line '" MANIFEST_VERSION_KEY ": %d'",
                         MANIFEST_VERSION);
    int version;
    return field_integer(stated->value, MANIFEST_VERSION, MANIFEST_VERSION, &version, NULL) ||
           node_fail(stated->value, error,
                     "this release reads manifests of version %d; if the file has a later one, "
                     "upgrade quantplan",
                     MANIFEST_VERSION);
}

bool own_read(ConfigReader *reader, const YamlNode *root, GError **error)
{
    g_autoptr(GString) keys = g_string_new(MANIFEST_VERSION_KEY);
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        g_string_append_printf(keys, " %s", option_key(option).text);
    if (!check_version(root, error) ||
        !reader_section(reader, root, &(YamlSection){.prefix = "", .read = keys->str}, error))
        return false;
    for (OptionId option = 0; option < OPTION_COUNT; option++) {
        const YamlNode *node = node_get(root, options[option].name);
        if (node && !read_option(reader, option, node, error))
            return false;
    }
    return true;
}
