/* AWQ's folders: 4 bits, with one group length and one arrangement for the whole model. The format
 * says nothing of how the codes were chosen. */
#include "formats/awq.h"

#include "base/json.h"
#include "container/header.h"
#include "formats/module_names.h"

#include <string.h>

enum {
    MIN_GROUP = 32,
    DEFAULT_GROUP = 128,
    WHOLE_ROW = -1,     /* as a group_size */
    READ_SPAN = 4 << 20 /* weights: GEMM is read in bands this large, or a few bytes at a time */
};

#define ALL_EXPERTS ".experts"

/* The dot before the first part of a name that is a number, or NULL. */
static const char *block_number(const char *module)
{
    for (const char *dot = strchr(module, '.'); dot; dot = strchr(dot + 1, '.')) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (digits > 0 && dot[1 + digits] == '.')
            return dot;
    }
    return NULL;
}

static const char *name_in_block(const char *number)
{
    return strchr(number + 1, '.') + 1;
}

static gboolean contains(void *name, void *value G_GNUC_UNUSED, void *part)
{
    return strstr(name, part) != NULL;
}

static bool quantizes_experts(const HfModule *modules, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (modules[i].scheme && module_is_expert(modules[i].module))
            return true;
    return false;
}

/* Adds the names within a block of the layers that are float in every block. Returns whether those
 * are all the float layers of the blocks. A tower that is all float has no blocks in this sense. */
static bool add_names_in_blocks(json_t *entries, const HfModule *modules, size_t count)
{
    g_autoptr(GHashTable) stacks = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) quantized = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++) {
        const char *number = block_number(modules[i].module);
        if (!number || !modules[i].scheme)
            continue;
        g_hash_table_add(stacks,
                         g_strndup(modules[i].module, (size_t)(number - modules[i].module)));
        g_hash_table_add(quantized, (char *)name_in_block(number));
    }

    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    bool some_experts = quantizes_experts(modules, count);
    bool complete = true;
    for (size_t i = 0; i < count; i++) {
        const char *number = block_number(modules[i].module);
        if (!number || modules[i].scheme)
            continue;
        g_autofree char *stack = g_strndup(modules[i].module, (size_t)(number - modules[i].module));
        const char *name = name_in_block(number);
        if (!g_hash_table_contains(stacks, stack) || !g_hash_table_add(seen, (char *)name))
            continue;
        if (module_is_expert(modules[i].module))
            complete &= !some_experts;
        else if (g_hash_table_find(quantized, contains, (char *)name))
            complete = false;
        else
            json_array_append_new(entries, json_string(name));
    }
    return complete;
}

/* vLLM asks about a block's experts by their parent's name, which it may have changed. */
static void add_float_experts(json_t *entries, const HfModule *modules, size_t count)
{
    bool some_experts = quantizes_experts(modules, count);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < count; i++) {
        const char *module = modules[i].module;
        const char *number = module_expert_number(module);
        if (!number || modules[i].scheme)
            continue;
        char *parent =
            some_experts ? g_strndup(module, (size_t)(number - 1 - module)) : g_strdup(ALL_EXPERTS);
        if (g_hash_table_add(seen, parent))
            json_array_append_new(entries, json_string(parent));
    }
}

/* modules_to_not_convert, which each engine matches in its own way: transformers by a name's start
 * or end, vLLM by any part of it, and AutoAWQ by any part of a name within a block. */
static json_t *float_modules(const json_t *config, const HfModule *modules, size_t count)
{
    json_t *entries = format_float_modules(modules, count);
    add_float_experts(entries, modules, count);
    module_names_add_vllm_aliases(config, entries);
    add_names_in_blocks(entries, modules, count);
    return entries;
}

bool awq_suits_autoawq(const HfModule *modules, size_t count)
{
    json_t *entries = json_array();
    bool suits = add_names_in_blocks(entries, modules, count);
    json_decref(entries);
    return suits;
}

static const Type *float_type(const Type *wanted G_GNUC_UNUSED)
{
    return type_get(TYPE_F16);
}

static uint32_t group_of_model(const SchemeRequest *request)
{
    static const uint32_t lengths[] = {MIN_GROUP, 64, DEFAULT_GROUP, 256, 512, 1024, 0};
    uint32_t group = format_nearest_group(request->group ? request->group : DEFAULT_GROUP,
                                          request->common_columns, lengths);
    return group ? group : MIN_GROUP;
}

static bool choose_scheme(const Type *type, const SchemeRequest *request, const Shape *shape,
                          QuantScheme *scheme)
{
    bool by_rows = request->granularity_stated &&
                   (request->granularity == PER_CHANNEL || request->granularity == PER_TENSOR);
    bool symmetric = request->scheme == SCHEME_SYMMETRIC || request->scheme == SCHEME_DYNAMIC;
    *scheme = (QuantScheme){.type = type,
                            .levels = symmetric ? LEVELS_SYMMETRIC : LEVELS_ZERO_POINT,
                            .bits = AWQ_BITS,
                            .granularity = by_rows ? PER_CHANNEL : PER_GROUP,
                            .group = by_rows ? 0 : group_of_model(request),
                            .scale_type = type_get(TYPE_F16),
                            .range = request->range,
                            .percentile = request->percentile,
                            .packed_by_rows = request->packed_by_rows};
    return shape->dims[0] % AWQ_PER_WORD == 0 &&
           shape_columns(shape) % MAX(scheme->group, MIN_GROUP) == 0;
}

static unsigned engines(const QuantScheme *scheme, const Shape *shape G_GNUC_UNUSED)
{
    unsigned found = ENGINE_AUTOAWQ | ENGINE_QUANTPLAN;
    if (scheme->group > DEFAULT_GROUP)
        return found;
    if (!scheme->packed_by_rows)
        return found | ENGINE_TRANSFORMERS | ENGINE_VLLM;
    return scheme->group == MIN_GROUP ? found : found | ENGINE_TRANSFORMERS;
}

static void describe(json_t *config, const HfModule *modules, size_t count)
{
    const QuantScheme *scheme = NULL;
    for (size_t i = 0; i < count && !scheme; i++)
        scheme = modules[i].scheme;
    g_assert(scheme);
    /* Symmetric groups store their zeros too, and "zero_point": false would cost vLLM its fastest
     * kernel. */
    json_object_set_new(config, "quantization_config",
                        json_pack("{ss si si sb ss so}", "quant_method", "awq", "bits", AWQ_BITS,
                                  "group_size", scheme->group ? (int)scheme->group : WHOLE_ROW,
                                  "zero_point", true, "version",
                                  scheme->packed_by_rows ? "gemv" : "gemm",
                                  "modules_to_not_convert", float_modules(config, modules, count)));
}

static json_int_t integer_or(const json_t *section, const char *key, json_int_t fallback)
{
    const json_t *value = json_object_get(section, key);
    return value ? json_integer_value(value) : fallback;
}

static bool read_scheme(const char *path, const json_t *section, QuantScheme *scheme,
                        GError **error)
{
    const char *version = member_text(section, "version");
    if (!version)
        version = member_text(section, "format");
    if (!version)
        version = "gemm";
    json_int_t bits = integer_or(section, "bits", AWQ_BITS);
    json_int_t group = integer_or(section, "group_size", DEFAULT_GROUP);
    *scheme = (QuantScheme){.type = type_get(TYPE_INT4),
                            .levels = LEVELS_ZERO_POINT,
                            .bits = AWQ_BITS,
                            .granularity = group == WHOLE_ROW ? PER_CHANNEL : PER_GROUP,
                            .group = group == WHOLE_ROW ? 0 : (uint32_t)group,
                            .scale_type = type_get(TYPE_F16),
                            .packed_by_rows = text_same_word(version, "gemv")};
    if (bits == AWQ_BITS && (scheme->packed_by_rows || text_same_word(version, "gemm")) &&
        (group == WHOLE_ROW || (group > 0 && group <= MAX_GROUP_SIZE)))
        return true;
    return status_fail(error,
                       "%s: is already quantized by AWQ (%s, at %" JSON_INTEGER_FORMAT
                       " bits in groups of %" JSON_INTEGER_FORMAT
                       "), in a way that quantplan cannot decode; start from the model in F32, F16 "
                       "or BF16",
                       path, version, bits, group);
}

static bool take_layer(PartTable *table, const QuantScheme *scheme, const StoredPart *weight,
                       GPtrArray *layers, GError **error)
{
    const StoredTensor *codes = &weight->tensor;
    uint64_t lines = codes->shape.dims[0], across = shape_columns(&codes->shape) * AWQ_PER_WORD;
    Shape shape =
        scheme->packed_by_rows ? (Shape){2, {lines, across}} : (Shape){2, {across, lines}};
    if (codes->shape.rank != 2 || !shape_is_sane(&shape) || shape_elements(&shape) == 0 ||
        shape_columns(&shape) % MAX(scheme->group, 1) != 0)
        return header_corrupt(weight->input, error,
                              "tensor %s is %s, which is not a matrix of config.json's groups",
                              codes->name, shape_text(&codes->shape).text);

    g_autofree char *name =
        g_strdup_printf("%.*sweight", (int)(strlen(codes->name) - strlen("qweight")), codes->name);
    StoredLayer *layer = stored_layer_add(layers, &format_awq, name, &shape, scheme);
    Parts parts = awq_parts(scheme, &shape);
    if (!stored_layer_take_all(layer, table, &parts, error))
        return false;
    if (parts.scattered)
        layer->span_unit *= MAX(READ_SPAN / layer->span_unit, 1);
    return true;
}

static bool find_layers(PartTable *table, const json_t *config, GPtrArray *layers, GError **error)
{
    const json_t *section = format_config_section(config, "awq");
    QuantScheme scheme;
    if (!section)
        return true;
    if (!read_scheme(table->path, section, &scheme, error))
        return false;
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        if (g_str_has_suffix(part->tensor.name, ".qweight") &&
            !take_layer(table, &scheme, part, layers, error))
            return false;
    }
    return true;
}

const Format format_awq = {
    .name = "awq",
    .container = &container_safetensors,
    .types = TYPE_BIT(TYPE_INT4),
    .default_type = TYPE_INT4,
    .needs_config = true,
    .one_width = true,
    .fuses = true,
    .takes_awq = true,
    .layer_kinds = LAYER_BIT(LAYER_LINEAR),
    .has_versions = true,
    .implies_awq = true,
    .loaded_by = ENGINE_TRANSFORMERS | ENGINE_VLLM | ENGINE_AUTOAWQ,
    .vllm_schemes = "it takes the GEMM version, in groups of up to 128",
    .float_type = float_type,
    .choose_scheme = choose_scheme,
    .engines = engines,
    .parts = awq_parts,
    .pack = awq_pack,
    .describe = describe,
    .find_layers = find_layers,
    .unpack = awq_unpack,
};
