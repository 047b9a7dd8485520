/* Tells the forms of configuration apart. */
#include "plan/config/forms.h"
#include "plan/config/manifest.h"
#include "plan/resolved_target.h"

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
    static const char *const telling[] = {
        MANIFEST_VERSION_KEY, "entrenar", "quantize", "output_path", "method", "scheme", NULL};
    if (g_file_test(path, G_FILE_TEST_IS_DIR) || g_str_equal(path, MODEL_DEMO))
        return false;
    return g_regex_match_simple("\\.ya?ml$", path, G_REGEX_CASELESS | G_REGEX_RAW, 0) ||
           (g_file_test(path, G_FILE_TEST_IS_REGULAR) && document_has_key(path, telling));
}

const char *manifest_foreign_tool(const char *path)
{
    g_autoptr(YamlTree) document =
        g_file_test(path, G_FILE_TEST_IS_REGULAR) ? document_read(path, NULL) : NULL;
    return document ? form_of(document->root)->tool : NULL;
}

Plan *manifest_read(const char *path, GPtrArray *warnings, GError **error)
{
    g_autoptr(YamlTree) document = document_read(path, error);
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

/* One word of oumi's stands for a type and its coding, so another type replaces both. */
static void drop_implied_coding(Plan *plan)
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
        drop_implied_coding(plan);
    plan_override(plan, flags);
}
