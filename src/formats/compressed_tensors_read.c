/* Finds and unpacks the layers of a compressed-tensors folder, and those of the "fp8" and "mxfp8"
 * methods and of NVIDIA's ModelOpt, which store the same bytes under other names:
 *
 *                          packed codes      scales                  NVFP4's upper scale
 *     compressed-tensors   weight_packed     weight_scale            1 / weight_global_scale
 *     ModelOpt             weight            weight_scale            weight_scale_2
 *     fp8, mxfp8           weight            weight_scale, scale or weight_scale_inv
 *
 * A layer's scheme is the one in config.json that its tensors fit. Matching targets instead would
 * take the names and classes of the engine's own modules. */
#include "base/json.h"
#include "container/header.h"
#include "formats/compressed_tensors.h"
#include "formats/parts.h"
#include "quant/scaled/bit_stream.h"

#include <string.h>

enum { MAX_SCHEMES = 256, MAX_TILE = 1024, DEFAULT_TILE = 128 };

typedef struct {
    const Format *format;
    PartTable *table;
    GPtrArray *layers;
    GArray *schemes; /* of QuantScheme */
} LayerFinder;

static bool says(const json_t *object, const char *key, const char *text)
{
    return g_strcmp0(member_text(object, key), text) == 0;
}

/* These two return what cannot be decoded, or NULL. */

static const char *read_tiles(const json_t *sides, QuantScheme *scheme)
{
    json_int_t side = json_integer_value(json_array_get(sides, 0));
    if (scheme->levels != LEVELS_FP8)
        return "integers in blocks";
    if (side == 1 && json_integer_value(json_array_get(sides, 1)) == MXFP4_GROUP) {
        scheme->granularity = PER_GROUP;
        scheme->group = MXFP4_GROUP;
        return NULL;
    }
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
    scheme->type = is_float ? type_get(TYPE_FP8) : type_of_integers((uint64_t)bits);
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
    scheme.granularity = PER_TILE;
    scheme.group = DEFAULT_TILE;
    const char *problem = json_is_array(sides) ? read_tiles(sides, &scheme) : NULL;
    g_array_append_val(schemes, scheme);

    /* Such a folder may mix in microscaled layers, which each publisher announces in its own way.
     */
    scheme.granularity = PER_GROUP;
    scheme.group = MXFP4_GROUP;
    QuantScheme microscaled[] = {scheme, e2m1_scheme(type_get(TYPE_SCALED_MXFP4), RANGE_MSE),
                                 e2m1_scheme(type_get(TYPE_SCALED_NVFP4), RANGE_MSE)};
    g_array_append_vals(schemes, microscaled, G_N_ELEMENTS(microscaled));
    return problem;
}

static bool refuse(const LayerFinder *finder, const char *what, GError **error)
{
    return status_fail(error,
                       "%s: is quantized by %s with %s, which quantplan cannot "
                       "decode; start from the model in F32, F16 or BF16",
                       finder->table->path, finder->format->name, what);
}

/* What has been found of a layer. */
typedef struct {
    const char *name;
    Part scales_name; /* only its tail and naming */
    const StoredPart *codes, *scales, *zero_points;
    bool packed;
    bool in_nibbles; /* as only E2M1 is packed */
    Shape shape;
} CompressedLayer;

/* Whether they are powers of two, as bytes. */
static bool are_exponents(const Type *scales)
{
    return scales == type_from_safetensors("U8") || scales == type_from_safetensors("F8_E8M0");
}

static bool scales_fit(const QuantScheme *scheme, const Type *scales)
{
    if (scales->kind == TYPE_KIND_FLOAT)
        return true;
    return scheme->levels == LEVELS_FP8 && scheme->granularity != PER_TENSOR &&
           are_exponents(scales);
}

static bool fits(const QuantScheme *scheme, const CompressedLayer *found)
{
    if ((scheme->granularity == PER_GROUP && found->shape.dims[1] % scheme->group != 0) ||
        (scheme->levels == LEVELS_E2M1) != found->in_nibbles ||
        (!found->in_nibbles && !scales_fit(scheme, found->scales->tensor.type)))
        return false;
    Shape scales = compressed_tensors_scales_shape(scheme, &found->shape);
    if (shape_elements(&scales) != shape_elements(&found->scales->tensor.shape))
        return false;
    if (found->in_nibbles)
        return true;
    Part codes = compressed_tensors_codes(scheme, &found->shape, found->packed);
    /* The blocks of a matrix with 16384 columns are as many as its rows. */
    const Shape *stored = &found->scales->tensor.shape;
    if (scales.rank == 2 && stored->rank == 2 && !shape_equal(&scales, stored))
        return false;
    return codes.type == found->codes->tensor.type &&
           shape_equal(&codes.shape, &found->codes->tensor.shape) &&
           !(found->packed && scheme->levels == LEVELS_FP8);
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

static Part scales_part(const CompressedLayer *found, const QuantScheme *scheme)
{
    return (Part){found->scales_name.tail, found->scales_name.naming, found->scales->tensor.type,
                  compressed_tensors_scales_shape(scheme, &found->shape)};
}

static bool take_e2m1(const CompressedLayer *found, StoredLayer *layer, PartTable *table,
                      GError **error)
{
    Parts parts = compressed_tensors_e2m1_parts(&layer->scheme, &layer->shape);
    parts.parts[COMPRESSED_CODES].type = found->codes->tensor.type;
    Part scales = scales_part(found, &layer->scheme);
    if (scheme_is_nvfp4(&layer->scheme) || !are_exponents(scales.type))
        scales.type = parts.parts[COMPRESSED_SCALES].type;
    parts.parts[COMPRESSED_SCALES] = scales;
    if (!found->packed) {
        parts.parts[COMPRESSED_CODES].tail = "";
        parts.parts[COMPRESSED_GLOBAL_SCALE].tail = "_scale_2";
    }
    float global_scale = 1;
    if (!stored_layer_take_all(layer, table, &parts, error) ||
        (scheme_is_nvfp4(&layer->scheme) &&
         !part_read_floats(&layer->parts[COMPRESSED_GLOBAL_SCALE], 0, 1, &global_scale, error)))
        return false;
    layer->shared.scale = found->packed ? 1 / global_scale : global_scale;
    return true;
}

static bool take_parts(const LayerFinder *finder, const CompressedLayer *found, StoredLayer *layer,
                       GError **error)
{
    const QuantScheme *scheme = &layer->scheme;
    Part parts[] = {[COMPRESSED_CODES] =
                        compressed_tensors_codes(scheme, &layer->shape, found->packed),
                    [COMPRESSED_SCALES] = scales_part(found, scheme),
                    [COMPRESSED_SHAPE] = {.tail = found->packed ? "_shape" : NULL},
                    [COMPRESSED_GROUP_INDEX] = {0}};
    if (part_table_find(finder->table, found->name, "_g_idx", PART_APPENDS)) {
        parts[COMPRESSED_GROUP_INDEX] = (Part){
            "_g_idx", PART_APPENDS, type_from_safetensors("I32"), {1, {layer->shape.dims[1]}}};
        layer->group_index = &layer->parts[COMPRESSED_GROUP_INDEX];
    }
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
    if (part_table_find(table, found->name, "pre_quant_scale", PART_REPLACES_WEIGHT))
        return refuse(finder, "inputs that are scaled first (pre_quant_scale)", error);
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
    const Type *scale_type = found->scales->tensor.type;
    if (scheme.levels != LEVELS_E2M1)
        scheme.scale_type = are_exponents(scale_type) ? type_get(TYPE_F32) : scale_type;
    if (part_table_find(table, found->name, "_g_idx", PART_APPENDS) &&
        (scheme.granularity != PER_GROUP || scheme.levels == LEVELS_FP8 || found->in_nibbles))
        return refuse(finder, "activation ordering (weight_g_idx) outside groups of integers",
                      error);
    StoredLayer *layer =
        stored_layer_add(finder->layers, finder->format, found->name, &found->shape, &scheme);
    if (scheme.levels == LEVELS_E2M1)
        return take_e2m1(found, layer, table, error);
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

/* The weight that a tensor would be the scales of, if they are spelled so, as a new string; or
 * NULL. */
static char *weight_of(const char *scales, const Part *spelling)
{
    if (!g_str_has_suffix(scales, spelling->tail))
        return NULL;
    int stem = (int)(strlen(scales) - strlen(spelling->tail));
    if (spelling->naming == PART_APPENDS)
        return g_strndup(scales, (size_t)stem);
    return stem > 0 && scales[stem - 1] == '.' ? g_strdup_printf("%.*sweight", stem, scales) : NULL;
}

static bool find_layer(const LayerFinder *finder, const StoredPart *scales, const Part *spelling,
                       GError **error)
{
    g_autofree char *name = weight_of(scales->tensor.name, spelling);
    if (!name || !g_hash_table_contains(finder->table->by_name, scales->tensor.name))
        return true;
    CompressedLayer found = {.name = name, .scales_name = *spelling, .scales = scales};
    found.codes = part_table_find(finder->table, name, "_packed", PART_APPENDS);
    found.packed = found.codes != NULL;
    if (!found.packed)
        found.codes = part_table_find(finder->table, name, "", PART_APPENDS);
    if (!found.codes || found.codes->tensor.type->kind == TYPE_KIND_FLOAT)
        return true;
    const Type *codes = found.codes->tensor.type;
    found.in_nibbles = codes->kind == TYPE_KIND_OTHER && codes->block_bytes == 1 &&
                       (found.packed || scales->tensor.type->kind != TYPE_KIND_FLOAT);
    return add_layer(finder, &found, error);
}

/* `read_schemes` lists the schemes that the config's `settings` allow. */
static bool find_all(const Format *format, PartTable *table, const json_t *settings,
                     const char *(*read_schemes)(const json_t *, GArray *), GPtrArray *layers,
                     GError **error)
{
    static const Part spellings[] = {{.tail = "_scale", .naming = PART_APPENDS},
                                     {.tail = "_scale_inv", .naming = PART_APPENDS},
                                     {.tail = "scale", .naming = PART_REPLACES_WEIGHT}};
    if (!settings)
        return true;
    g_autoptr(GArray) schemes = g_array_new(FALSE, FALSE, sizeof(QuantScheme));
    LayerFinder finder = {format, table, layers, schemes};
    const char *problem = read_schemes(settings, schemes);
    if (problem)
        return refuse(&finder, problem, error);

    guint before = layers->len;
    for (guint i = 0; i < table->parts->len; i++)
        for (size_t k = 0; k < G_N_ELEMENTS(spellings); k++)
            if (!find_layer(&finder, table->parts->pdata[i], &spellings[k], error))
                return false;
    if (layers->len > before)
        drop_other_scales(table);
    return true;
}

bool compressed_tensors_find_layers(PartTable *table, const json_t *config, GPtrArray *layers,
                                    GError **error)
{
    const Format *format = &format_compressed_tensors;
    const json_t *fp8 = format_config_section(config, "fp8");
    fp8 = fp8 ? fp8 : format_config_section(config, "mxfp8");
    if (fp8)
        return find_all(format, table, fp8, read_fp8_method, layers, error);
    return find_all(format, table, format_config_section(config, format->name), read_groups, layers,
                    error);
}

static const char *read_modelopt(const json_t *settings, GArray *schemes)
{
    const char *algorithm = member_text(settings, "quant_algo");
    if (algorithm && (strstr(algorithm, "INT") || g_str_equal(algorithm, "W4A8_AWQ")))
        return "integers";
    return read_fp8_method(settings, schemes);
}

static bool find_modelopt_layers(PartTable *table, const json_t *config, GPtrArray *layers,
                                 GError **error)
{
    static const char *const methods[] = {"modelopt", "modelopt_fp4", "modelopt_mixed"};
    const json_t *settings = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(methods) && !settings; i++)
        settings = format_config_section(config, methods[i]);
    return find_all(&format_modelopt, table, settings, read_modelopt, layers, error);
}

const Format format_modelopt = {.name = "modelopt",
                                .needs_config = true,
                                .find_layers = find_modelopt_layers,
                                .unpack = compressed_tensors_unpack,
                                .read_blocks = compressed_tensors_read_blocks};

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

/* GGUF's block has its scales, then each group's codes with i and i + group / 2 in a byte. */
static inline void repack_groups(const uint8_t *restrict pairs, size_t groups, size_t length,
                                 uint8_t *restrict codes)
{
    size_t half = length / 4; /* the bytes that hold half a group */
    for (size_t group = 0; group < groups; group++, pairs += 2 * half, codes += 2 * half) {
        for (size_t i = 0; i < half; i++) {
            codes[2 * i] = (uint8_t)((pairs[i] & 15) | pairs[half + i] << 4);
            codes[2 * i + 1] = (uint8_t)(pairs[i] >> 4 | (pairs[half + i] & 0xF0));
        }
    }
}

bool compressed_tensors_read_blocks(const StoredLayer *layer, uint64_t first, size_t count,
                                    void *blocks, GError **error)
{
    const Type *type = type_counterpart(layer->scheme.type);
    const StoredPart *stored_scales = &layer->parts[COMPRESSED_SCALES];
    size_t group = layer->scheme.group, in_block = type->block_length / group;
    g_autofree uint8_t *pairs = g_malloc(count / 2);
    g_autofree uint8_t *scales = g_malloc(count / group);
    if (!part_read(&layer->parts[COMPRESSED_CODES], first / 2, pairs, count / 2, error) ||
        !part_read(stored_scales, first / group, scales, count / group, error))
        return false;
    bool is_nvfp4 = scheme_is_nvfp4(&layer->scheme);
    uint8_t not_a_number = is_nvfp4 ? 0x7F : 0xFF, *block = blocks;
    for (size_t done = 0; done < count / group; done += in_block, block += type->block_bytes) {
        for (size_t k = 0; k < in_block; k++) {
            if (scales[done + k] >= not_a_number)
                return header_corrupt(stored_scales->input, error,
                                      "tensor %s holds a scale that is negative or NaN",
                                      stored_scales->tensor.name);
            block[k] = scales[done + k];
        }
        /* A constant length lets the compiler use vectors. */
        if (is_nvfp4)
            repack_groups(pairs + done * group / 2, in_block, NVFP4_GROUP, block + in_block);
        else
            repack_groups(pairs + done * group / 2, in_block, MXFP4_GROUP, block + in_block);
    }
    return true;
}

static bool read_scales(const StoredLayer *layer, uint64_t first, size_t count, QuantizedSpan *span,
                        GError **error)
{
    const StoredPart *part = &layer->parts[COMPRESSED_SCALES];
    if (!are_exponents(part->tensor.type))
        return part_read_floats(part, first, count, span->scales, error);
    g_autofree uint8_t *exponents = g_malloc(count);
    if (!part_read(part, first, exponents, count, error))
        return false;
    for (size_t i = 0; i < count; i++)
        span->scales[i] = ldexpf(1, exponents[i] - 127);
    return true;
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
        (!whole && !read_scales(layer, first, count, span, error)))
        return false;
    if (scheme->levels != LEVELS_ZERO_POINT)
        return true;
    if (whole)
        return read_plain_zero_points(layer, 0, 1, &span->shared.offset, error);
    return holds_words(&layer->parts[COMPRESSED_ZERO_POINTS])
               ? read_packed_zero_points(layer, span, error)
               : read_plain_zero_points(layer, first, count, span->offsets, error);
}
