#include "model/source/prequantized.h"

#include "base/json.h"

#include <string.h>

#define UNDECODABLE                                                                                \
    "in a way that quantplan cannot decode; start from the model in F32, F16 or BF16"

/* Last parts of tensors' names that only a quantizer would choose. */
static const struct {
    const char *part;
    const char *scheme;
} markers[] = {
    {"qweight", "AWQ or GPTQ"},  {"absmax", "bitsandbytes"},
    {"SCB", "bitsandbytes"},     {"weight_packed", "compressed-tensors"},
    {"comfy_quant", "ComfyUI"},  {"scaled_fp8", "ComfyUI"},
    {"weight_scale_inv", "FP8"}, {"qbiases", "MLX"},
    {"qzeros", "AWQ or GPTQ"},   {"W_q", "HQQ"},
};

/* Last parts of the names of weight matrices, in which integers must be codes. */
static const char *const weight_parts[] = {"weight", "_data", "down_proj_blocks",
                                           "gate_up_proj_blocks", NULL};

static const struct {
    const char *key;
    const char *scheme; /* unless quant_method names it */
} sections[] = {{"quantization", "MLX"},
                {"quantization_config", "an unnamed method"},
                {"compression_config", "compressed-tensors"}};

static bool has_codes(const PartTable *table)
{
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredTensor *tensor = &((const StoredPart *)table->parts->pdata[i])->tensor;
        const char *type = tensor->type->name, *word = name_last_word(tensor->name);
        bool is_buffer = g_str_equal(type, "I64") || g_str_equal(type, "BOOL") ||
                         g_str_equal(word, "bias") || strstr(word, "mask") ||
                         g_str_has_suffix(word, "_ids");
        if (tensor->type->kind != TYPE_KIND_FLOAT && !is_buffer)
            return true;
    }
    return false;
}

/* The settings in hf_quant_config.json or quantize_config.json, as a new reference; or NULL. */
static bool read_settings_file(const Model *model, json_t **settings, GError **error)
{
    g_autoptr(json_t) modelopt = NULL;
    if (!model_read_json(model, "hf_quant_config.json", &modelopt, error))
        return false;
    if (modelopt) {
        *settings = json_incref(json_object_get(modelopt, "quantization"));
        return true;
    }
    if (!model_read_json(model, "quantize_config.json", settings, error))
        return false;
    if (*settings && !json_object_get(*settings, "quant_method"))
        json_object_set_new(*settings, "quant_method", json_string("gptq"));
    return true;
}

bool prequantized_complete_config(Model *model, const PartTable *table, GError **error)
{
    json_t *config = model->config;
    const json_t *text_config = json_object_get(config, "text_config");
    if (!config || !has_codes(table) || json_object_get(text_config, "quantization_config"))
        return true;
    if (!json_is_object(json_object_get(config, "quantization_config"))) {
        json_t *in_file = NULL;
        if (!read_settings_file(model, &in_file, error))
            return false;
        if (in_file)
            json_object_set_new(config, "quantization_config", in_file);
    }
    json_t *settings = json_object_get(config, "quantization_config");
    if (json_object_get(settings, "quant_algo") && !json_object_get(settings, "quant_method"))
        json_object_set_new(settings, "quant_method", json_string("modelopt"));
    return true;
}

bool prequantized_quantizes_activations(const json_t *config)
{
    const json_t *settings = json_object_get(config, "quantization_config");
    json_t *groups = json_object_get(settings, "config_groups"), *group;
    const char *name;
    json_object_foreach (groups, name, group)
        if (json_is_object(json_object_get(group, "input_activations")))
            return true;
    return json_is_string(json_object_get(settings, "activation_scheme"));
}

/* In any part of a composite model, transformers takes this one key for a quantizer's. */
static void strip_parts(json_t *config)
{
    json_object_del(config, "quantization_config");
    const char *key;
    json_t *part;
    json_object_foreach (config, key, part)
        if (g_str_has_suffix(key, "_config"))
            strip_parts(part);
}

void prequantized_strip_config(json_t *config)
{
    strip_parts(config);
    for (; config; config = json_object_get(config, "text_config"))
        for (size_t i = 0; i < G_N_ELEMENTS(sections); i++)
            json_object_del(config, sections[i].key);
}

/* Whether even float weights are not the plain model's under this config: BitNet makes them ternary
 * as it runs, and rotated weights need rotated inputs. */
static bool changes_floats(const json_t *section)
{
    return g_strcmp0(member_text(section, "quantization_mode"), "online") == 0 ||
           json_object_size(json_object_get(section, "transform_config")) > 0;
}

bool prequantized_check_config(const char *path, const json_t *config, const PartTable *table,
                               GError **error)
{
    for (; config; config = json_object_get(config, "text_config")) {
        for (size_t i = 0; i < G_N_ELEMENTS(sections); i++) {
            const json_t *section = json_object_get(config, sections[i].key);
            if (json_object_size(section) == 0 || !(changes_floats(section) || has_codes(table)))
                continue;
            const char *method = member_text(section, "quant_method");
            return status_fail(error,
                               "%s: the model is already quantized (%s, by its %s), " UNDECODABLE,
                               path, method ? method : sections[i].scheme, sections[i].key);
        }
    }
    return true;
}

static const char *scheme_by_name(const StoredTensor *tensor)
{
    if (tensor->type->kind == TYPE_KIND_OTHER && strstr(tensor->name, ".quantplan."))
        return "quantplan's layout, without its marker";
    const char *part = name_last_word(tensor->name);
    for (size_t i = 0; i < G_N_ELEMENTS(markers); i++)
        if (*part == *markers[i].part && strcmp(part, markers[i].part) == 0)
            return markers[i].scheme;
    return NULL;
}

static const char *scheme_by_type(const Type *type)
{
    if (type->kind == TYPE_KIND_QUANTIZED)
        return g_str_has_prefix(type->name, "F8") ? "FP8" : "narrow floats";
    return strchr("IU", type->name[0]) ? "integer codes" : NULL;
}

static const char *scheme_of_codes(const StoredTensor *tensor, bool fp8_needs_scales)
{
    const Type *type = tensor->type;
    bool codes = type->kind == TYPE_KIND_QUANTIZED
                     ? fp8_needs_scales || !type_can_decode(type)
                     : type->kind == TYPE_KIND_OTHER && tensor->shape.rank >= 2 &&
                           g_strv_contains(weight_parts, name_last_word(tensor->name));
    return codes ? scheme_by_type(type) : NULL;
}

/* Recognises a quantizer's scale: X.scale beside a quantized X.weight, or X_scale or X.scale beside
 * a quantized X. By itself, X.scale is often a norm's weight. */
static const char *scheme_of_scale(const PartTable *table, const StoredTensor *tensor)
{
    const char *part = name_last_word(tensor->name), *word = strstr(part, "scale");
    if (!word)
        return NULL;
    g_autofree char *module = g_strndup(tensor->name, (size_t)(part - tensor->name));
    g_autofree char *stem = g_strndup(tensor->name, (size_t)MAX(word - tensor->name - 1, 0));
    const StoredPart *owners[] = {part_table_find(table, module, "weight", PART_APPENDS),
                                  part_table_find(table, stem, "", PART_APPENDS)};
    for (size_t i = 0; i < G_N_ELEMENTS(owners); i++)
        if (owners[i] && scheme_by_type(owners[i]->tensor.type))
            return scheme_by_type(owners[i]->tensor.type);
    if (strcmp(part, "scales") == 0 && part_table_find(table, module, "biases", PART_APPENDS))
        return "MLX";
    bool stray = g_str_has_prefix(part, "weight_scale") || strcmp(part, "scale_weight") == 0;
    return stray ? "scaled weights" : NULL;
}

static bool refuse(const StoredPart *part, const char *scheme, GError **error)
{
    return status_fail(error, "%s: is already quantized (%s, by its %s tensor %s), " UNDECODABLE,
                       part->input->path, scheme, part->tensor.type->name, part->tensor.name);
}

bool prequantized_check_tensors(const PartTable *table, bool fp8_needs_scales, GError **error)
{
    const StoredPart *suspect = NULL;
    const char *suspected = NULL;
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        const char *named = scheme_by_name(&part->tensor);
        const char *scheme = named ? named : scheme_of_codes(&part->tensor, fp8_needs_scales);
        scheme = scheme ? scheme : scheme_of_scale(table, &part->tensor);
        if (!scheme || !g_hash_table_contains(table->by_name, part->tensor.name))
            continue;
        /* A telltale name identifies the method better than a type does, so it is reported
         * first. */
        if (named)
            return refuse(part, named, error);
        if (!suspect) {
            suspect = part;
            suspected = scheme;
        }
    }
    return !suspect || refuse(suspect, suspected, error);
}
