/* Turns config.json into GGUF's ARCH.* keys, and refuses or warns of settings that have no key. */
#include "export/gguf/steps.h"

#include "export/gguf/architecture.h"

#include <float.h>

static void set_count(Export *export, const char *name, uint32_t value)
{
    gguf_set_u32(export->metadata, export_arch_key(export, name), value);
}

static void set_real(Export *export, const char *name, double value)
{
    gguf_set_f32(export->metadata, export_arch_key(export, name), (float)value);
}

/* Sets one count if all blocks agree, and otherwise a list of them, which must be signed for
 * Ollama. A block that does not meet the condition has 0. */
static void set_counts(Export *export, const Architecture *architecture, const char *key,
                       const char *formula, const char *condition, bool always_listed)
{
    uint32_t blocks = architecture_block_count(architecture);
    g_autofree uint32_t *counts = g_new0(uint32_t, blocks);
    bool alike = true;
    for (uint32_t block = 0; block < blocks; block++) {
        architecture_select_block(architecture, block);
        if (settings_hold(architecture->config, condition))
            counts[block] = settings_count(architecture->config, formula);
        alike &= counts[block] == counts[0];
    }
    if (alike && !always_listed)
        set_count(export, key, counts[0]);
    else
        gguf_set_numbers(export->metadata, export_arch_key(export, key), GGUF_I32, counts, blocks);
}

static void set_flags(Export *export, const Architecture *architecture, const char *key,
                      const char *condition, bool without_head)
{
    uint32_t blocks = architecture_block_count(architecture);
    if (without_head)
        blocks = architecture_main_block_count(architecture);
    g_autofree uint8_t *flags = g_new(uint8_t, blocks);
    for (uint32_t block = 0; block < blocks; block++) {
        architecture_select_block(architecture, block);
        flags[block] = settings_hold(architecture->config, condition);
    }
    gguf_set_numbers(export->metadata, export_arch_key(export, key), GGUF_BOOL, flags, blocks);
}

/* A count that all blocks of one kind must share. */
static uint32_t count_in_blocks(const Architecture *architecture, const char *formula,
                                const char *kind)
{
    JsonSettings *config = architecture->config;
    uint32_t count = 0;
    for (uint32_t block = 0;
         (block = architecture_select_next(architecture, block, kind)) != WHOLE_MODEL; block++) {
        uint32_t own = settings_count(config, formula);
        if (count && own != count)
            settings_refuse(config, formula,
                            "an earlier layer of %s has %u, and llama.cpp gives them all the same; "
                            "check per_layer_config",
                            kind, count);
        count = own;
    }
    if (count == 0)
        settings_refuse(config, "layer_types",
                        "llama.cpp needs a layer of %s in a %s model; check the value", kind,
                        architecture->name);
    return count;
}

/* The distance between the blocks of one kind, which is all that llama.cpp reads of them. */
static uint32_t period_of_blocks(const Architecture *architecture, const char *kind)
{
    JsonSettings *config = architecture->config;
    uint32_t blocks = architecture_main_block_count(architecture);
    uint32_t period = MIN(architecture_select_next(architecture, 0, kind), blocks) + 1;
    for (uint32_t block = 0; block < blocks; block++) {
        architecture_select_block(architecture, block);
        if (period > blocks || settings_hold(config, kind) != ((block + 1) % period == 0))
            settings_refuse(config, "layer_types",
                            "llama.cpp needs layers of %s at a fixed period; check the value",
                            kind);
    }
    return period;
}

/* How many of the first blocks meet a condition, which no later one may. `list` is the config key
 * that can say otherwise. */
static uint32_t count_leading(const Architecture *architecture, const char *kind, const char *list)
{
    uint32_t count = 0;
    while (architecture_select_next(architecture, count, kind) == count)
        count++;
    if (architecture_select_next(architecture, count, kind) != WHOLE_MODEL)
        settings_refuse(architecture->config, list,
                        "llama.cpp needs the layers with %s to come first; check the value", kind);
    return count;
}

/* Sets a list with the number of the one block that meets a condition, which `list` decides. */
static void set_only_block(Export *export, const Architecture *architecture, const char *key,
                           const char *kind, const char *list)
{
    uint32_t block = architecture_select_next(architecture, 0, kind);
    if (block == WHOLE_MODEL ||
        architecture_select_next(architecture, block + 1, kind) != WHOLE_MODEL)
        settings_refuse(architecture->config, list,
                        "llama.cpp runs only one such layer; run this model with transformers");
    gguf_set_numbers(export->metadata, export_arch_key(export, key), GGUF_I32, &block, 1);
}

static double negative_real(JsonSettings *config, const char *key)
{
    double value = json_number_value(settings_get(config, key));
    if (value >= 0 || value < -FLT_MAX)
        settings_refuse(config, key, "it must be a number below 0; correct it");
    return config->problem ? -1 : value;
}

static uint32_t list_length(JsonSettings *config, const json_t *rule)
{
    const json_t *list = settings_get_typed(config, member_text(rule, "length"), JSON_ARRAY);
    return list ? (uint32_t)json_array_size(list)
                : (uint32_t)json_integer_value(json_object_get(rule, "absent"));
}

static void set_key(Export *export, const Architecture *architecture, const char *key,
                    const json_t *rule)
{
    JsonSettings *config = architecture->config;
    const char *count = member_text(rule, "count"), *kind = member_text(rule, "in_blocks");
    if (count)
        set_count(export, key,
                  kind ? count_in_blocks(architecture, count, kind)
                       : settings_count_or_id(config, count));
    else if (member_text(rule, "counts"))
        set_counts(export, architecture, key, member_text(rule, "counts"), kind,
                   json_is_true(json_object_get(rule, "always_listed")));
    else if (member_text(rule, "length"))
        set_count(export, key, list_length(config, rule));
    else if (member_text(rule, "flag"))
        gguf_set_bool(export->metadata, export_arch_key(export, key),
                      settings_hold(config, member_text(rule, "flag")));
    else if (member_text(rule, "flags"))
        set_flags(export, architecture, key, member_text(rule, "flags"),
                  json_is_true(json_object_get(rule, "without_head")));
    else if (member_text(rule, "leading"))
        set_count(
            export, key,
            count_leading(architecture, member_text(rule, "leading"), member_text(rule, "of")));
    else if (member_text(rule, "text"))
        gguf_set_string(export->metadata, export_arch_key(export, key),
                        settings_text(config, member_text(rule, "text"), ""));
    else if (member_text(rule, "only_block"))
        set_only_block(export, architecture, key, member_text(rule, "only_block"),
                       member_text(rule, "of"));
    else if (member_text(rule, "negative"))
        set_real(export, key, negative_real(config, member_text(rule, "negative")));
    else if (member_text(rule, "period"))
        set_count(export, key, period_of_blocks(architecture, member_text(rule, "period")));
    else
        set_real(export, key, settings_real(config, member_text(rule, "real"), 0));
    architecture_select_block(architecture, WHOLE_MODEL);
}

static void set_keys(Export *export, const Architecture *architecture)
{
    JsonSettings *config = architecture->config;
    const char *key;
    json_t *rule;
    json_object_foreach (architecture_part(architecture, "metadata"), key, rule) {
        if (settings_hold(config, member_text(rule, "when")))
            set_key(export, architecture, key, rule);
        else if (json_object_get(rule, "else_zero") && member_text(rule, "real"))
            set_real(export, key, 0);
        else if (json_object_get(rule, "else_zero"))
            set_count(export, key, 0);
    }
}

/* Equality by which 1 and 1.0 are the same, in lists too. */
static bool same_value(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) == json_number_value(b);
    if (!json_is_array(a) || !json_is_array(b))
        return json_equal(a, b);
    bool same = json_array_size(a) == json_array_size(b);
    for (size_t i = 0; same && i < json_array_size(a); i++)
        same = same_value(json_array_get(a, i), json_array_get(b, i));
    return same;
}

static bool is_allowed(JsonSettings *config, const char *key, const json_t *allowed)
{
    const json_t *value = json_is_string(json_array_get(allowed, 0))
                              ? settings_get_typed(config, key, JSON_STRING)
                              : settings_get(config, key);
    for (size_t i = 0; i < json_array_size(allowed); i++)
        if (same_value(json_array_get(allowed, i), value))
            return true;
    return !value;
}

static void apply_limit(Export *export, JsonSettings *config, const char *key, const json_t *limit)
{
    const json_t *allowed = json_object_get(limit, "unless_one_of");
    if (!settings_hold(config, member_text(limit, "when")))
        return;
    if (allowed && is_allowed(config, key, allowed))
        return;
    if (member_text(limit, "warn"))
        settings_warn(export->warnings, "engine-differs", config, key, member_text(limit, "warn"));
    else
        settings_refuse(config, key, "%s; check the value, or run this model with transformers",
                        member_text(limit, "refuse"));
}

static void apply_limits(Export *export, const Architecture *architecture)
{
    const char *key;
    json_t *limits;
    json_object_foreach (architecture_part(architecture, "limits"), key, limits)
        for (size_t i = 0; i < json_array_size(limits); i++) {
            const json_t *limit = json_array_get(limits, i);
            const char *blocks = member_text(limit, "in_blocks");
            if (!blocks || architecture_select_next(architecture, 0, blocks) != WHOLE_MODEL)
                apply_limit(export, architecture->config, key, limit);
            architecture_select_block(architecture, WHOLE_MODEL);
        }
}

/* The period of layer_types, whose last layer has full attention, or with `starts_full` whose first
 * has. llama.cpp reads only that, and no list. */
static uint32_t period_of_layer_types(JsonSettings *config, const json_t *types, uint64_t blocks,
                                      bool starts_full)
{
    size_t period = 1, shift = starts_full ? 0 : 1;
    while (g_strcmp0(json_string_value(json_array_get(types, period - shift)),
                     "sliding_attention") == 0)
        period++;
    bool regular = json_array_size(types) == blocks;
    for (size_t i = 0; regular && i < blocks; i++)
        regular = g_strcmp0(json_string_value(json_array_get(types, i)),
                            (i + shift) % period ? "sliding_attention" : "full_attention") == 0;
    if (!regular)
        settings_refuse(config, "layer_types",
                        "llama.cpp needs an entry for each layer, with full_attention at a fixed "
                        "period and sliding_attention between; check the value");
    return (uint32_t)period;
}

static void set_window_period(Export *export, const Architecture *architecture)
{
    JsonSettings *config = architecture->config;
    const char *formula = member_text(architecture->description, "window_period");
    if (!formula)
        return;
    const json_t *types = settings_get_typed(config, "layer_types", JSON_ARRAY);
    uint32_t blocks = architecture_main_block_count(architecture);
    bool starts_full = json_is_true(
        json_object_get(architecture_part(architecture, "runtime"), "period_starts_full"));
    uint32_t period = types ? period_of_layer_types(config, types, blocks, starts_full)
                            : settings_count(config, formula);
    set_count(export, "attention.sliding_window_pattern", period);
}

/* llama.cpp ignores the sliding window of some architectures. Its results are right only on texts
 * that fit in the window, so the file's context length is cut to that. */
static void limit_context_to_window(Export *export, const Architecture *architecture)
{
    JsonSettings *config = architecture->config;
    const char *condition = member_text(architecture->description, "unheld_window");
    if (!condition || !settings_hold(config, condition) ||
        !settings_hold(config, "sliding_window < max_position_embeddings"))
        return;
    /* In Qwen, only the layers from this number on have the window. */
    const json_t *first = settings_get(config, "max_window_layers");
    if (json_integer_value(first) >= architecture_block_count(architecture) &&
        !list_has_text(settings_get(config, "layer_types"), "sliding_attention"))
        return;
    set_count(export, "context_length", settings_count(config, "sliding_window"));
    settings_warn(export->warnings, "context-cut", config, "sliding_window",
                  "llama.cpp runs this architecture with no sliding window, "
                  "so the file's context length is cut to that");
}

/* Sets attention.causal to false for a bidirectional model. Gemma 4's use_bidirectional_attention
 * is a string, which its limits check instead. */
static void set_causality(Export *export, const Architecture *architecture)
{
    JsonSettings *config = architecture->config;
    if (task_is_encoder(export->metadata)) {
        gguf_set_bool(export->metadata, export_arch_key(export, "attention.causal"), false);
        return;
    }
    bool by_class = model_class_matches(export->model->config, MODEL_CLASS_BIDIRECTIONAL);
    bool causal = settings_flag(config, "is_causal", !by_class);
    if (causal && !json_is_true(settings_get(config, "use_bidirectional_attention")))
        return;
    const char *key = causal ? "use_bidirectional_attention" : "is_causal";
    if (json_is_true(architecture_part(architecture, "only_causal")))
        settings_refuse(config, by_class ? "architectures" : key,
                        "llama.cpp runs this architecture causally; choose another format, as "
                        "with --type int8");
    gguf_set_bool(export->metadata, export_arch_key(export, "attention.causal"), false);
}

bool hyperparameters_export(Export *export, const Architecture *architecture, GError **error)
{
    set_keys(export, architecture);
    set_window_period(export, architecture);
    apply_limits(export, architecture);
    limit_context_to_window(export, architecture);
    set_causality(export, architecture);
    return settings_ok(architecture->config, error);
}
