#include "plan/config/manifest.h"

#include "base/path.h"
#include "plan/config/yaml_emit.h"

#include <string.h>

static char *path_in_manifest(const char *manifest, OptionId option, const char *path)
{
    if (manifest_is_hub_id(option, path))
        return g_strdup(path);
    g_autofree char *relative = path_seen_from(manifest, path);
    /* These could be taken for the built-in model, the home folder and an id on the hub. */
    bool misread = !option_is_path(option, relative) || relative[0] == '~' ||
                   (option != OPTION_OUTPUT &&
                    g_regex_match_simple("^\\w[^/]*/[^/]+$", relative, G_REGEX_RAW, 0));
    bool is_folder = option == OPTION_OUTPUT && g_str_has_suffix(path, "/");
    return g_strconcat(misread ? "./" : "", relative, is_folder ? "/" : "", NULL);
}

/* NULL for a path that is not UTF-8, which YAML cannot hold. */
static json_t *value_json(OptionId option, const char *text, const char *manifest)
{
    if (option == OPTION_SET) {
        g_autofree char *pattern = rule_pattern(text);
        return json_pack("{ss}", pattern, rule_type(text)->name);
    }
    if (option_is_path(option, text)) {
        g_autofree char *path = path_in_manifest(manifest, option, text);
        return json_string(path);
    }
    if (options[option].kind == OPTION_KIND_SWITCH)
        return json_boolean(g_str_equal(text, "true"));
    if (options[option].kind == OPTION_KIND_NUMBER)
        return json_real(g_ascii_strtod(text, NULL));
    return json_string(text);
}

char *manifest_text(const Plan *stated, const char *path, GError **error)
{
    /* The type is always written, so that the file does not depend on a release's default. To
     * a budget, GGUF's presets mean only the format. */
    g_autoptr(Plan) plan = plan_copy(stated);
    const Preset *preset = plan_preset(plan);
    if (plan_budget(plan) != OPTION_COUNT && !plan_text(plan, OPTION_TYPE) &&
        preset->format->mixes_types)
        plan_put(plan, OPTION_FORMAT, preset->format->name, ORIGIN_PLANNER);
    else
        plan_put(plan, OPTION_TYPE, preset->name, ORIGIN_PLANNER);
    if (plan_method_is_auto(plan))
        plan_put(plan, OPTION_METHOD, "auto", ORIGIN_PLANNER);

    json_auto_t *root = json_pack("{si}", MANIFEST_VERSION_KEY, MANIFEST_VERSION);
    for (OptionId option = 0; option < OPTION_COUNT; option++) {
        json_auto_t *list = json_array();
        for (size_t i = 0; i < plan_count(plan, option); i++) {
            const char *text = plan_value(plan, option, i)->text;
            if (json_array_append_new(list, value_json(option, text, path)) == 0)
                continue;
            status_fail(error, "%s: the path is not UTF-8, so a manifest cannot hold it; rename it",
                        text);
            return NULL;
        }
        if (json_array_size(list) > 0)
            json_object_set(root, option_key(option).text,
                            option_repeats(option) ? list : json_array_get(list, 0));
    }
    return emit_yaml(root);
}

/* Whether a file's plan means round-to-nearest by stating no method, where flags would mean auto.
 */
static bool implies_rtn(const Plan *plan)
{
    bool by_sensitivity =
        plan_text(plan, OPTION_CALIBRATION) &&
        (plan_budget(plan) != OPTION_COUNT || plan_says(plan, OPTION_MIX_ORDER, "sensitivity"));
    return plan->is_from_file && !plan_text(plan, OPTION_METHOD) && !plan_imatrix(plan) &&
           !by_sensitivity;
}

GPtrArray *manifest_command(const Plan *stated)
{
    g_autoptr(Plan) plan = plan_copy(stated);
    if (implies_rtn(plan))
        plan_put(plan, OPTION_METHOD, "rtn", ORIGIN_PLANNER);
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
