/* compressed-tensors, for transformers and vLLM: its codings, and how they are written.
 *
 *   weight_packed      I32 [N, words]   each row a stream of bits; with weight_shape, I64 [2]
 *   weight             I8 or F8 [N, K]  in their place, for W8A8 and FP8
 *   weight_scale       [1], [N, 1], [N, groups] or [tiles, tiles]
 *   weight_zero_point  I32 [words, groups], a stream down each column; I8 [1] for a whole tensor
 *   input_scale        [1], for static activations */
#include "formats/compressed_tensors.h"

#include "formats/e2m1_parts.h"
#include "quant/scaled/bit_stream.h"

static const uint32_t kernel_groups[] = {32, 64, 128, 0};

static void fall_back_to_rows(Coding *coding)
{
    coding->grain = GRAIN_CHANNEL;
    coding->group = 0;
}

static void code_activations(const Request *request, Coding *coding)
{
    /* vLLM multiplies in FP8 only if the activations are FP8 too. */
    bool rounded = request->activations != ACTIVATIONS_UNSTATED ||
                   request->scheme == SCHEME_DYNAMIC ||
                   (coding->levels == LEVELS_FP8 && request->scheme == SCHEME_UNSTATED);
    coding->static_activations = request->activations == ACTIVATIONS_STATIC;
    coding->dynamic_activations = rounded && !coding->static_activations;
    /* No kernel multiplies integers by weights that have zero points. */
    if (rounded && coding->levels == LEVELS_ZERO_POINT)
        coding->levels = LEVELS_SYMMETRIC;
}

static bool code(const Type *type, const Request *request, const Shape *shape, Coding *coding)
{
    if (type_is_scaled_e2m1(type))
        return compressed_tensors_code_e2m1(type, request, shape, coding);
    uint64_t columns = shape_columns(shape);
    if (request->one_group && columns % request->common_columns == 0)
        columns = request->common_columns;
    *coding = format_usual_coding(type, request, &(Shape){2, {shape->dims[0], columns}});
    coding->scale_type = request->float_type;
    coding->double_quant = false;
    code_activations(request, coding);
    if (coding->grain == GRAIN_GROUP && columns % coding->group != 0) {
        coding->group = format_nearest_group(coding->group, columns, kernel_groups);
        if (coding->group == 0)
            fall_back_to_rows(coding);
    }
    if (coding->grain == GRAIN_TILE && columns % coding->group != 0)
        fall_back_to_rows(coding);
    return true;
}

/* The kernels that come with vLLM and run on most GPUs: Marlin's and CUTLASS's, and
 * Humming's for 2, 3 and 6 bits. */
static bool vllm_has_kernel(const Coding *coding)
{
    if (coding->levels == LEVELS_E2M1)
        return true;
    if (!compressed_tensors_is_packed(coding))
        return coding->grain != GRAIN_GROUP &&
               !(coding->grain == GRAIN_TILE && coding->static_activations);
    bool usual_group =
        coding->grain == GRAIN_GROUP &&
        format_nearest_group(coding->group, coding->group, kernel_groups) == coding->group;
    return (usual_group || coding->grain == GRAIN_CHANNEL) &&
           !compressed_tensors_rounds_inputs(coding) &&
           (coding->bits == 4 || coding->levels == LEVELS_SYMMETRIC);
}

static unsigned readers(const Coding *coding, const Shape *shape)
{
    enum { ALIGNMENT = 16 };
    bool aligned = shape->dims[0] % ALIGNMENT == 0 && shape->dims[1] % ALIGNMENT == 0 &&
                   shape->dims[1] * coding->bits % COMPRESSED_WORD_BITS == 0;
    return READER_TRANSFORMERS | READER_QUANTPLAN |
           (aligned && vllm_has_kernel(coding) ? READER_VLLM : 0);
}

Shape compressed_tensors_scales_shape(const Coding *coding, const Shape *shape)
{
    if (coding->grain == GRAIN_TENSOR)
        return (Shape){1, {1}};
    uint64_t across = coding_scales(coding, shape->dims[1], shape->dims[1]);
    return (Shape){2,
                   {coding_scales(coding, shape->dims[1], shape_elements(shape)) / across, across}};
}

Part compressed_tensors_codes(const Coding *coding, const Shape *shape, bool packed)
{
    if (!packed)
        return (Part){"", PART_APPENDS,
                      type_from_safetensors(coding->levels == LEVELS_FP8 ? "F8_E4M3" : "I8"),
                      *shape};
    Shape words = {2, {shape->dims[0], compressed_tensors_words(shape->dims[1], coding->bits)}};
    return (Part){"_packed", PART_APPENDS, type_from_safetensors("I32"), words};
}

Part compressed_tensors_zero_points(const Coding *coding, const Shape *shape, bool packed)
{
    Part part = {"_zero_point", PART_APPENDS, type_from_safetensors("I8"),
                 compressed_tensors_scales_shape(coding, shape)};
    if (packed && coding->grain != GRAIN_TENSOR) {
        part.type = type_from_safetensors("I32");
        part.shape.dims[0] = compressed_tensors_words(shape->dims[0], coding->bits);
    }
    return part;
}

static Parts parts(const Coding *coding, const Shape *shape)
{
    if (coding->levels == LEVELS_E2M1)
        return compressed_tensors_e2m1_parts(coding, shape);
    bool packed = compressed_tensors_is_packed(coding);
    Parts parts = {.row_multiple = 1};
    parts_add(&parts, compressed_tensors_codes(coding, shape, packed));
    parts_add(&parts, (Part){"_scale", PART_APPENDS, coding->scale_type,
                             compressed_tensors_scales_shape(coding, shape)});
    if (packed)
        parts_add(&parts, (Part){"_shape", PART_APPENDS, type_from_safetensors("I64"), {1, {2}}});
    if (coding->levels == LEVELS_ZERO_POINT) {
        parts_add(&parts, compressed_tensors_zero_points(coding, shape, packed));
        parts.row_multiple = COMPRESSED_WORD_BITS;
    }
    if (coding->static_activations)
        parts_add(&parts,
                  (Part){"input_scale", PART_REPLACES_WEIGHT, coding->scale_type, {1, {1}}});
    return parts;
}

static bool write_codes(const Coding *coding, const Coded *coded, const PartWriter *writer,
                        GError **error)
{
    if (coding->levels == LEVELS_FP8)
        return part_write(writer, COMPRESSED_CODES, coded->first, coded->codes, coded->count,
                          error);
    if (!compressed_tensors_is_packed(coding))
        return part_write_signed(writer, COMPRESSED_CODES, coded, error);

    size_t columns = coded->columns, rows = coded->count / columns;
    size_t row_bytes = compressed_tensors_words(columns, coding->bits) * sizeof(uint32_t);
    g_autofree uint8_t *bytes = g_malloc0(rows * row_bytes);
    for (size_t row = 0; row < rows; row++)
        bit_stream_pack(coded->codes + row * columns, columns, coding->bits,
                        bytes + row * row_bytes);
    return part_write(writer, COMPRESSED_CODES, coded->first / columns * row_bytes, bytes,
                      rows * row_bytes, error);
}

static bool write_zero_points(const Coding *coding, const Coded *coded, const PartWriter *writer,
                              GError **error)
{
    size_t rows = coded->count / coded->columns;
    size_t across = coding_scales(coding, coded->columns, coded->columns);
    size_t count = compressed_tensors_words(rows, coding->bits) * across;
    g_autofree uint32_t *words = g_new0(uint32_t, count);
    for (size_t row = 0; row < rows; row++) {
        uint32_t *word = words + row * coding->bits / COMPRESSED_WORD_BITS * across;
        unsigned shift = row * coding->bits % COMPRESSED_WORD_BITS;
        for (size_t i = 0; i < across; i++) {
            uint32_t zero_point = (uint32_t)coded->offsets[row * across + i];
            word[i] |= zero_point << shift;
            if (shift + coding->bits > COMPRESSED_WORD_BITS)
                word[across + i] |= zero_point >> (COMPRESSED_WORD_BITS - shift);
        }
    }
    uint64_t before =
        compressed_tensors_words(coded->first / coded->columns, coding->bits) * across;
    return part_write(writer, COMPRESSED_ZERO_POINTS, before * sizeof *words, words,
                      count * sizeof *words, error);
}

static bool write_shared(const Coding *coding, const Shape *shape, const Shared *shared,
                         const PartWriter *writer, GError **error)
{
    if (compressed_tensors_is_packed(coding) &&
        !part_write(writer, COMPRESSED_SHAPE, 0, shape->dims, 2 * sizeof *shape->dims, error))
        return false;
    if (coding->static_activations &&
        !part_write_floats(writer, parts(coding, shape).count - 1, coding->scale_type, 0,
                           &shared->input_scale, 1, error))
        return false;
    if (coding->grain != GRAIN_TENSOR)
        return true;
    if (coding->levels == LEVELS_ZERO_POINT) {
        int8_t zero_point = (int8_t)((int)shared->offset - (1 << (coding->bits - 1)));
        if (!part_write(writer, COMPRESSED_ZERO_POINTS, 0, &zero_point, 1, error))
            return false;
    }
    return part_write_floats(writer, COMPRESSED_SCALES, coding->scale_type, 0, &shared->scale, 1,
                             error);
}

static bool pack(const Coding *coding, const Shape *shape, const Coded *coded,
                 const PartWriter *writer, GError **error)
{
    if (coding->levels == LEVELS_E2M1)
        return compressed_tensors_pack_e2m1(coding, coded, writer, error);
    if (!write_codes(coding, coded, writer, error) ||
        (coded->first == 0 && !write_shared(coding, shape, &coded->shared, writer, error)))
        return false;
    if (coding->grain == GRAIN_TENSOR)
        return true;
    return part_write_floats(writer, COMPRESSED_SCALES, coding->scale_type,
                             coding_scales(coding, coded->columns, coded->first), coded->scales,
                             coding_scales(coding, coded->columns, coded->count), error) &&
           (coding->levels != LEVELS_ZERO_POINT || write_zero_points(coding, coded, writer, error));
}

const Format format_compressed_tensors = {
    .name = "compressed-tensors",
    .types = TYPE_BIT(TYPE_INT2) | TYPE_BIT(TYPE_INT3) | TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT6) |
             TYPE_BIT(TYPE_INT8) | TYPE_BIT(TYPE_FP8) | TYPE_BIT(TYPE_SCALED_MXFP4) |
             TYPE_BIT(TYPE_SCALED_NVFP4),
    .default_type = TYPE_INT4,
    .needs_config = true,
    .fuses = true,
    .takes_awq = true,
    .code = code,
    .readers = readers,
    .parts = parts,
    .pack = pack,
    .describe = compressed_tensors_describe,
    .clash = compressed_tensors_clash,
    .recognise = compressed_tensors_recognise,
    .unpack = compressed_tensors_unpack,
};
