/* RoPE (Su et al. 2021) rotates pair i of a head's d dimensions by position * base^(-2i / d). This
 * finds d and the base of each kind of block, wherever config.json has them. */
#include "export/gguf/rope/rope.h"

#include "export/gguf/steps.h"

#include <math.h>
#include <string.h>

/* Where a RoPE setting is: in the scaling's object, in rope_parameters, or at the top level as in
 * older files. */
static ConfigKey moved_key(const RopeExport *rope, const char *name)
{
    ConfigKey in_parameters = rope_key_in(rope->parameters, name);
    if (scaling_has(rope, name))
        return scaling_key(rope, name);
    return settings_get(rope->config, in_parameters.text) ? in_parameters : rope_key_in("", name);
}

/* Sliding-window layers have a base of their own, and no scaling. */
static void set_sliding_base(const RopeExport *rope, const char *old_key)
{
    static const char new_key[] = "rope_parameters.sliding_attention.rope_theta";
    static const char type_key[] = "rope_parameters.sliding_attention.rope_type";
    settings_get_typed(rope->config, "rope_parameters.sliding_attention", JSON_OBJECT);
    if (strcmp(settings_text(rope->config, type_key, "default"), "default") != 0)
        settings_refuse(rope->config, type_key,
                        "llama.cpp never scales sliding-window layers; check the value");
    const char *key = settings_get(rope->config, new_key) ? new_key : old_key;
    rope_set_real(rope, "rope.freq_base_swa", settings_real(rope->config, key, 0));
}

/* M-RoPE (Qwen2-VL) assigns pairs to an image's time, height and width. Text has one position for
 * all three, but where the axes take the pairs in turn, llama.cpp does not rotate a pair that
 * none of the sections takes. Qwen3-VL has two such, which hardly turn at all. */
static void set_sections(const RopeExport *rope, const json_t *description)
{
    enum { AXES = 3 };
    const double negligible_frequency = 1e-5; /* in radians for each token */
    const json_t *defaults = json_object_get(description, "sections");
    bool in_turn = !json_is_true(json_object_get(description, "contiguous_sections"));
    ConfigKey key = moved_key(rope, "mrope_section");
    const json_t *stated = settings_get(rope->config, key.text), *list = stated ? stated : defaults;
    int32_t sections[AXES + 1] = {0};
    uint32_t total = 0;
    for (size_t axis = 0; axis < AXES; axis++) {
        json_int_t pairs = json_integer_value(json_array_get(list, axis));
        if (json_array_size(list) != AXES || pairs < 1 || pairs > UINT16_MAX) {
            settings_refuse(rope->config, key.text,
                            "it must list three whole numbers above 0; correct it");
            return;
        }
        sections[axis] = (int32_t)pairs;
        total += (uint32_t)pairs;
    }
    for (uint32_t pair = 0; in_turn && pair < MIN(total, rope->dimensions / 2); pair++)
        if (pair / AXES >= (uint32_t)sections[pair % AXES] &&
            pow(rope->base, -2.0 * pair / rope->dimensions) > negligible_frequency)
            settings_refuse(rope->config, key.text,
                            "llama.cpp turns every pair only if the sections are as even as they "
                            "can be; check the value");
    gguf_set_numbers(rope->export->metadata,
                     export_arch_key(rope->export, "rope.dimension_sections"), GGUF_I32, sections,
                     AXES + 1);
}

static uint32_t rotating_dimensions(const RopeExport *rope, const json_t *description)
{
    bool may_be_partial = json_is_true(json_object_get(description, "partial"));
    ConfigKey key = moved_key(rope, "partial_rotary_factor");
    double share = list_has_text(json_object_get(description, "scalings"), "proportional")
                       ? 1
                       : settings_real(rope->config, key.text, 1);
    double dimensions = floor(settings_count(rope->config, "head_dim") * share);
    const char *stated = member_text(description, "dimensions");
    bool is_known = stated && (settings_get(rope->config, stated) ||
                               json_object_get(rope->config->derived, stated));
    if (is_known && !settings_get(rope->config, key.text)) {
        key = rope_key_in("", stated);
        dimensions = settings_count(rope->config, stated);
        share = dimensions / settings_count(rope->config, "head_dim");
    }
    if (share != 1 && !may_be_partial)
        settings_refuse(rope->config, key.text,
                        "llama.cpp rotates whole heads in a %s model; check the value",
                        rope->architecture->name);
    else if (share > 1 || dimensions < 2 || dimensions > VIEW_MAX_COLUMNS ||
             fmod(dimensions, 2) != 0)
        settings_refuse(rope->config, share == 1 ? "head_dim" : key.text,
                        "an even number of a head's dimensions must rotate, not %.0f; correct it",
                        dimensions);
    return rope->config->problem ? 2 : (uint32_t)dimensions;
}

/* Sliding-window layers may rotate another part of their heads than the others do. */
static void set_sliding_dimensions(const RopeExport *rope, const json_t *description)
{
    RopeExport sliding = *rope;
    sliding.parameters = sliding.scaling = "rope_parameters.sliding_attention";
    uint32_t dimensions = rotating_dimensions(&sliding, description);
    if (json_is_true(json_object_get(description, "sliding_partial")))
        rope_set_count(rope, "rope.dimension_count_swa", dimensions);
    else if (dimensions != rope->dimensions)
        settings_refuse(
            rope->config, moved_key(&sliding, "partial_rotary_factor").text,
            "llama.cpp rotates as much of a head in every layer of a %s model; check the value",
            rope->architecture->name);
}

/* DeepSeek-V4's blocks that do not compress their keys have another base, and no scaling. */
static void set_compressed_base(RopeExport *rope)
{
    static const char type_key[] = "rope_parameters.main.rope_type";
    bool nested = g_str_equal(rope->parameters, COMPRESSED_PARAMETERS);
    if (!g_str_equal(settings_text(rope->config, type_key, "default"), "default"))
        settings_refuse(rope->config, type_key,
                        "llama.cpp never scales sliding-window layers; check the value");
    if (!nested)
        rope->base = settings_real(rope->config, "compress_rope_theta", 0);
    rope_set_real(rope, "attention.compress_rope_freq_base", rope->base);
    rope_set_real(
        rope, "rope.freq_base",
        settings_real(rope->config, nested ? "rope_parameters.main.rope_theta" : "rope_theta", 0));
}

bool rope_export(Export *export, const Architecture *architecture, GError **error)
{
    const json_t *description = architecture_part(architecture, "rope");
    if (!description)
        return true;

    JsonSettings *config = architecture->config;
    RopeExport rope = {.export = export, .architecture = architecture, .config = config};
    const char *sliding_base = member_text(description, "sliding_base");
    settings_get_typed(config, "rope_parameters", JSON_OBJECT);
    rope.parameters = "rope_parameters.full_attention";
    if (!settings_get_typed(config, rope.parameters, JSON_OBJECT))
        rope.parameters = "rope_parameters";
    else if (!sliding_base && settings_get(config, "rope_parameters.sliding_attention"))
        settings_refuse(config, "rope_parameters",
                        "llama.cpp gives all layers of a %s model the same; check the value",
                        architecture->name);
    rope.compressed = json_is_true(json_object_get(description, "compressed"));
    if (rope.compressed && settings_get_typed(config, COMPRESSED_PARAMETERS, JSON_OBJECT))
        rope.parameters = COMPRESSED_PARAMETERS;
    bool old_style = json_object_size(settings_get_typed(config, "rope_scaling", JSON_OBJECT)) > 0;
    rope.scaling = old_style ? "rope_scaling" : rope.parameters;
    rope.base = settings_real(config, moved_key(&rope, "rope_theta").text, 0);
    architecture_select_next(architecture, 0, "full_attention");
    rope.dimensions = rotating_dimensions(&rope, description);
    architecture_select_block(architecture, WHOLE_MODEL);

    rope_set_count(&rope, "rope.dimension_count", rope.dimensions);
    rope_set_real(&rope, "rope.freq_base", rope.base);
    if (rope.compressed)
        set_compressed_base(&rope);
    if (sliding_base)
        set_sliding_base(&rope, sliding_base);
    if (sliding_base && json_is_true(json_object_get(description, "partial")))
        set_sliding_dimensions(&rope, description);
    if (member_text(description, "temperature"))
        rope_set_temperature(&rope, member_text(description, "temperature"));
    if (json_object_get(description, "sections"))
        set_sections(&rope, description);
    rope_apply_scaling(&rope, description);
    return settings_ok(config, error);
}
