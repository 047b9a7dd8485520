/* ComfyUI's checkpoints: a single file, whose layers describe themselves.
 *
 *   8 bits   a byte for each weight
 *   4 bits   a nibble for each, the even column's in the low half
 *   6 bits   each row is its codes' low nibbles, likewise, and then their top two bits, four to a
 *            byte from the lowest */
#include "formats/comfyui.h"

#include "formats/e2m1_parts.h"
#include "quant/scaled/rotated/rotated.h"

#include <string.h>

static const char *const marker_settings[TYPE_NAMED_COUNT] = {
    [TYPE_INT8] = "\"format\":\"int8_tensorwise\"",
    [TYPE_INT8_CONVROT] =
        "\"format\":\"int8_tensorwise\",\"convrot\":true,\"convrot_groupsize\":256",
    [TYPE_W4A4] = "\"format\":\"convrot_w4a4\",\"convrot_groupsize\":256",
    [TYPE_W4A8] = "\"format\":\"asym_w4a8_int8\",\"group_size\":16,\"convrot_groupsize\":256",
    [TYPE_W6A8] = "\"format\":\"w6a8_int8\",\"group_size\":32,\"convrot_groupsize\":256",
    [TYPE_FP8] = "\"format\":\"float8_e4m3fn\"",
    [TYPE_SCALED_NVFP4] = "\"format\":\"nvfp4\"",
};

static char *marker_of(const Coding *coding)
{
    return g_strconcat("{", marker_settings[type_index(coding->type)],
                       coding->full_precision ? ",\"" COMFY_FULL_PRECISION "\":true}" : "}", NULL);
}

Coding comfyui_coding(const Type *type)
{
    if (type_is_scaled_e2m1(type))
        return e2m1_coding(type, RANGE_MSE);
    TypeId id = type_index(type);
    Coding coding = {.type = type,
                     .levels = id == TYPE_FP8 ? LEVELS_FP8 : LEVELS_SYMMETRIC,
                     .bits = (unsigned)type_bits(type),
                     .grain = GRAIN_CHANNEL,
                     .scale_type = type_get(TYPE_F32),
                     .rotated = id != TYPE_INT8 && id != TYPE_FP8};
    if (id == TYPE_W4A8 || id == TYPE_W6A8) {
        coding.levels = LEVELS_GRID;
        coding.grain = GRAIN_GROUP;
        coding.group = id == TYPE_W4A8 ? 16 : 32;
        coding.scale_type = type_get(TYPE_F8_E4M3);
    }
    return coding;
}

static bool code(const Type *type, const Request *request, const Shape *shape, Coding *coding)
{
    *coding = comfyui_coding(type);
    coding->range = request->range;
    coding->percentile = request->percentile;
    /* ComfyUI pads other shapes, and the file would then not tell the true one. */
    if (coding->levels == LEVELS_E2M1)
        return shape->dims[0] % NVFP4_GROUP == 0 && shape_columns(shape) % NVFP4_GROUP == 0;
    if (coding->levels == LEVELS_FP8) {
        coding->grain = GRAIN_TENSOR;
        return true;
    }
    coding->refit_only = !coding->rotated && coding->range == RANGE_MSE;
    if (!coding->rotated)
        return true;
    if (coding->range != RANGE_MINMAX)
        coding->range = RANGE_MSE;
    return shape_columns(shape) % CODING_ROTATION == 0;
}

static unsigned readers(G_GNUC_UNUSED const Coding *coding, G_GNUC_UNUSED const Shape *shape)
{
    return READER_COMFYUI | READER_QUANTPLAN;
}

static Parts weight_parts(const Coding *coding, const Shape *shape)
{
    uint64_t rows = shape->dims[0], columns = shape_columns(shape);
    g_autofree char *marker = marker_of(coding);
    const Type *f32 = type_get(TYPE_F32);
    const char *codes = coding->levels == LEVELS_FP8    ? "F8_E4M3"
                        : coding->levels == LEVELS_E2M1 ? "U8"
                                                        : "I8";
    Parts parts = {0};
    parts_add(&parts, (Part){"",
                             PART_APPENDS,
                             type_from_safetensors(codes),
                             {2, {rows, columns * coding->bits / 8}}});
    parts_add(&parts, (Part){"comfy_quant",
                             PART_REPLACES_WEIGHT,
                             type_from_safetensors("U8"),
                             {1, {strlen(marker)}}});
    if (coding->levels == LEVELS_E2M1) {
        comfyui_add_nvfp4_scales(&parts, coding, shape);
        return parts;
    }
    if (coding->grain == GRAIN_TENSOR) {
        parts_add(&parts, (Part){"_scale", PART_APPENDS, f32, {0}});
        return parts;
    }
    if (coding->levels != LEVELS_GRID) {
        /* Without its second dimension, an 8-bit layer's scale would multiply the columns. */
        parts_add(&parts, (Part){"_scale", PART_APPENDS, f32,
                                 coding->bits == 8 ? (Shape){2, {rows, 1}} : (Shape){1, {rows}}});
        return parts;
    }
    parts_add(
        &parts,
        (Part){"_s_rel", PART_APPENDS, coding->scale_type, {2, {rows, columns / coding->group}}});
    parts_add(&parts, (Part){"_s_channel", PART_APPENDS, f32, {1, {rows}}});
    if (coding->bits == 4)
        parts_add(&parts, (Part){"_codebook", PART_APPENDS, f32, {1, {ROTATED_CODEBOOK_LENGTH}}});
    return parts;
}

Parts comfyui_parts(const Coding *coding, const Shape *shape)
{
    Parts parts = weight_parts(coding, shape);
    if (coding->has_input_scale)
        parts_add(&parts,
                  (Part){COMFY_INPUT_SCALE_NAME, PART_REPLACES_WEIGHT, type_get(TYPE_F32), {0}});
    return parts;
}

/* The bits in which a byte of codes differs from the stored one, which is in two's complement. */
static uint8_t sign_bits_of(const Coding *coding)
{
    return coding->levels != LEVELS_SYMMETRIC ? 0 : coding->bits == 8 ? 0x80 : 0x88;
}

/* `out` may be `in`. */
static void flip_bits(const uint8_t *in, size_t size, uint8_t bits, uint8_t *out)
{
    uint8_t run[64];
    size_t done = 0;
    for (; done + sizeof run <= size; done += sizeof run) {
        for (size_t i = 0; i < sizeof run; i++)
            run[i] = in[done + i] ^ bits;
        memcpy(out + done, run, sizeof run);
    }
    for (; done < size; done++)
        out[done] = in[done] ^ bits;
}

/* These two go a rotation at a time, since the compiler vectorises loops of a known length. */
static void pack_nibbles(const uint8_t *restrict codes, size_t count, uint8_t sign_bits,
                         uint8_t *restrict bytes)
{
    for (; count > 0; count -= CODING_ROTATION, codes += CODING_ROTATION)
        for (size_t i = 0; i < CODING_ROTATION; i += 2)
            *bytes++ = (uint8_t)((codes[i] & 15) | codes[i + 1] << 4) ^ sign_bits;
}

static void pack_top_bits(const uint8_t *restrict codes, size_t count, uint8_t *restrict bytes)
{
    for (; count > 0; count -= CODING_ROTATION, codes += CODING_ROTATION)
        for (size_t i = 0; i < CODING_ROTATION; i += 4)
            *bytes++ = (uint8_t)(codes[i] >> 4 | codes[i + 1] >> 4 << 2 | (codes[i + 2] & 48) |
                                 (codes[i + 3] & 48) << 2);
}

static bool write_codes(const Coding *coding, const Coded *coded, const PartWriter *writer,
                        GError **error)
{
    size_t size = coded->count * coding->bits / 8, columns = coded->columns;
    g_autofree uint8_t *bytes = g_malloc(size);
    if (coding->bits == 8)
        flip_bits(coded->codes, size, sign_bits_of(coding), bytes);
    for (size_t start = 0; coding->bits < 8 && start < coded->count; start += columns) {
        uint8_t *row = bytes + start * coding->bits / 8;
        pack_nibbles(coded->codes + start, columns, sign_bits_of(coding), row);
        if (coding->bits == 6)
            pack_top_bits(coded->codes + start, columns, row + columns / 2);
    }
    return part_write(writer, COMFY_CODES, coded->first * coding->bits / 8, bytes, size, error);
}

/* The encoder's are all normal E4M3 numbers, so only the exponent's bias differs. */
static bool write_group_scales(const Coding *coding, const Coded *coded, const PartWriter *writer,
                               GError **error)
{
    size_t count = coded->count / coding->group;
    g_autofree uint8_t *bytes = g_malloc(count);
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &coded->scales[i], sizeof bits);
        bytes[i] = (uint8_t)((bits >> 20) - ((127 - 7) << 3));
    }
    return part_write(writer, COMFY_SCALES, coded->first / coding->group, bytes, count, error);
}

static bool write_constants(const Coding *coding, const Shared *shared, const PartWriter *writer,
                            GError **error)
{
    const Type *f32 = type_get(TYPE_F32);
    g_autofree char *marker = marker_of(coding);
    if (!part_write(writer, COMFY_MARKER, 0, marker, strlen(marker), error))
        return false;
    size_t last_part = 1 + (coding_has_two_scales(coding) ? COMFY_TENSOR_SCALE : COMFY_SCALES);
    if (coding->has_input_scale &&
        !part_write_floats(writer, last_part, f32, 0, &shared->input_scale, 1, error))
        return false;
    if (coding->grain == GRAIN_TENSOR)
        return part_write_floats(writer, COMFY_SCALES, f32, 0, &shared->scale, 1, error);
    if (coding_has_two_scales(coding))
        return part_write_floats(writer, COMFY_TENSOR_SCALE, f32, 0, &shared->scale, 1, error);
    return coding->type != type_get(TYPE_W4A8) ||
           part_write_floats(writer, COMFY_CODEBOOK, f32, 0, rotated_codebook,
                             ROTATED_CODEBOOK_LENGTH, error);
}

static bool pack(const Coding *coding, G_GNUC_UNUSED const Shape *shape, const Coded *coded,
                 const PartWriter *writer, GError **error)
{
    if (coded->first == 0 && !write_constants(coding, &coded->shared, writer, error))
        return false;
    if (coding->levels == LEVELS_E2M1)
        return comfyui_pack_nvfp4(coding, coded, writer, error);
    if (coding->grain == GRAIN_TENSOR)
        return write_codes(coding, coded, writer, error);
    bool grid = coding->levels == LEVELS_GRID;
    return write_codes(coding, coded, writer, error) &&
           (!grid || write_group_scales(coding, coded, writer, error)) &&
           part_write_floats(writer, grid ? COMFY_ROW_SCALES : COMFY_SCALES, type_get(TYPE_F32),
                             coded->first / coded->columns,
                             grid ? coded->row_scales : coded->scales,
                             coded->count / coded->columns, error);
}

static void unpack_row(const uint8_t *bytes, size_t columns, unsigned bits, uint8_t *codes)
{
    for (size_t i = 0; i < columns / 2; i++) {
        codes[2 * i] = bytes[i] & 15;
        codes[2 * i + 1] = bytes[i] >> 4;
    }
    for (size_t i = 0; bits == 6 && i < columns; i++)
        codes[i] |= (uint8_t)((bytes[columns / 2 + i / 4] >> (2 * (i % 4)) & 3) << 4);
}

static bool read_codes(const StoredLayer *layer, Coded *coded, GError **error)
{
    unsigned bits = layer->coding.bits;
    size_t size = coded->count * bits / 8;
    g_autofree uint8_t *bytes = g_malloc(size);
    if (!part_read(&layer->parts[COMFY_CODES], coded->first * bits / 8, bytes, size, error))
        return false;
    flip_bits(bytes, size, sign_bits_of(&layer->coding), bits == 8 ? coded->codes : bytes);
    for (size_t start = 0; bits < 8 && start < coded->count; start += coded->columns)
        unpack_row(bytes + start * bits / 8, coded->columns, bits, coded->codes + start);
    return true;
}

static bool unpack(const StoredLayer *layer, Coded *coded, GError **error)
{
    const Coding *coding = &layer->coding;
    coded->shared = layer->shared;
    coded->codebook = layer->table;
    if (coding->levels == LEVELS_E2M1)
        return comfyui_unpack_nvfp4(layer, coded, error);
    if (!read_codes(layer, coded, error))
        return false;
    if (coding->grain == GRAIN_TENSOR)
        return true;
    StoredPart scales = layer->parts[COMFY_SCALES];
    if (scales.tensor.type->kind == TYPE_KIND_OTHER)
        scales.tensor.type = coding->scale_type;
    return part_read_floats(&scales, coding_scales(coding, coded->columns, coded->first),
                            coding_scales(coding, coded->columns, coded->count), coded->scales,
                            error) &&
           (coding->levels != LEVELS_GRID ||
            part_read_floats(&layer->parts[COMFY_ROW_SCALES], coded->first / coded->columns,
                             coded->count / coded->columns, coded->row_scales, error));
}

const Format format_comfyui = {
    .name = "comfyui",
    .types = TYPE_BIT(TYPE_INT8) | TYPE_BIT(TYPE_INT8_CONVROT) | TYPE_BIT(TYPE_W4A4) |
             TYPE_BIT(TYPE_W4A8) | TYPE_BIT(TYPE_W6A8) | TYPE_BIT(TYPE_SCALED_NVFP4) |
             TYPE_BIT(TYPE_FP8),
    .decoded_types = TYPE_BIT(TYPE_FP8),
    .default_type = TYPE_INT8,
    .single_file = true,
    .suffix = ".safetensors",
    .code = code,
    .readers = readers,
    .parts = comfyui_parts,
    .pack = pack,
    .recognise = comfyui_recognise,
    .unpack = unpack,
};
