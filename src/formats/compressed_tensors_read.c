/* Finds and unpacks the layers of a compressed-tensors folder, and those of the plain "fp8" method,
 * which differ only in the name of their scales.
 *
 * A layer's scheme is the one in config.json that its tensors fit. Matching targets instead would
 * take the names and classes of the engine's own modules. */
#include "base/json.h"
#include "formats/compressed_tensors.h"
#include "formats/parts.h"
#include "quant/scaled/bit_stream.h"

#include <string.h>

enum { MAX_SCHEMES = 256, MAX_TILE = 1024 };

typedef struct {
    PartTable *table;
    GPtrArray *layers;
    GArray *schemes; /* of QuantScheme */
} LayerFinder;

static bool says(const json_t *object, const char *key, const char *text)
{
    return g_strcmp0(member_text(object, key), text) == 0;
}

static const Type *integer_type(json_int_t bits)
{
    static const TypeId holders[] = {TYPE_INT2, TYPE_INT2, TYPE_INT3, TYPE_INT4,
                                     TYPE_INT6, TYPE_INT6, TYPE_INT8, TYPE_INT8};
    return bits >= 1 && bits <= 8 ? type_get(holders[bits - 1]) : NULL;
}

/* These two return what cannot be decoded, or NULL. */

static const char *read_tiles(const json_t *sides, QuantScheme *scheme)
{
    json_int_t side = json_integer_value(json_array_get(sides, 0));
    if (scheme->levels != LEVELS_FP8)
        return "integers in blocks";
    if (side < 1 || side > MAX_TILE || side != json_integer_value(json_array_get(sides, 1)))
        return "blocks that are not squares of up to 1024";
    scheme->granularity = PER_TILE;
    scheme->group = (uint32_t)side;
    return NULL;
}

static const char *read_scheme(const json_t *weights, QuantScheme *scheme)
{
    const json_t *stated_bits = json_object_get(weights, "num_bits");
    json_int_t bits = stated_bits ? json_integer_value(stated_bits) : 8;
    json_int_t group = json_integer_value(json_object_get(weights, "group_size"));
    bool is_float = says(weights, "type", "float");
    bool symmetric = !json_is_false(json_object_get(weights, "symmetric"));
    if (says(weights, "type", "codebook"))
        return "codebooks";
    if (is_float && bits == 4 && symmetric && (group == NVFP4_GROUP || group == MXFP4_GROUP)) {
        *scheme = e2m1_scheme(
            type_get(group == NVFP4_GROUP ? TYPE_SCALED_NVFP4 : TYPE_SCALED_MXFP4), RANGE_MSE);
        return NULL;
    }
    if (is_float && (bits != 8 || !symmetric))
        return "other floats than FP8, NVFP4 and MXFP4";
    scheme->type = is_float ? type_get(TYPE_FP8) : integer_type(bits);
    if (!scheme->type)
        return "integers that are not of 1 to 8 bits";
    scheme->bits = (unsigned)bits;
    scheme->levels = symmetric ? LEVELS_SYMMETRIC : LEVELS_ZERO_POINT;
    if (is_float)
        scheme->levels = LEVELS_FP8;
    if (says(weights, "strategy", "block"))
        return read_tiles(json_object_get(weights, "block_structure"), scheme);
    if (says(weights, "strategy", "tensor_group"))
        return "the tensor_group strategy";
    if (group > MAX_GROUP_SIZE)
        return "groups longer than 8192";
    scheme->granularity = group > 0 ? PER_GROUP : PER_TENSOR;
    if (says(weights, "strategy", "channel") || group < 0)
        scheme->granularity = PER_CHANNEL;
    scheme->group = scheme->granularity == PER_GROUP ? (uint32_t)group : 0;
    return NULL;
}

static const char *read_groups(const json_t *settings, GArray *schemes)
{
    const json_t *sparsity = json_object_get(settings, "sparsity_config");
    if (json_object_size(sparsity) > 0 && !says(sparsity, "format", "dense"))
        return "a sparse layout";
    if (json_object_size(json_object_get(settings, "transform_config")) > 0)
        return "transforms such as rotations";
    if (says(settings, "format", "marlin-24"))
        return "the marlin-24 layout";
    json_t *groups = json_object_get(settings, "config_groups"), *group;
    if (json_object_size(groups) > MAX_SCHEMES)
        return "more than 256 schemes";
    const char *name;
    json_object_foreach (groups, name, group) {
        const json_t *weights = json_object_get(group, "weights");
        const json_t *inputs = json_object_get(group, "input_activations");
        if (!json_is_object(weights))
            continue;
        QuantScheme scheme = {.dynamic_activations =
                                  json_is_true(json_object_get(inputs, "dynamic"))};
        const char *problem = read_scheme(weights, &scheme);
        if (problem)
            return problem;
        g_array_append_val(schemes, scheme);
    }
    return NULL;
}

static const char *read_fp8_method(const json_t *settings, GArray *schemes)
{
    QuantScheme scheme = {.type = type_get(TYPE_FP8),
                          .levels = LEVELS_FP8,
                          .bits = 8,
                          .dynamic_activations = !says(settings, "activation_scheme", "static")};
    for (scheme.granularity = PER_TENSOR; scheme.granularity <= PER_CHANNEL; scheme.granularity++)
        g_array_append_val(schemes, scheme);
    const json_t *sides = json_object_get(settings, "weight_block_size");
    const char *problem = json_is_array(sides) ? read_tiles(sides, &scheme) : NULL;
    if (scheme.granularity == PER_TILE)
        g_array_append_val(schemes, scheme);
    return problem;
}

static bool refuse(const PartTable *table, const char *what, GError **error)
{
    return status_fail(error,
                       "%s: is quantized by compressed-tensors with %s, which quantplan cannot "
                       "decode; start from the model in F32, F16 or BF16",
                       table->path, what);
}

/* What has been found of a layer. */
typedef struct {
    const char *name, *scales_tail;
    const StoredPart *codes, *scales, *zero_points;
    bool packed;
    bool in_nibbles; /* as only E2M1 is packed */
    Shape shape;
} CompressedLayer;

static bool fits(const QuantScheme *scheme, const CompressedLayer *found)
{
    if (scheme->granularity == PER_GROUP && found->shape.dims[1] % scheme->group != 0)
        return false;
    Part codes = scheme->levels == LEVELS_E2M1
                     ? e2m1_codes_part("", &found->shape)
                     : compressed_tensors_codes(scheme, &found->shape, found->packed);
    Shape scales = compressed_tensors_scales_shape(scheme, &found->shape);
    return codes.type == found->codes->tensor.type &&
           shape_equal(&codes.shape, &found->codes->tensor.shape) &&
           !(found->packed && scheme->levels == LEVELS_FP8) &&
           shape_elements(&scales) == shape_elements(&found->scales->tensor.shape);
}

/* Old versions store a zero point of 0 for symmetric schemes too. */
static const QuantScheme *fitting_scheme(const LayerFinder *finder, const CompressedLayer *found)
{
    const QuantScheme *fitting = NULL;
    for (guint i = 0; i < finder->schemes->len; i++) {
        const QuantScheme *scheme = &g_array_index(finder->schemes, QuantScheme, i);
        if (!fits(scheme, found))
            continue;
        if ((scheme->levels == LEVELS_ZERO_POINT) == (found->zero_points != NULL))
            return scheme;
        fitting = scheme;
    }
    return fitting;
}

static bool read_shape(const LayerFinder *finder, CompressedLayer *found, GError **error)
{
    found->shape = found->codes->tensor.shape;
    const StoredPart *part = part_table_find(finder->table, found->name, "_shape", PART_APPENDS);
    if (found->in_nibbles) {
        found->shape.dims[1] *= 2;
    } else if (found->packed && part && part->tensor.type->kind == TYPE_KIND_OTHER &&
               shape_elements(&part->tensor.shape) == 2) {
        size_t width = MIN(part->tensor.type->block_bytes, sizeof(uint64_t));
        uint8_t bytes[2 * sizeof(uint64_t)];
        if (!part_read(part, 0, bytes, 2 * width, error))
            return false;
        found->shape = (Shape){2, {0}};
        memcpy(&found->shape.dims[0], bytes, width);
        memcpy(&found->shape.dims[1], bytes + width, width);
    } else if (found->packed) {
        found->shape.rank = 0;
    }
    if (found->shape.rank == 2 && shape_is_sane(&found->shape) && shape_elements(&found->shape) > 0)
        return true;
    return status_fail(error,
                       "%s: the quantized layer %s is no matrix, or has no sound weight_shape; "
                       "start from the model in F32, F16 or BF16",
                       finder->table->path, found->name);
}

static bool take_e2m1(StoredLayer *layer, PartTable *table, GError **error)
{
    Parts parts = compressed_tensors_e2m1_parts(&layer->scheme, &layer->shape);
    float global_scale = 1;
    if (!stored_layer_take_all(layer, table, &parts, error) ||
        (scheme_is_nvfp4(&layer->scheme) &&
         !part_read_floats(&layer->parts[COMPRESSED_GLOBAL_SCALE], 0, 1, &global_scale, error)))
        return false;
    layer->shared.scale = 1 / global_scale;
    return true;
}

static bool take_parts(const LayerFinder *finder, const CompressedLayer *found, StoredLayer *layer,
                       GError **error)
{
    const QuantScheme *scheme = &layer->scheme;
    Part parts[] = {[COMPRESSED_CODES] =
                        compressed_tensors_codes(scheme, &layer->shape, found->packed),
                    [COMPRESSED_SCALES] = {found->scales_tail, PART_APPENDS, scheme->scale_type,
                                           compressed_tensors_scales_shape(scheme, &layer->shape)},
                    [COMPRESSED_SHAPE] = {.tail = found->packed ? "_shape" : NULL},
                    [COMPRESSED_ZERO_POINTS] = {0}};
    if (scheme->levels == LEVELS_ZERO_POINT) {
        bool in_words = found->packed &&
                        (!found->zero_points || found->zero_points->tensor.type->block_bytes > 1);
        parts[COMPRESSED_ZERO_POINTS] =
            compressed_tensors_zero_points(scheme, &layer->shape, in_words);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        if (parts[i].tail && !stored_layer_take(layer, i, finder->table, &parts[i], error))
            return false;
    return true;
}

static bool add_layer(const LayerFinder *finder, CompressedLayer *found, GError **error)
{
    PartTable *table = finder->table;
    if (part_table_find(table, found->name, "_g_idx", PART_APPENDS))
        return refuse(table, "activation ordering (weight_g_idx)", error);
    if (!found->in_nibbles && found->scales->tensor.type->kind != TYPE_KIND_FLOAT)
        return refuse(table, "scales that are not plain floats, as in MXFP8", error);
    if (!read_shape(finder, found, error))
        return false;
    found->zero_points = part_table_find(table, found->name, "_zero_point", PART_APPENDS);
    const QuantScheme *common = fitting_scheme(finder, found);
    if (!common)
        return status_fail(
            error,
            "%s: the tensors of the quantized layer %s fit no scheme in config.json; "
            "restore the config.json that was saved with them",
            table->path, found->name);
    QuantScheme scheme = *common;
    if (scheme.levels != LEVELS_E2M1)
        scheme.scale_type = found->scales->tensor.type;
    StoredLayer *layer = stored_layer_add(finder->layers, &format_compressed_tensors, found->name,
                                          &found->shape, &scheme);
    if (scheme.levels == LEVELS_E2M1)
        return take_e2m1(layer, table, error);
    return take_parts(finder, found, layer, error) &&
           (scheme.granularity != PER_TENSOR ||
            part_read_floats(&layer->parts[COMPRESSED_SCALES], 0, 1, &layer->shared.scale, error));
}

/* The scales of activations and of the key-value cache say nothing of the weights. */
static void drop_other_scales(PartTable *table)
{
    static const char *const endings[] = {
        ".input_scale",      ".input_zero_point",  ".output_scale", ".output_zero_point",
        ".q_scale",          ".k_scale",           ".v_scale",      ".kv_scale",
        ".q_zero_point",     ".k_zero_point",      ".v_zero_point", ".weight_zero_point",
        ".activation_scale", ".input_global_scale"};
    for (guint i = 0; i < table->parts->len; i++) {
        const char *name = ((const StoredPart *)table->parts->pdata[i])->tensor.name;
        const char *last = strrchr(name, '.');
        for (size_t j = 0; last && j < G_N_ELEMENTS(endings); j++)
            if (strcmp(last, endings[j]) == 0)
                g_hash_table_remove(table->by_name, name);
    }
}

static bool find_layer(const LayerFinder *finder, const StoredPart *scales, const char *tail,
                       GError **error)
{
    const char *scales_name = scales->tensor.name;
    if (!g_str_has_suffix(scales_name, tail) ||
        !g_hash_table_contains(finder->table->by_name, scales_name))
        return true;
    g_autofree char *name = g_strndup(scales_name, strlen(scales_name) - strlen(tail));
    CompressedLayer found = {.name = name, .scales_tail = tail, .scales = scales};
    found.codes = part_table_find(finder->table, name, "_packed", PART_APPENDS);
    found.packed = found.codes != NULL;
    found.in_nibbles = found.packed && found.codes->tensor.type == type_from_safetensors("U8");
    if (!found.packed)
        found.codes = part_table_find(finder->table, name, "", PART_APPENDS);
    if (!found.codes || found.codes->tensor.type->kind == TYPE_KIND_FLOAT)
        return true;
    return add_layer(finder, &found, error);
}

bool compressed_tensors_find_layers(PartTable *table, const json_t *config, GPtrArray *layers,
                                    GError **error)
{
    const json_t *fp8 = format_config_section(config, "fp8");
    const json_t *settings = fp8 ? fp8 : format_config_section(config, "compressed-tensors");
    if (!settings)
        return true;
    g_autoptr(GArray) schemes = g_array_new(FALSE, FALSE, sizeof(QuantScheme));
    const char *problem = (fp8 ? read_fp8_method : read_groups)(settings, schemes);
    if (problem)
        return refuse(table, problem, error);

    LayerFinder finder = {table, layers, schemes};
    guint before = layers->len;
    for (guint i = 0; i < table->parts->len; i++)
        if (!find_layer(&finder, table->parts->pdata[i], "_scale", error) ||
            !find_layer(&finder, table->parts->pdata[i], "_scale_inv", error))
            return false;
    if (layers->len > before)
        drop_other_scales(table);
    return true;
}

static bool holds_words(const StoredPart *part)
{
    return part->tensor.type->block_bytes == sizeof(uint32_t);
}

static bool read_codes(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const StoredPart *part = &layer->parts[COMPRESSED_CODES];
    unsigned bits = layer->scheme.bits;
    if (layer->scheme.levels == LEVELS_FP8)
        return part_read(part, span->first, span->codes, span->count, error);
    if (!holds_words(part))
        return part_read_signed(part, span->first, span->count, bits, span->codes, error);

    size_t columns = span->columns, rows = span->count / columns;
    size_t row_bytes = compressed_tensors_words(columns, bits) * sizeof(uint32_t);
    g_autofree uint8_t *bytes = g_malloc(rows * row_bytes);
    if (!part_read(part, span->first / columns * row_bytes, bytes, rows * row_bytes, error))
        return false;
    for (size_t row = 0; row < rows; row++)
        bit_stream_unpack(bytes + row * row_bytes, columns, bits, span->codes + row * columns);
    return true;
}

static bool read_packed_zero_points(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    unsigned bits = layer->scheme.bits;
    size_t across = scheme_scale_count(&layer->scheme, span->columns, span->columns);
    uint64_t first_row = span->first / span->columns, rows = span->count / span->columns;
    uint64_t first_word = first_row * bits / COMPRESSED_WORD_BITS;
    size_t count = (compressed_tensors_words(first_row + rows, bits) - first_word) * across;
    g_autofree uint32_t *words = g_new0(uint32_t, count + across);
    if (!part_read(&layer->parts[COMPRESSED_ZERO_POINTS], first_word * across * sizeof *words,
                   words, count * sizeof *words, error))
        return false;
    for (size_t row = 0; row < rows; row++) {
        uint64_t bit = (first_row + row) * bits;
        const uint32_t *word = words + (bit / COMPRESSED_WORD_BITS - first_word) * across;
        for (size_t i = 0; i < across; i++) {
            uint64_t both = (uint64_t)word[across + i] << COMPRESSED_WORD_BITS | word[i];
            span->offsets[row * across + i] =
                (float)(both >> bit % COMPRESSED_WORD_BITS & ((1U << bits) - 1));
        }
    }
    return true;
}

static bool read_plain_zero_points(const StoredLayer *layer, uint64_t first, size_t count,
                                   float *offsets, GError **error)
{
    g_autofree uint8_t *codes = g_malloc(count);
    if (!part_read_signed(&layer->parts[COMPRESSED_ZERO_POINTS], first, count, layer->scheme.bits,
                          codes, error))
        return false;
    for (size_t i = 0; i < count; i++)
        offsets[i] = codes[i];
    return true;
}

static bool unpack_e2m1(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const QuantScheme *scheme = &layer->scheme;
    size_t groups = span->count / scheme->group;
    g_autofree uint8_t *scales = g_malloc(groups);
    if (!part_read(&layer->parts[COMPRESSED_SCALES], span->first / scheme->group, scales, groups,
                   error))
        return false;
    microscaled_kernels()->unpack_scales(scheme, scales, span);
    return e2m1_read_codes(&layer->parts[COMPRESSED_CODES], LOW_NIBBLE_FIRST, span, error);
}

bool compressed_tensors_unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const QuantScheme *scheme = &layer->scheme;
    uint64_t first = scheme_scale_count(scheme, span->columns, span->first);
    size_t count = scheme_scale_count(scheme, span->columns, span->count);
    bool whole = scheme->granularity == PER_TENSOR;
    span->shared = layer->shared;
    if (scheme->levels == LEVELS_E2M1)
        return unpack_e2m1(layer, span, error);
    if (!read_codes(layer, span, error) ||
        (!whole &&
         !part_read_floats(&layer->parts[COMPRESSED_SCALES], first, count, span->scales, error)))
        return false;
    if (scheme->levels != LEVELS_ZERO_POINT)
        return true;
    if (whole)
        return read_plain_zero_points(layer, 0, 1, &span->shared.offset, error);
    return holds_words(&layer->parts[COMPRESSED_ZERO_POINTS])
               ? read_packed_zero_points(layer, span, error)
               : read_plain_zero_points(layer, first, count, span->offsets, error);
}
