/* MLX's affine groups. With b bits and G groups in a row, the layer NAME.weight [N, K] becomes
 *
 *     NAME.weight   U32 [N, K * b / 32]   a bit stream of codes
 *     NAME.scales   floats [N, G]
 *     NAME.biases   floats [N, G]         weight = code * scale + bias
 */
#include "container/header.h"
#include "formats/format.h"

#include <string.h>

enum { WEIGHT, SCALES, BIASES };
enum { WORD_BITS = 32, DEFAULT_GROUP = 64 };

static bool choose_scheme(const Type *type, const SchemeRequest *request, const Shape *shape,
                          QuantScheme *scheme)
{
    static const uint32_t lengths[] = {32, 64, 128, 0};
    *scheme = format_default_scheme(type, request, shape);
    uint32_t fallback = type == type_get(TYPE_AFFINE8) ? 128 : DEFAULT_GROUP;
    scheme->granularity = PER_GROUP;
    scheme->group = format_nearest_group(request->group ? request->group : fallback,
                                         shape_columns(shape), lengths);
    scheme->double_quant = false;
    scheme->scale_type = request->float_type;
    /* A symmetric group's bias is exact. That of a zero point would be rounded after the codes were
     * chosen, by up to half a step in BF16, so asymmetric groups get a free bias instead. */
    if (request->scheme == SCHEME_UNSTATED || request->scheme == SCHEME_ASYMMETRIC)
        scheme->levels = LEVELS_AFFINE;
    return scheme->group > 0;
}

static unsigned engines(const QuantScheme *scheme G_GNUC_UNUSED, const Shape *shape G_GNUC_UNUSED)
{
    return ENGINE_MLX_LM | ENGINE_QUANTPLAN;
}

static Parts parts_of(const QuantScheme *scheme, const Shape *shape)
{
    Shape words = *shape, groups = *shape;
    words.dims[shape->rank - 1] = shape_columns(shape) / WORD_BITS * scheme->bits;
    groups.dims[shape->rank - 1] = shape_columns(shape) / scheme->group;
    Parts parts = {0};
    parts_add(&parts, (Part){"", PART_APPENDS, type_from_safetensors("U32"), words});
    parts_add(&parts, (Part){"scales", PART_REPLACES_WEIGHT, scheme->scale_type, groups});
    parts_add(&parts, (Part){"biases", PART_REPLACES_WEIGHT, scheme->scale_type, groups});
    return parts;
}

static bool pack(const QuantScheme *scheme, const Shape *shape G_GNUC_UNUSED,
                 const QuantizedSpan *span, const PartWriter *writer, GError **error)
{
    uint64_t first = span->first / scheme->group;
    size_t count = span->count / scheme->group;
    g_autofree float *biases = scheme->levels == LEVELS_SYMMETRIC ? g_new(float, count) : NULL;
    for (size_t i = 0; biases && i < count; i++)
        biases[i] = -span->scales[i] * (float)(1U << (scheme->bits - 1));
    return part_write_codes(writer, WEIGHT, scheme->bits, span->first, span->codes, span->count,
                            error) &&
           part_write_floats(writer, SCALES, scheme->scale_type, first, span->scales, count,
                             error) &&
           part_write_floats(writer, BIASES, scheme->scale_type, first,
                             biases ? biases : span->offsets, count, error);
}

static json_t *settings_of(const QuantScheme *scheme)
{
    return json_pack("{si si ss}", "group_size", (int)scheme->group, "bits", (int)scheme->bits,
                     "mode", "affine");
}

static const QuantScheme *most_common(const HfModule *modules, size_t count)
{
    size_t uses[8 + 1][128 / WORD_BITS + 1] = {0}, max_uses = 0;
    const QuantScheme *found = NULL;
    for (size_t i = 0; i < count; i++) {
        const QuantScheme *scheme = modules[i].scheme;
        if (!scheme)
            continue;
        size_t *own = &uses[scheme->bits][scheme->group / WORD_BITS];
        ++*own;
        if (*own > max_uses) {
            max_uses = *own;
            found = scheme;
        }
    }
    return found;
}

static void describe(json_t *config, const HfModule *modules, size_t count)
{
    const QuantScheme *common = most_common(modules, count);
    g_assert(common);
    json_t *section = settings_of(common);
    for (size_t i = 0; i < count; i++) {
        const QuantScheme *scheme = modules[i].scheme;
        if (scheme && (scheme->bits != common->bits || scheme->group != common->group))
            json_object_set_new(section, modules[i].module, settings_of(scheme));
    }
    json_object_set_new(config, "quantization", section);
}

/* A module's own setting, or else the model's. */
static const json_t *setting(const json_t *section, const char *module, const char *key)
{
    const json_t *own = json_object_get(json_object_get(section, module), key);
    return own ? own : json_object_get(section, key);
}

static const Type *type_of_width(json_int_t bits)
{
    return bits < 2 || bits > 8 ? NULL : type_named(text_short("int%d", (int)bits).text);
}

static bool take_layer(PartTable *table, const json_t *section, const StoredPart *weight,
                       GPtrArray *layers, GError **error)
{
    const char *name = weight->tensor.name;
    g_autofree char *module = g_strndup(name, strlen(name) - strlen(".weight"));
    const char *mode = json_string_value(setting(section, module, "mode"));
    json_int_t bits = json_integer_value(setting(section, module, "bits"));
    json_int_t group = json_integer_value(setting(section, module, "group_size"));
    QuantScheme scheme = {.type = type_of_width(bits),
                          .levels = LEVELS_AFFINE,
                          .bits = (unsigned)bits,
                          .granularity = PER_GROUP,
                          .group = (uint32_t)group,
                          .scale_type = type_get(TYPE_F16)};
    if ((mode && strcmp(mode, "affine") != 0) || !scheme.type || group < WORD_BITS ||
        group > MAX_GROUP_SIZE || group % WORD_BITS != 0)
        return status_fail(error,
                           "%s: is already quantized by MLX (%s is %s, at %" JSON_INTEGER_FORMAT
                           " bits in groups of %" JSON_INTEGER_FORMAT
                           "), in a way that quantplan cannot decode; start from the model in F32, "
                           "F16 or BF16",
                           table->path, module, mode ? mode : "affine", bits, group);

    Shape shape = weight->tensor.shape;
    uint64_t row_bits = shape_columns(&shape) * WORD_BITS;
    shape.dims[shape.rank - 1] = row_bits / scheme.bits;
    if (row_bits % ((uint64_t)scheme.bits * scheme.group) != 0 || !shape_is_sane(&shape))
        return header_corrupt(weight->input, error,
                              "tensor %s is %s, which is not whole groups of %u codes of %u bits",
                              name, shape_text(&weight->tensor.shape).text, scheme.group,
                              scheme.bits);
    StoredLayer *layer = stored_layer_add(layers, &format_mlx, name, &shape, &scheme);
    Parts parts = parts_of(&scheme, &shape);
    if (!stored_layer_take_all(layer, table, &parts, error))
        return false;
    layer->scheme.scale_type = layer->parts[SCALES].tensor.type;
    return true;
}

static bool find_layers(PartTable *table, const json_t *config, GPtrArray *layers, GError **error)
{
    const json_t *section = json_object_get(config, "quantization");
    const Type *word = type_from_safetensors("U32");
    for (guint i = 0; json_is_object(section) && i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        if (part->tensor.type == word && part->tensor.shape.rank >= 2 &&
            g_str_has_suffix(part->tensor.name, ".weight") &&
            !take_layer(table, section, part, layers, error))
            return false;
    }
    return true;
}

static bool unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const QuantScheme *scheme = &layer->scheme;
    uint64_t first = span->first / scheme->group;
    size_t count = span->count / scheme->group;
    return part_read_codes(&layer->parts[WEIGHT], scheme->bits, span->first, span->count,
                           span->codes, error) &&
           part_read_floats(&layer->parts[SCALES], first, count, span->scales, error) &&
           part_read_floats(&layer->parts[BIASES], first, count, span->offsets, error);
}

const Format format_mlx = {
    .name = "mlx",
    .container = &container_safetensors,
    .types = TYPE_BIT(TYPE_INT2) | TYPE_BIT(TYPE_INT3) | TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT6) |
             TYPE_BIT(TYPE_INT8) | TYPE_BIT(TYPE_AFFINE4) | TYPE_BIT(TYPE_AFFINE8),
    .default_type = TYPE_INT4,
    .needs_config = true,
    .takes_awq = true,
    .suffix = "-mlx",
    .layer_kinds = LINEAR_LAYERS | LAYER_BIT(LAYER_TRANSPOSED) | LAYER_BIT(LAYER_EMBEDDING),
    .loaded_by = ENGINE_MLX_LM,
    .choose_scheme = choose_scheme,
    .engines = engines,
    .parts = parts_of,
    .pack = pack,
    .describe = describe,
    .find_layers = find_layers,
    .unpack = unpack,
};
