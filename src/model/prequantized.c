#include "model/prequantized.h"

#include <string.h>

#define WAY_OUT "and its codes are not weights; start from the model in F32, F16 or BF16"

/* The last part of a tensor's name, where only a quantizer would choose it. */
static const struct {
    const char *part;
    const char *scheme;
} markers[] = {
    {"qweight", "AWQ or GPTQ"},  {"absmax", "bitsandbytes"},
    {"SCB", "bitsandbytes"},     {"weight_packed", "compressed-tensors"},
    {"comfy_quant", "ComfyUI"},  {"scaled_fp8", "ComfyUI"},
    {"weight_scale_inv", "FP8"}, {"qbiases", "MLX"},
};

/* The last part of a name that means a matrix of weights, so that integers there are codes. */
static const char *const weight_parts[] = {
    "weight", "W_q", "_data", "down_proj_blocks", "gate_up_proj_blocks", NULL};

bool prequantized_check_config(const char *path, const json_t *config, GError **error)
{
    static const struct {
        const char *key;
        const char *scheme; /* unless quant_method names it */
    } sections[] = {{"quantization", "MLX"},
                    {"quantization_config", "an unnamed method"},
                    {"compression_config", "compressed-tensors"}};

    for (; config; config = json_object_get(config, "text_config")) {
        for (size_t i = 0; i < G_N_ELEMENTS(sections); i++) {
            const json_t *section = json_object_get(config, sections[i].key);
            if (json_object_size(section) == 0)
                continue;
            const char *method = json_string_value(json_object_get(section, "quant_method"));
            return status_fail(error,
                               "%s: the model is already quantized (%s, by its %s), " WAY_OUT, path,
                               method ? method : sections[i].scheme, sections[i].key);
        }
    }
    return true;
}

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static const char *scheme_by_name(const StoredTensor *tensor)
{
    const char *part = last_part(tensor->name);
    for (size_t i = 0; i < G_N_ELEMENTS(markers); i++)
        if (strcmp(part, markers[i].part) == 0)
            return markers[i].scheme;
    return NULL;
}

static const char *scheme_by_type(const StoredTensor *tensor)
{
    if (tensor->type->kind == TYPE_KIND_QUANTIZED)
        return g_str_has_prefix(tensor->type->name, "F8") ? "FP8" : "narrow floats";
    bool is_integer = strchr("IU", tensor->type->name[0]) != NULL;
    if (is_integer && tensor->shape.rank >= 2 &&
        g_strv_contains(weight_parts, last_part(tensor->name)))
        return "integer codes";
    return NULL;
}

bool prequantized_check_tensors(const Header *header, GError **error)
{
    /* Names come first, since they say more than types do. */
    const char *(*const tests[])(const StoredTensor *) = {scheme_by_name, scheme_by_type};
    for (size_t test = 0; test < G_N_ELEMENTS(tests); test++) {
        for (size_t i = 0; i < header->tensors->len; i++) {
            const StoredTensor *tensor = header_tensor(header, i);
            const char *scheme = tests[test](tensor);
            if (scheme)
                return status_fail(error,
                                   "%s: is already quantized (%s, by its %s tensor %s), " WAY_OUT,
                                   header->input->path, scheme, tensor->type->name, tensor->name);
        }
    }
    return true;
}
