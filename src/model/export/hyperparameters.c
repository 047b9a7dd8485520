#include "model/export/hyperparameters.h"

static void set_keys(Export *export, const Architecture *architecture)
{
    Settings *config = architecture->config;
    const char *key;
    json_t *rule;
    json_object_foreach (architecture_part(architecture, "metadata"), key, rule) {
        if (!settings_hold(config, member_text(rule, "when")))
            continue;
        if (member_text(rule, "count"))
            architecture_set_count(architecture, export->metadata, key,
                                   settings_count(config, member_text(rule, "count")));
        else
            architecture_set_real(architecture, export->metadata, key,
                                  settings_real(config, member_text(rule, "real"), 0));
    }
}

static void apply_limit(Export *export, Settings *config, const char *key, const json_t *limit)
{
    const json_t *allowed = json_object_get(limit, "unless_one_of");
    if (!settings_hold(config, member_text(limit, "when")))
        return;
    if (allowed &&
        (!settings_get(config, key) || list_has_text(allowed, settings_text(config, key, NULL))))
        return;
    if (member_text(limit, "warn"))
        g_ptr_array_add(export->warnings,
                        settings_complaint(config, key, member_text(limit, "warn")));
    else
        settings_refuse(config, key, "%s; check the value, or run this model with transformers",
                        member_text(limit, "refuse"));
}

static void apply_limits(Export *export, const Architecture *architecture)
{
    const char *key;
    json_t *limits;
    json_object_foreach (architecture_part(architecture, "limits"), key, limits)
        for (size_t i = 0; i < json_array_size(limits); i++)
            apply_limit(export, architecture->config, key, json_array_get(limits, i));
}

/* llama.cpp takes no list of layers, only a period: the last layer of each sees the whole context.
 */
static uint32_t period_of_layer_types(Settings *config, const json_t *types, uint64_t blocks)
{
    size_t period = 1;
    while (g_strcmp0(json_string_value(json_array_get(types, period - 1)), "sliding_attention") ==
           0)
        period++;
    bool regular = json_array_size(types) == blocks;
    for (size_t i = 0; regular && i < blocks; i++)
        regular = g_strcmp0(json_string_value(json_array_get(types, i)),
                            (i + 1) % period ? "sliding_attention" : "full_attention") == 0;
    if (!regular)
        settings_refuse(config, "layer_types",
                        "llama.cpp needs an entry for each layer, with full_attention at a fixed "
                        "period and sliding_attention between; check the value");
    return (uint32_t)period;
}

static void set_window_period(Export *export, const Architecture *architecture)
{
    Settings *config = architecture->config;
    const char *formula = member_text(architecture->description, "window_period");
    if (!formula)
        return;
    const json_t *types = settings_get_typed(config, "layer_types", JSON_ARRAY);
    uint32_t blocks = settings_count(config, member_text(architecture->description, "blocks"));
    uint32_t period =
        types ? period_of_layer_types(config, types, blocks) : settings_count(config, formula);
    architecture_set_count(architecture, export->metadata, "attention.sliding_window_pattern",
                           period);
    if (period == 1 || period > blocks)
        warnings_add(export->warnings,
                     "%s: %s layer has a sliding window, and llama.cpp (as of b9222) may abort on "
                     "a %s model without both kinds; check layer_types",
                     config->path, period == 1 ? "no" : "every", architecture->name);
}

bool hyperparameters_export(Export *export, const Architecture *architecture, GError **error)
{
    set_keys(export, architecture);
    set_window_period(export, architecture);
    apply_limits(export, architecture);
    return settings_ok(architecture->config, error);
}
