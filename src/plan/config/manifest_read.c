/* Reads quantplan's own manifest, and tells it from other tools' forms of configuration. */
#include "base/path.h"
#include "hub/hub_id.h"
#include "plan/config/manifest.h"
#include "plan/config/reader.h"
#include "plan/resolved_target.h"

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

/* quantplan's own manifest, whose keys are the table of options. */
static bool own_read(ConfigReader *reader, const YamlNode *root, GError **error)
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

typedef struct {
    const char *tool; /* NULL for our own */
    bool (*read)(ConfigReader *reader, const YamlNode *root, GError **error);
} ConfigForm;

static const ConfigForm own = {NULL, own_read};
static const ConfigForm entrenar = {"entrenar", entrenar_read};
static const ConfigForm oumi = {"oumi", oumi_read};

static bool has_any(const YamlNode *map, const char *keys)
{
    g_auto(GStrv) names = g_strsplit(keys, " ", -1);
    for (char **name = names; *name; name++)
        if (node_find(map, *name))
            return true;
    return false;
}

/* Only two of the forms name themselves. What fits none is refused by our own reader. */
static const ConfigForm *form_of(const YamlNode *root)
{
    const YamlNode *model = node_get(root, "model");
    if (has_any(root, MANIFEST_VERSION_KEY))
        return &own;
    if (has_any(root, "entrenar"))
        return &entrenar;
    if (has_any(model, "model_name") && !has_any(root, "quantize"))
        return &oumi;
    if (node_is(node_get(root, "quantize"), NODE_MAP) || has_any(root, "bits enabled optimizer") ||
        has_any(model, "source path"))
        return &entrenar;
    if (node_is(model, NODE_MAP) || has_any(root, "output_path output_format"))
        return &oumi;
    return has_any(root, "method scheme") && !has_any(root, "model type") ? &oumi : &own;
}

bool manifest_is(const char *path)
{
    static const char *const known_keys[] = {
        MANIFEST_VERSION_KEY, "entrenar", "quantize", "output_path", "method", "scheme", NULL};
    if (g_file_test(path, G_FILE_TEST_IS_DIR) || g_str_equal(path, MODEL_DEMO))
        return false;
    return g_regex_match_simple("\\.ya?ml$", path, G_REGEX_CASELESS | G_REGEX_RAW, 0) ||
           (g_file_test(path, G_FILE_TEST_IS_REGULAR) && yaml_tree_has_key(path, known_keys));
}

const char *manifest_foreign_tool(const char *path)
{
    g_autoptr(YamlTree) document =
        g_file_test(path, G_FILE_TEST_IS_REGULAR) ? yaml_tree_read(path, NULL) : NULL;
    return document ? form_of(document->root)->tool : NULL;
}

Plan *manifest_read(const char *path, GPtrArray *warnings, GError **error)
{
    g_autoptr(YamlTree) document = yaml_tree_read(path, error);
    if (!document)
        return NULL;
    const YamlNode *root = document->root;
    if (root->kind != NODE_MAP) {
        node_set_error(root, error, "expected lines such as 'type: Q4_K_M'; see quantplan(5)");
        return NULL;
    }
    g_autoptr(Plan) plan = plan_new();
    g_autoptr(GArray) ignored = g_array_new(FALSE, FALSE, sizeof(IgnoredField));
    ConfigReader reader = {.plan = plan, .warnings = warnings, .ignored = ignored};
    if (!form_of(root)->read(&reader, root, error))
        return NULL;
    reader_report_ignored(&reader);
    plan->is_from_file = true;
    return g_steal_pointer(&plan);
}

Plan *manifest_or_model(const char *source, const char *origin, GPtrArray *warnings, GError **error)
{
    if (manifest_is(source))
        return manifest_read(source, warnings, error);
    g_autoptr(Plan) plan = plan_new();
    return plan_set(plan, OPTION_MODEL, source, origin, warnings, error) ? g_steal_pointer(&plan)
                                                                         : NULL;
}

/* One word of oumi's stands for a type and its scheme, so another type replaces both. */
static void drop_implied_scheme(Plan *plan)
{
    const char *word = plan_value(plan, OPTION_TYPE, 0)->origin;
    for (OptionId option = OPTION_SCHEME; option <= OPTION_AWQ_VERSION; option++)
        if (plan_text(plan, option) && g_str_equal(plan_value(plan, option, 0)->origin, word))
            plan_unset(plan, option);
}

void manifest_override(Plan *plan, const char *source, const Plan *flags)
{
    const char *type = plan_text(flags, OPTION_TYPE);
    bool departs = (type && !plan_says(plan, OPTION_TYPE, type)) ||
                   path_ends_in(plan_text(flags, OPTION_OUTPUT), ".gguf");
    const char *format = plan_text(plan, OPTION_FORMAT);
    if (departs && format && !format_named(format)->block_types && manifest_foreign_tool(source))
        plan_unset(plan, OPTION_FORMAT);
    if (type && plan_text(plan, OPTION_TYPE) && !plan_says(plan, OPTION_TYPE, type) &&
        value_is_from_file(plan_value(plan, OPTION_TYPE, 0)) &&
        g_strcmp0(manifest_foreign_tool(source), oumi.tool) == 0)
        drop_implied_scheme(plan);
    plan_override(plan, flags);
}
