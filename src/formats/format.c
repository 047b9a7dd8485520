#include "formats/format.h"

#include "base/json.h"

static const Type *gguf_mix_type(const Type *base)
{
    return type_get(type_bits(base) < type_bits(type_get(TYPE_Q6_K)) ? TYPE_Q6_K : TYPE_Q8_0);
}

const Format format_gguf = {
    .name = "gguf",
    .container = &container_gguf,
    .suffix = ".gguf",
    .single_file = true,
    .types = TYPE_BIT(TYPE_F16) - 1,
    .default_type = TYPE_Q4_K,
    .block_types = true,
    .mixes_types = true,
    .takes_importance = true,
    .takes_awq = true,
    .loaded_by = ENGINE_LLAMA_CPP,
    .mix_type = gguf_mix_type,
};

static const Format *const formats[] = {
    &format_gguf,    &format_compressed_tensors, &format_awq, &format_bitsandbytes, &format_mlx,
    &format_comfyui, &format_own_layout,         NULL};

const Format *format_named(const char *name)
{
    const Format *const *format = formats;
    while (*format && !text_same_word(name, (*format)->name))
        format++;
    return *format;
}

const Format *const *format_all(void)
{
    return formats;
}

const Format *const *format_sources_only(void)
{
    static const Format *const rows[] = {&format_gptq, &format_modelopt, &format_mxfp4_stacks,
                                         NULL};
    return rows;
}

const char *const *format_names(void)
{
    static const char *names[G_N_ELEMENTS(formats)];
    for (size_t i = 0; formats[i]; i++)
        names[i] = formats[i]->name;
    return names;
}

bool format_holds(const Format *format, const Type *type)
{
    return type_can_plan(type) &&
           (type->kind == TYPE_KIND_FLOAT || format->types & TYPE_BIT(type_index(type)));
}

bool format_keeps(const Format *format, const Type *type)
{
    return format_holds(format, type) && !(format->decoded_types & TYPE_BIT(type_index(type)));
}

const Type *format_mix_type(const Format *format, const Type *base)
{
    if (format->mix_type)
        return format->mix_type(base);
    return type_get(base == type_get(TYPE_AFFINE4) ? TYPE_AFFINE8 : TYPE_INT8);
}

bool format_quantizes(const Format *format, LayerKind kind)
{
    return format->any_matrix || format->layer_kinds & LAYER_BIT(kind);
}

const Type *format_own_type(const Format *format, const Type *type)
{
    const Type *counterpart = format_holds(format, type) ? NULL : type_counterpart(type);
    return counterpart && format_holds(format, counterpart) ? counterpart : type;
}

uint32_t format_nearest_group(uint32_t wanted, uint64_t columns, const uint32_t *allowed)
{
    uint32_t shorter = 0, longer = 0;
    for (; *allowed; allowed++) {
        if (columns % *allowed != 0)
            continue;
        if (*allowed <= wanted)
            shorter = MAX(shorter, *allowed);
        else if (!longer || *allowed < longer)
            longer = *allowed;
    }
    return shorter ? shorter : longer;
}

static Levels default_levels(TypeId id, SchemeOption scheme)
{
    switch (id) {
    case TYPE_NF4:
        return LEVELS_NF4;
    case TYPE_FP4:
        return LEVELS_FP4;
    case TYPE_FP8:
        return LEVELS_FP8;
    case TYPE_AFFINE4:
    case TYPE_AFFINE8:
        return LEVELS_AFFINE;
    default:
        return scheme == SCHEME_ASYMMETRIC ? LEVELS_ZERO_POINT : LEVELS_SYMMETRIC;
    }
}

static uint32_t default_group(TypeId id, uint64_t columns)
{
    static const uint32_t lengths[] = {128, 64, 32, 0};
    if (id == TYPE_NF4 || id == TYPE_FP4 || id == TYPE_AFFINE4)
        return 64;
    uint32_t dividing = id == TYPE_AFFINE8 ? 0 : format_nearest_group(128, columns, lengths);
    return dividing ? dividing : 128;
}

static Granularity default_granularity(const QuantScheme *scheme, const SchemeRequest *request)
{
    if (request->granularity_stated)
        return request->granularity == PER_TILE && scheme->levels != LEVELS_FP8
                   ? PER_GROUP
                   : request->granularity;
    bool by_rows = scheme->bits == 8 && scheme->levels != LEVELS_AFFINE && !request->group;
    return by_rows ? PER_CHANNEL : PER_GROUP;
}

QuantScheme format_default_scheme(const Type *type, const SchemeRequest *request,
                                  const Shape *shape)
{
    enum { DEFAULT_TILE = 128 };
    TypeId id = type_index(type);
    QuantScheme scheme = {
        .type = type,
        .levels = default_levels(id, request->scheme),
        .bits = (unsigned)type_bits(type),
        .scale_type = type_get(TYPE_F32),
        .range = request->range,
        .percentile = request->percentile,
    };
    scheme.granularity = default_granularity(&scheme, request);
    if (scheme.granularity == PER_TILE)
        scheme.group = DEFAULT_TILE;
    if (scheme.granularity != PER_GROUP)
        return scheme;
    scheme.group = request->group ? request->group : default_group(id, shape_columns(shape));
    scheme.double_quant = request->double_quant_stated
                              ? request->double_quant
                              : id == TYPE_AFFINE4 || id == TYPE_NF4 || id == TYPE_FP4;
    return scheme;
}

bool format_lists_model(const json_t *types, const json_t *config)
{
    return list_has_text(types, member_text(config, "model_type"));
}

// NOLINTNEXTLINE(misc-no-recursion): Jansson limits the depth
bool format_lists_model_within(const json_t *types, const json_t *config)
{
    const char *key;
    json_t *part;
    json_object_foreach ((json_t *)config, key, part)
        if (json_is_object(part) && format_lists_model_within(types, part))
            return true;
    return format_lists_model(types, config);
}

const char *format_torch_dtype(const Type *type)
{
    if (type == type_get(TYPE_F16))
        return "float16";
    return type == type_get(TYPE_BF16) ? "bfloat16" : "float32";
}

const json_t *format_config_section(const json_t *config, const char *method)
{
    for (; config; config = json_object_get(config, "text_config")) {
        const json_t *section = json_object_get(config, "quantization_config");
        const char *named = member_text(section, "quant_method");
        if (named && text_same_word(named, method))
            return section;
    }
    return NULL;
}

/* Transformers also skips any module whose name ends in a listed one, as pre_classifier does in
 * classifier. Where that would catch a quantized module, a regular expression stands for the name.
 */
json_t *format_float_modules(const HfModule *modules, size_t count)
{
    g_autoptr(GHashTable) harmless = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++)
        if (!modules[i].scheme)
            g_hash_table_add(harmless, (char *)modules[i].module);
    for (size_t i = 0; i < count; i++)
        for (const char *ending = modules[i].module; modules[i].scheme && *ending; ending++)
            g_hash_table_remove(harmless, ending);

    json_t *names = json_array();
    for (size_t i = 0; i < count; i++) {
        const char *name = modules[i].module;
        if (!modules[i].scheme)
            json_array_append_new(names, g_hash_table_contains(harmless, name)
                                             ? json_string(name)
                                             : json_sprintf("%s$", name));
    }
    return names;
}
