/* compressed-tensors, for transformers and vLLM: its schemes, and how they are written.
 *
 *   weight_packed      I32 [N, words]   each row a stream of bits; with weight_shape, I64 [2]
 *   weight             I8 or F8 [N, K]  in their place, for W8A8 and FP8
 *   weight_scale       [1], [N, 1], [N, groups] or [tiles, tiles]
 *   weight_zero_point  I32 [words, groups], a stream down each column; I8 [1] for a whole tensor
 *   input_scale        [1], for static activations
 *
 * MXFP4 and NVFP4 differ:
 *
 *   weight_packed        U8 [N, K / 2]   the even column's code in the low half
 *   weight_scale         U8 or F8 [N, groups]
 *   weight_global_scale  F32 [1]         NVFP4's, which divides the others
 *   input_global_scale   F32 [1]         likewise, for the scales that engines give its inputs */
#include "formats/compressed_tensors.h"

#include "formats/parts.h"
#include "quant/scaled/bit_stream.h"

/* NVFP4's inputs need a calibrated scale above those of their groups, and MXFP4's have none. */
static bool choose_e2m1_scheme(const Type *type, const SchemeRequest *request, const Shape *shape,
                               QuantScheme *scheme)
{
    *scheme = e2m1_scheme(type, request->range);
    scheme->percentile = request->percentile;
    bool rounded =
        request->activations != ACTIVATIONS_UNSTATED || request->scheme == SCHEME_DYNAMIC;
    if (scheme_is_nvfp4(scheme))
        scheme->static_activations = request->activations == ACTIVATIONS_STATIC;
    else
        scheme->dynamic_activations = rounded;
    return shape_columns(shape) % scheme->group == 0;
}

Parts compressed_tensors_e2m1_parts(const QuantScheme *scheme, const Shape *shape)
{
    const Type *f32 = type_get(TYPE_F32);
    bool is_nvfp4 = scheme_is_nvfp4(scheme);
    Parts parts = {.row_multiple = 1};
    parts_add(&parts, e2m1_codes_part("_packed", shape));
    parts_add(&parts, (Part){"_scale", PART_APPENDS,
                             is_nvfp4 ? scheme->scale_type : type_from_safetensors("U8"),
                             compressed_tensors_scales_shape(scheme, shape)});
    if (is_nvfp4)
        parts_add(&parts, (Part){"_global_scale", PART_APPENDS, f32, {1, {1}}});
    if (scheme->static_activations)
        parts_add(&parts, (Part){"input_global_scale", PART_REPLACES_WEIGHT, f32, {1, {1}}});
    return parts;
}

/* Calibration finds the inputs' scale as for E4M3 alone, and E2M1 reaches 6 times as far. */
static bool write_global_scales(const QuantScheme *scheme, const SharedScales *shared,
                                const PartWriter *writer, GError **error)
{
    const Type *f32 = type_get(TYPE_F32);
    return part_write_floats(writer, COMPRESSED_GLOBAL_SCALE, f32, 0, &(float){1 / shared->scale},
                             1, error) &&
           (!scheme->static_activations ||
            part_write_floats(writer, COMPRESSED_INPUT_SCALE, f32, 0,
                              &(float){6 / shared->input_scale}, 1, error));
}

static bool pack_e2m1(const QuantScheme *scheme, const QuantizedSpan *span,
                      const PartWriter *writer, GError **error)
{
    size_t groups = span->count / scheme->group;
    g_autofree uint8_t *scales = g_malloc(groups);
    microscaled_kernels()->pack_scales(scheme, span, scales);
    return e2m1_write_codes(writer, COMPRESSED_CODES, LOW_NIBBLE_FIRST, span, error) &&
           part_write(writer, COMPRESSED_SCALES, span->first / scheme->group, scales, groups,
                      error) &&
           (span->first > 0 || !scheme_is_nvfp4(scheme) ||
            write_global_scales(scheme, &span->shared, writer, error));
}

static const uint32_t kernel_groups[] = {32, 64, 128, 0};

static void fall_back_to_rows(QuantScheme *scheme)
{
    scheme->granularity = PER_CHANNEL;
    scheme->group = 0;
}

static void choose_activations(const SchemeRequest *request, QuantScheme *scheme)
{
    /* vLLM multiplies in FP8 only if the activations are FP8 too. */
    bool rounded = request->activations != ACTIVATIONS_UNSTATED ||
                   request->scheme == SCHEME_DYNAMIC ||
                   (scheme->levels == LEVELS_FP8 && request->scheme == SCHEME_UNSTATED);
    scheme->static_activations = request->activations == ACTIVATIONS_STATIC;
    scheme->dynamic_activations = rounded && !scheme->static_activations;
    /* No kernel multiplies integers by weights that have zero points. */
    if (rounded && scheme->levels == LEVELS_ZERO_POINT)
        scheme->levels = LEVELS_SYMMETRIC;
}

static bool choose_scheme(const Type *type, const SchemeRequest *request, const Shape *shape,
                          QuantScheme *scheme)
{
    if (type_is_scaled_e2m1(type))
        return choose_e2m1_scheme(type, request, shape, scheme);
    uint64_t columns = shape_columns(shape);
    if (request->one_group && columns % request->common_columns == 0)
        columns = request->common_columns;
    *scheme = format_default_scheme(type, request, &(Shape){2, {shape->dims[0], columns}});
    scheme->scale_type = request->float_type;
    scheme->double_quant = false;
    choose_activations(request, scheme);
    if (scheme->granularity == PER_GROUP && columns % scheme->group != 0) {
        scheme->group = format_nearest_group(scheme->group, columns, kernel_groups);
        if (scheme->group == 0)
            fall_back_to_rows(scheme);
    }
    if (scheme->granularity == PER_TILE && columns % scheme->group != 0)
        fall_back_to_rows(scheme);
    return true;
}

/* The kernels that come with vLLM and run on most GPUs: Marlin's and CUTLASS's, and
 * Humming's for 2, 3 and 6 bits. */
static bool vllm_has_kernel(const QuantScheme *scheme)
{
    if (scheme->levels == LEVELS_E2M1)
        return true;
    if (!compressed_tensors_is_packed(scheme))
        return scheme->granularity != PER_GROUP &&
               !(scheme->granularity == PER_TILE && scheme->static_activations);
    bool common_group =
        scheme->granularity == PER_GROUP &&
        format_nearest_group(scheme->group, scheme->group, kernel_groups) == scheme->group;
    return (common_group || scheme->granularity == PER_CHANNEL) &&
           !compressed_tensors_rounds_inputs(scheme) &&
           (scheme->bits == 4 || scheme->levels == LEVELS_SYMMETRIC);
}

static unsigned engines(const QuantScheme *scheme, const Shape *shape)
{
    enum { ALIGNMENT = 16 };
    bool aligned = shape->dims[0] % ALIGNMENT == 0 && shape->dims[1] % ALIGNMENT == 0 &&
                   shape->dims[1] * scheme->bits % COMPRESSED_WORD_BITS == 0;
    return ENGINE_TRANSFORMERS | ENGINE_QUANTPLAN |
           (aligned && vllm_has_kernel(scheme) ? ENGINE_VLLM : 0);
}

Shape compressed_tensors_scales_shape(const QuantScheme *scheme, const Shape *shape)
{
    if (scheme->granularity == PER_TENSOR)
        return (Shape){1, {1}};
    uint64_t across = scheme_scale_count(scheme, shape->dims[1], shape->dims[1]);
    return (Shape){
        2, {scheme_scale_count(scheme, shape->dims[1], shape_elements(shape)) / across, across}};
}

Part compressed_tensors_codes(const QuantScheme *scheme, const Shape *shape, bool packed)
{
    if (!packed)
        return (Part){"", PART_APPENDS,
                      type_from_safetensors(scheme->levels == LEVELS_FP8 ? "F8_E4M3" : "I8"),
                      *shape};
    Shape words = {2, {shape->dims[0], compressed_tensors_words(shape->dims[1], scheme->bits)}};
    return (Part){"_packed", PART_APPENDS, type_from_safetensors("I32"), words};
}

Part compressed_tensors_zero_points(const QuantScheme *scheme, const Shape *shape, bool packed)
{
    Part part = {"_zero_point", PART_APPENDS, type_from_safetensors("I8"),
                 compressed_tensors_scales_shape(scheme, shape)};
    if (packed && scheme->granularity != PER_TENSOR) {
        part.type = type_from_safetensors("I32");
        part.shape.dims[0] = compressed_tensors_words(shape->dims[0], scheme->bits);
    }
    return part;
}

static Parts parts(const QuantScheme *scheme, const Shape *shape)
{
    if (scheme->levels == LEVELS_E2M1)
        return compressed_tensors_e2m1_parts(scheme, shape);
    bool packed = compressed_tensors_is_packed(scheme);
    Parts parts = {.row_multiple = 1};
    parts_add(&parts, compressed_tensors_codes(scheme, shape, packed));
    parts_add(&parts, (Part){"_scale", PART_APPENDS, scheme->scale_type,
                             compressed_tensors_scales_shape(scheme, shape)});
    if (packed)
        parts_add(&parts, (Part){"_shape", PART_APPENDS, type_from_safetensors("I64"), {1, {2}}});
    if (scheme->levels == LEVELS_ZERO_POINT) {
        parts_add(&parts, compressed_tensors_zero_points(scheme, shape, packed));
        parts.row_multiple = COMPRESSED_WORD_BITS;
    }
    if (scheme->static_activations)
        parts_add(&parts,
                  (Part){"input_scale", PART_REPLACES_WEIGHT, scheme->scale_type, {1, {1}}});
    return parts;
}

static bool write_codes(const QuantScheme *scheme, const QuantizedSpan *span,
                        const PartWriter *writer, GError **error)
{
    if (scheme->levels == LEVELS_FP8)
        return part_write(writer, COMPRESSED_CODES, span->first, span->codes, span->count, error);
    if (!compressed_tensors_is_packed(scheme))
        return part_write_signed(writer, COMPRESSED_CODES, span, error);

    size_t columns = span->columns, rows = span->count / columns;
    size_t row_bytes = compressed_tensors_words(columns, scheme->bits) * sizeof(uint32_t);
    g_autofree uint8_t *bytes = g_malloc0(rows * row_bytes);
    for (size_t row = 0; row < rows; row++)
        bit_stream_pack(span->codes + row * columns, columns, scheme->bits,
                        bytes + row * row_bytes);
    return part_write(writer, COMPRESSED_CODES, span->first / columns * row_bytes, bytes,
                      rows * row_bytes, error);
}

static bool write_zero_points(const QuantScheme *scheme, const QuantizedSpan *span,
                              const PartWriter *writer, GError **error)
{
    size_t rows = span->count / span->columns;
    size_t across = scheme_scale_count(scheme, span->columns, span->columns);
    size_t count = compressed_tensors_words(rows, scheme->bits) * across;
    g_autofree uint32_t *words = g_new0(uint32_t, count);
    for (size_t row = 0; row < rows; row++) {
        uint32_t *word = words + row * scheme->bits / COMPRESSED_WORD_BITS * across;
        unsigned shift = row * scheme->bits % COMPRESSED_WORD_BITS;
        for (size_t i = 0; i < across; i++) {
            uint32_t zero_point = (uint32_t)span->offsets[row * across + i];
            word[i] |= zero_point << shift;
            if (shift + scheme->bits > COMPRESSED_WORD_BITS)
                word[across + i] |= zero_point >> (COMPRESSED_WORD_BITS - shift);
        }
    }
    uint64_t before = compressed_tensors_words(span->first / span->columns, scheme->bits) * across;
    return part_write(writer, COMPRESSED_ZERO_POINTS, before * sizeof *words, words,
                      count * sizeof *words, error);
}

static bool write_shared(const QuantScheme *scheme, const Shape *shape, const SharedScales *shared,
                         const PartWriter *writer, GError **error)
{
    if (compressed_tensors_is_packed(scheme) &&
        !part_write(writer, COMPRESSED_SHAPE, 0, shape->dims, 2 * sizeof *shape->dims, error))
        return false;
    if (scheme->static_activations &&
        !part_write_floats(writer, parts(scheme, shape).count - 1, scheme->scale_type, 0,
                           &shared->input_scale, 1, error))
        return false;
    if (scheme->granularity != PER_TENSOR)
        return true;
    if (scheme->levels == LEVELS_ZERO_POINT) {
        int8_t zero_point = (int8_t)((int)shared->offset - (1 << (scheme->bits - 1)));
        if (!part_write(writer, COMPRESSED_ZERO_POINTS, 0, &zero_point, 1, error))
            return false;
    }
    return part_write_floats(writer, COMPRESSED_SCALES, scheme->scale_type, 0, &shared->scale, 1,
                             error);
}

static bool pack(const QuantScheme *scheme, const Shape *shape, const QuantizedSpan *span,
                 const PartWriter *writer, GError **error)
{
    if (scheme->levels == LEVELS_E2M1)
        return pack_e2m1(scheme, span, writer, error);
    if (!write_codes(scheme, span, writer, error) ||
        (span->first == 0 && !write_shared(scheme, shape, &span->shared, writer, error)))
        return false;
    if (scheme->granularity == PER_TENSOR)
        return true;
    return part_write_floats(writer, COMPRESSED_SCALES, scheme->scale_type,
                             scheme_scale_count(scheme, span->columns, span->first), span->scales,
                             scheme_scale_count(scheme, span->columns, span->count), error) &&
           (scheme->levels != LEVELS_ZERO_POINT || write_zero_points(scheme, span, writer, error));
}

static const char *narrower_types(const Type *base)
{
    return base == type_get(TYPE_INT2) ? NULL : "--type int2 goes lower";
}

const Format format_compressed_tensors = {
    .name = "compressed-tensors",
    .container = &container_safetensors,
    .types = TYPE_BIT(TYPE_INT2) | TYPE_BIT(TYPE_INT3) | TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT6) |
             TYPE_BIT(TYPE_INT8) | TYPE_BIT(TYPE_FP8) | TYPE_BIT(TYPE_SCALED_MXFP4) |
             TYPE_BIT(TYPE_SCALED_NVFP4),
    .default_type = TYPE_INT4,
    .needs_config = true,
    .fuses = true,
    .takes_awq = true,
    .generic_types = true,
    .layer_kinds = LINEAR_LAYERS,
    .takes_activations = true,
    .loaded_by = ENGINE_TRANSFORMERS | ENGINE_VLLM,
    .channel_experts = true,
    .narrower_types = narrower_types,
    .choose_scheme = choose_scheme,
    .engines = engines,
    .parts = parts,
    .pack = pack,
    .describe = compressed_tensors_describe,
    .clash = compressed_tensors_clash,
    .find_layers = compressed_tensors_find_layers,
    .unpack = compressed_tensors_unpack,
    .read_blocks = compressed_tensors_read_blocks,
};
