#include "export/hf/engines.h"

#include "base/json.h"
#include "export/settings.h"

#include <string.h>

/* The RoPE parameters of full attention, from either spelling, with the type under both of its
 * names. As in transformers, rope_scaling wins. */
static json_t *rope_parameters(const json_t *config)
{
    json_t *stated = json_object_get(config, "rope_parameters");
    json_t *of_full_attention = json_object_get(stated, "full_attention");
    json_t *rope = json_object();
    json_object_update(rope, of_full_attention ? of_full_attention : stated);

    json_t *scaling = json_object_get(config, "rope_scaling");
    if (json_object_size(scaling) > 0) {
        json_object_del(rope, "rope_type");
        json_object_update(rope, scaling);
    }
    json_t *type = json_object_get(rope, "rope_type");
    if (!type)
        type = json_object_get(rope, "type");
    if (type) {
        json_object_set(rope, "rope_type", type);
        json_object_set(rope, "type", type);
    }
    /* mlx-lm asserts that the factor is a float. */
    json_t *factor = json_object_get(rope, "factor");
    if (json_is_integer(factor))
        json_object_set_new(rope, "factor", json_real(json_number_value(factor)));
    return rope;
}

/* Describes layer_types in the two older ways: by a period, and by a letter for each layer. */
static void add_layer_pattern(json_t *derived, const json_t *layer_types)
{
    size_t count = json_array_size(layer_types);
    if (count == 0)
        return;
    g_autofree char *letters = g_strnfill(count, 'L');
    for (size_t i = 0; i < count; i++)
        if (g_strcmp0(json_string_value(json_array_get(layer_types, i)), "full_attention") == 0)
            letters[i] = 'G';
    size_t period = strcspn(letters, "G") + 1;
    bool periodic = true;
    for (size_t i = 0; i < count; i++)
        periodic &= (letters[i] == 'G') == ((i + 1) % period == 0);
    json_object_set_new(derived, "layer_types",
                        json_pack("{sI sb ss}", "period", (json_int_t)period, "periodic", periodic,
                                  "letters", letters));
}

/* A new copy of the config, in which rules find derived values under "_". */
static json_t *with_derived_values(json_t *config)
{
    json_t *derived = json_pack("{so}", "rope", rope_parameters(config));
    const char *type = member_text(json_object_get(derived, "rope"), "rope_type");
    if (type && !g_str_equal(type, "default"))
        json_object_set(derived, "rope_scaling", json_object_get(derived, "rope"));
    const json_t *rope = json_object_get(derived, "rope");
    if (json_object_get(rope, "long_factor"))
        json_object_set_new(derived, "same_rope_factors",
                            json_boolean(json_equal(json_object_get(rope, "short_factor"),
                                                    json_object_get(rope, "long_factor"))));
    bool is_decoder = !model_class_matches(config, MODEL_CLASS_BIDIRECTIONAL) &&
                      !model_class_matches(config, "Classification$");
    json_object_set_new(derived, "is_decoder", json_boolean(is_decoder));
    add_layer_pattern(derived, json_object_get(config, "layer_types"));
    void *first_override = json_object_iter(json_object_get(config, "per_layer_config"));
    json_object_set(derived, "per_layer", json_object_iter_value(first_override));

    json_t *copy = json_copy(config);
    json_object_set_new(copy, "_", derived);
    return copy;
}

static void write_keys(json_t *config, JsonSettings *settings, const json_t *rule)
{
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(rule, "copy"), key, value) {
        json_t *found = settings_get(settings, json_string_value(value));
        if (found)
            json_object_set(config, key, found);
    }
    json_object_foreach (json_object_get(rule, "counts"), key, value) {
        if (json_is_integer(json_object_get(config, key)))
            continue;
        g_clear_error(&settings->problem);
        uint32_t count = settings_count(settings, json_string_value(value));
        if (!settings->problem)
            json_object_set_new(config, key, json_integer(count));
    }
    json_object_update_missing(config, json_object_get(rule, "defaults"));
}

static bool list_has_value(const json_t *list, const json_t *value)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), value))
            return true;
    return false;
}

/* Returns false. */
static bool warn_unsupported(Export *export, const JsonSettings *settings, const char *engine,
                             const char *setting)
{
    warnings_add(export->warnings, "engine-lacks-setting",
                 "%s: %s does not support this model's %s, and would fail or compute something "
                 "else; choose a format for another engine",
                 settings->path, engine, setting);
    return false;
}

/* Warns of the first key that the rule `needs` and the config lacks, or whose value the rule's
 * `only` does not list. */
static bool check_keys(Export *export, const JsonSettings *settings, const json_t *rule,
                       const char *engine)
{
    size_t i;
    json_t *needed;
    json_array_foreach (json_object_get(rule, "needs"), i, needed) {
        if (settings_get(settings, json_string_value(needed)))
            continue;
        warnings_add(export->warnings, "engine-needs-setting",
                     "%s: has no %s, without which %s fails; copy it from the published model's",
                     settings->path, json_string_value(needed), engine);
        return false;
    }
    json_array_foreach (json_object_get(rule, "not_null"), i, needed)
        if (json_is_null(json_object_get(settings->values, json_string_value(needed))))
            return warn_unsupported(export, settings, engine, json_string_value(needed));
    const char *key;
    json_t *supported;
    json_object_foreach (json_object_get(rule, "only"), key, supported) {
        const json_t *value = settings_get(settings, key);
        if (!value || list_has_value(supported, value))
            continue;
        const char *setting = member_text(rule, "setting");
        return warn_unsupported(export, settings, engine, setting ? setting : key);
    }
    return true;
}

static bool adapt(Export *export, json_t *config, const json_t *rules, const char *engine)
{
    if (!json_is_object(config))
        return true;
    g_autoptr(JsonSettings) settings =
        settings_new(export->model, "config.json", with_derived_values(config));
    bool supported = true;
    size_t i;
    json_t *rule;
    json_array_foreach (rules, i, rule) {
        const json_t *models = json_object_get(rule, "models");
        if ((models && !format_lists_model(models, config)) ||
            !settings_hold(settings, member_text(rule, "when")))
            continue;
        write_keys(config, settings, rule);
        if (member_text(rule, "warn"))
            warnings_add(export->warnings, "engine-differs", "%s: %s", settings->path,
                         member_text(rule, "warn"));
        supported &= check_keys(export, settings, rule, engine);
    }
    return supported;
}

bool engine_config_adapt(Export *export, const json_t *rules, const char *engine)
{
    bool outer = adapt(export, export->config, rules, engine);
    bool inner = adapt(export, json_object_get(export->config, "text_config"), rules, engine);
    return outer && inner;
}
