/* The quantization_config of a compressed-tensors folder: a group for each scheme. */
#include "base/embedded.h"
#include "base/json_scan.h"
#include "formats/compressed_tensors.h"
#include "formats/module_names.h"

#include <string.h>

typedef struct {
    const QuantScheme *scheme;
    size_t members;
} ConfigGroup;

static bool same_scheme(const QuantScheme *a, const QuantScheme *b)
{
    return a->levels == b->levels && a->bits == b->bits && a->granularity == b->granularity &&
           a->group == b->group && a->dynamic_activations == b->dynamic_activations;
}

/* Generating calls the encoder by itself, before the model's first pass has decoded anything. */
static bool is_encoder_decoder(const json_t *config)
{
    return json_is_true(json_object_get(config, "is_encoder_decoder"));
}

bool compressed_tensors_decoded_on_load(const json_t *config)
{
    g_autoptr(json_t) knowledge = embedded_json("compressed_tensors.json");
    return is_encoder_decoder(config) ||
           format_lists_model(json_object_get(knowledge, "decoded_on_load"), config);
}

static bool needs_decoding(const json_t *config, bool packed)
{
    return packed ? compressed_tensors_decoded_on_load(config) : is_encoder_decoder(config);
}

/* What some of a model's modules hold. */
typedef struct {
    const QuantScheme *common; /* the first */
    bool several, packed, floats;
} SchemeSummary;

static SchemeSummary summarize(const HfModule *modules, size_t count, bool only_experts)
{
    SchemeSummary summary = {0};
    for (const HfModule *module = modules; module < modules + count; module++) {
        /* transformers does not load a multi-token head. */
        if (g_str_has_prefix(module->module, "mtp.") ||
            (only_experts && !module_is_expert(module->module)))
            continue;
        summary.floats |= !module->scheme;
        if (!module->scheme)
            continue;
        summary.common = summary.common ? summary.common : module->scheme;
        summary.several |= !same_scheme(summary.common, module->scheme);
        summary.packed |= compressed_tensors_is_packed(module->scheme);
    }
    return summary;
}

const char *compressed_tensors_clash(const json_t *config, const HfModule *modules, size_t count)
{
    SchemeSummary all = summarize(modules, count, false), experts = summarize(modules, count, true);
    if (all.several && needs_decoding(config, all.packed))
        return "it decodes all of this model's layers by one scheme; give them one type";
    if (experts.several || (experts.floats && (experts.packed || all.packed)))
        return "it decodes all experts by one scheme; give every one the same quantized type";
    const QuantScheme *common = experts.common;
    if (common && scheme_is_nvfp4(common))
        return "it decodes experts without NVFP4's global scales; use --type mxfp4";
    if (common && common->levels == LEVELS_ZERO_POINT)
        return "it decodes experts without zero points; use --scheme symmetric";
    if (common && common->levels == LEVELS_SYMMETRIC && !experts.packed)
        return "it decodes experts' integers only if they are packed; use --scheme symmetric";
    if (common && common->levels == LEVELS_FP8 && common->group > 0)
        return "it decodes experts' FP8 only by tensor or by row; use --granularity per_channel";
    return NULL;
}

/* Counts the module in, and returns its group's place from 1. */
static unsigned join_group(GArray *groups, const QuantScheme *scheme)
{
    guint i = 0;
    while (i < groups->len && !same_scheme(g_array_index(groups, ConfigGroup, i).scheme, scheme))
        i++;
    if (i == groups->len)
        g_array_append_val(groups, ((ConfigGroup){scheme, 0}));
    g_array_index(groups, ConfigGroup, i).members++;
    return i + 1;
}

static const char *layout_name(const QuantScheme *scheme)
{
    if (scheme->levels == LEVELS_E2M1)
        return scheme_is_nvfp4(scheme) ? "nvfp4-pack-quantized" : "mxfp4-pack-quantized";
    if (compressed_tensors_is_packed(scheme))
        return "pack-quantized";
    return scheme->levels == LEVELS_FP8 ? "float-quantized" : "int-quantized";
}

static json_t *arguments(const QuantScheme *scheme, unsigned bits, const char *strategy,
                         uint32_t group, bool dynamic)
{
    return json_pack("{si ss sb ss so sb}", "num_bits", (int)bits, "type",
                     scheme->levels == LEVELS_FP8 ? "float" : "int", "symmetric",
                     scheme->levels != LEVELS_ZERO_POINT, "strategy", strategy, "group_size",
                     strcmp(strategy, "group") == 0 ? json_integer(group) : json_null(), "dynamic",
                     dynamic);
}

/* Takes `dynamic`. */
static json_t *e2m1_arguments(const QuantScheme *scheme, json_t *dynamic)
{
    bool is_nvfp4 = scheme_is_nvfp4(scheme);
    return json_pack("{si ss sb ss si so ss}", "num_bits", 4, "type", "float", "symmetric", true,
                     "strategy", is_nvfp4 ? "tensor_group" : "group", "group_size",
                     (int)scheme->group, "dynamic", dynamic, "scale_dtype",
                     is_nvfp4 ? "torch.float8_e4m3fn" : "torch.uint8");
}

static json_t *describe_weights(const QuantScheme *scheme)
{
    if (scheme->levels == LEVELS_E2M1)
        return e2m1_arguments(scheme, json_false());
    static const char *const strategies[] = {[PER_TENSOR] = "tensor",
                                             [PER_CHANNEL] = "channel",
                                             [PER_GROUP] = "group",
                                             [PER_TILE] = "block"};
    json_t *weights =
        arguments(scheme, scheme->bits, strategies[scheme->granularity], scheme->group, false);
    if (scheme->granularity == PER_TILE)
        json_object_set_new(weights, "block_structure",
                            json_pack("[ii]", (int)scheme->group, (int)scheme->group));
    return weights;
}

static json_t *describe_inputs(const QuantScheme *scheme)
{
    if (!compressed_tensors_rounds_inputs(scheme))
        return json_null();
    if (scheme->levels == LEVELS_E2M1)
        return e2m1_arguments(scheme,
                              scheme->static_activations ? json_string("local") : json_true());
    if (scheme->static_activations)
        return arguments(scheme, 8, "tensor", 0, false);
    return arguments(scheme, 8, scheme->granularity == PER_TILE ? "group" : "token", scheme->group,
                     true);
}

/* Takes the targets. */
static json_t *describe_group(const QuantScheme *scheme, json_t *targets)
{
    return json_pack("{so ss so so sn}", "targets", targets, "format", layout_name(scheme),
                     "weights", describe_weights(scheme), "input_activations",
                     describe_inputs(scheme), "output_activations");
}

/* The main group takes every linear layer that no list names. The others have exact names only
 * where vLLM needs them, since the library warns of each target that is not the first to match some
 * module. */
static json_t *list_modules(const json_t *config, const ModuleNames *names, unsigned list,
                            bool is_main)
{
    bool exact = list == MODULES_FLOAT || (!is_main && module_names_renamed_by_vllm(config));
    json_t *entries = exact ? module_names_exact(names, list) : json_array();
    g_autofree char *expression = module_names_expression(names, list, is_main);
    if (expression)
        json_array_append_new(entries, json_sprintf("re:%s", expression));
    if (is_main)
        json_array_append_new(entries, json_string("Linear"));
    return entries;
}

void compressed_tensors_describe(json_t *config, const HfModule *modules, size_t count)
{
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(ConfigGroup));
    g_autofree unsigned *lists = g_new(unsigned, count);
    for (size_t i = 0; i < count; i++)
        lists[i] = modules[i].scheme ? join_group(found, modules[i].scheme) : MODULES_FLOAT;
    const ConfigGroup *groups = &g_array_index(found, ConfigGroup, 0);
    unsigned largest = 0;
    for (unsigned i = 1; i < found->len; i++)
        if (groups[i].members > groups[largest].members)
            largest = i;

    g_autoptr(ModuleNames) names = module_names_new(config, modules, lists, count);
    json_t *described = json_object();
    const char *layout = layout_name(groups[largest].scheme);
    /* The main group goes last for that warning's sake, but transformers takes experts' scheme from
     * the first group that mentions any, even shared ones. */
    unsigned first = summarize(modules, count, true).common ? 0 : 1;
    for (unsigned step = 0; step < found->len; step++) {
        unsigned place = (first + step) % found->len;
        unsigned i = (largest + place) % found->len;
        json_object_set_new(
            described, text_short("group_%u", place).text,
            describe_group(groups[i].scheme, list_modules(config, names, i + 1, place == 0)));
        if (strcmp(layout, layout_name(groups[i].scheme)) != 0)
            layout = "mixed-precision";
    }
    json_t *settings =
        json_pack("{ss ss ss so so}", "quant_method", "compressed-tensors", "format", layout,
                  "quantization_status", "compressed", "config_groups", described, "ignore",
                  list_modules(config, names, MODULES_FLOAT, false));
    if (found->len == 1 && needs_decoding(config, compressed_tensors_is_packed(groups->scheme)))
        json_object_set_new(settings, "dequantize", json_true());
    json_object_set_new(config, "quantization_config", settings);
}
