/* ComfyUI's checkpoints: a single file, whose layers describe themselves.
 *
 *   8 bits   a byte for each weight
 *   4 bits   a nibble for each, the even column's in the low half
 *   6 bits   each row is its codes' low nibbles, likewise, and then their top two bits, four to a
 *            byte from the lowest
 *
 * NVFP4 differs:
 *
 *   weight          U8 [N, K / 2]   the even column's code in the high half
 *   weight_scale    F8 [N, groups]  in tiles of 128 rows by 4 groups, padded to whole ones
 *   weight_scale_2  F32 []          the tensor's, which multiplies the others */
#include "formats/comfyui.h"

#include "base/integers.h"
#include "formats/parts.h"
#include "quant/scaled/rotated/rotated.h"

#include <string.h>

enum { TILE_ROWS = 128, TILE_GROUPS = 4, TILE_FOLD = 32 };

static void add_nvfp4_scales(Parts *parts, const QuantScheme *scheme, const Shape *shape)
{
    Shape tiled = {
        2,
        {round_up(shape->dims[0], TILE_ROWS), round_up(shape->dims[1] / NVFP4_GROUP, TILE_GROUPS)}};
    parts_add(parts, (Part){"_scale", PART_APPENDS, scheme->scale_type, tiled});
    parts_add(parts, (Part){"_scale_2", PART_APPENDS, type_get(TYPE_F32), {0}});
    parts->row_multiple = TILE_ROWS;
}

/* A span's scales, in rows and in tiles. It starts at a row of tiles. */
typedef struct {
    size_t rows, groups, padded_groups;
    uint64_t offset; /* of its tiles in the part */
    size_t size;
    uint8_t *plain, *tiled;
} TiledScales;

static TiledScales tiled_scales_of(const QuantizedSpan *span)
{
    TiledScales scales = {.rows = span->count / span->columns,
                          .groups = span->columns / NVFP4_GROUP};
    scales.padded_groups = round_up(scales.groups, TILE_GROUPS);
    scales.offset = span->first / span->columns * scales.padded_groups;
    scales.size = round_up(scales.rows, TILE_ROWS) * scales.padded_groups;
    scales.tiled = g_malloc0(scales.size + scales.rows * scales.groups);
    scales.plain = scales.tiled + scales.size;
    return scales;
}

static void scales_clear(TiledScales *scales)
{
    g_free(scales->tiled);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TiledScales, scales_clear)

/* Within a tile, rows that are 32 apart follow each other. */
static void move_scales(const TiledScales *scales, bool to_tiles)
{
    for (size_t row = 0; row < scales->rows; row++) {
        size_t within = row % TILE_ROWS;
        size_t place = within % TILE_FOLD * (TILE_ROWS / TILE_FOLD) + within / TILE_FOLD;
        uint8_t *start =
            scales->tiled + (row - within) * scales->padded_groups + place * TILE_GROUPS;
        for (size_t group = 0; group < scales->groups; group += TILE_GROUPS) {
            uint8_t *tiled = start + group * TILE_ROWS;
            uint8_t *plain = scales->plain + row * scales->groups + group;
            memcpy(to_tiles ? tiled : plain, to_tiles ? plain : tiled,
                   MIN(scales->groups - group, TILE_GROUPS));
        }
    }
}

static bool pack_nvfp4(const QuantScheme *scheme, const QuantizedSpan *span,
                       const PartWriter *writer, GError **error)
{
    g_auto(TiledScales) scales = tiled_scales_of(span);
    microscaled_kernels()->pack_scales(scheme, span, scales.plain);
    move_scales(&scales, true);
    return e2m1_write_codes(writer, COMFY_CODES, HIGH_NIBBLE_FIRST, span, error) &&
           part_write(writer, COMFY_SCALES, scales.offset, scales.tiled, scales.size, error);
}

static bool unpack_nvfp4(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    g_auto(TiledScales) scales = tiled_scales_of(span);
    if (!part_read(&layer->parts[COMFY_SCALES], scales.offset, scales.tiled, scales.size, error))
        return false;
    move_scales(&scales, false);
    microscaled_kernels()->unpack_scales(&layer->scheme, scales.plain, span);
    return e2m1_read_codes(&layer->parts[COMFY_CODES], HIGH_NIBBLE_FIRST, span, error);
}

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

static char *marker_of(const QuantScheme *scheme)
{
    return g_strconcat("{", marker_settings[type_index(scheme->type)],
                       scheme->full_precision ? ",\"" COMFY_FULL_PRECISION "\":true}" : "}", NULL);
}

QuantScheme comfyui_scheme(const Type *type)
{
    if (type_is_scaled_e2m1(type))
        return e2m1_scheme(type, RANGE_MSE);
    TypeId id = type_index(type);
    QuantScheme scheme = {.type = type,
                          .levels = id == TYPE_FP8 ? LEVELS_FP8 : LEVELS_SYMMETRIC,
                          .bits = (unsigned)type_bits(type),
                          .granularity = PER_CHANNEL,
                          .scale_type = type_get(TYPE_F32),
                          .rotated = id != TYPE_INT8 && id != TYPE_FP8};
    if (id == TYPE_W4A8 || id == TYPE_W6A8) {
        scheme.levels = LEVELS_TWO_LEVEL;
        scheme.granularity = PER_GROUP;
        scheme.group = id == TYPE_W4A8 ? 16 : 32;
        scheme.scale_type = type_get(TYPE_F8_E4M3);
    }
    return scheme;
}

static bool choose_scheme(const Type *type, const SchemeRequest *request, const Shape *shape,
                          QuantScheme *scheme)
{
    *scheme = comfyui_scheme(type);
    scheme->range = request->range;
    scheme->percentile = request->percentile;
    /* ComfyUI pads other shapes, and the file would then not tell the true one. */
    if (scheme->levels == LEVELS_E2M1)
        return shape->dims[0] % NVFP4_GROUP == 0 && shape_columns(shape) % NVFP4_GROUP == 0;
    if (scheme->levels == LEVELS_FP8) {
        scheme->granularity = PER_TENSOR;
        return true;
    }
    scheme->refit_only = !scheme->rotated && scheme->range == RANGE_MSE;
    if (!scheme->rotated)
        return true;
    if (scheme->range != RANGE_MINMAX)
        scheme->range = RANGE_MSE;
    return shape_columns(shape) % HADAMARD_SIZE == 0;
}

static unsigned engines(G_GNUC_UNUSED const QuantScheme *scheme, G_GNUC_UNUSED const Shape *shape)
{
    return ENGINE_COMFYUI | ENGINE_QUANTPLAN;
}

static Parts weight_parts(const QuantScheme *scheme, const Shape *shape)
{
    uint64_t rows = shape->dims[0], columns = shape_columns(shape);
    g_autofree char *marker = marker_of(scheme);
    const Type *f32 = type_get(TYPE_F32);
    const char *codes = scheme->levels == LEVELS_E2M1 ? "U8" : "I8";
    if (scheme->levels == LEVELS_FP8)
        codes = "F8_E4M3";
    Parts parts = {0};
    parts_add(&parts, (Part){"",
                             PART_APPENDS,
                             type_from_safetensors(codes),
                             {2, {rows, columns * scheme->bits / 8}}});
    parts_add(&parts, (Part){"comfy_quant",
                             PART_REPLACES_WEIGHT,
                             type_from_safetensors("U8"),
                             {1, {strlen(marker)}}});
    if (scheme->levels == LEVELS_E2M1) {
        add_nvfp4_scales(&parts, scheme, shape);
        return parts;
    }
    if (scheme->granularity == PER_TENSOR) {
        parts_add(&parts, (Part){"_scale", PART_APPENDS, f32, {0}});
        return parts;
    }
    if (scheme->levels != LEVELS_TWO_LEVEL) {
        /* Without its second dimension, an 8-bit layer's scale would multiply the columns. */
        parts_add(&parts, (Part){"_scale", PART_APPENDS, f32,
                                 scheme->bits == 8 ? (Shape){2, {rows, 1}} : (Shape){1, {rows}}});
        return parts;
    }
    parts_add(
        &parts,
        (Part){"_s_rel", PART_APPENDS, scheme->scale_type, {2, {rows, columns / scheme->group}}});
    parts_add(&parts, (Part){"_s_channel", PART_APPENDS, f32, {1, {rows}}});
    if (scheme->bits == 4)
        parts_add(&parts, (Part){"_codebook", PART_APPENDS, f32, {1, {ROTATED_CODEBOOK_LENGTH}}});
    return parts;
}

Parts comfyui_parts(const QuantScheme *scheme, const Shape *shape)
{
    Parts parts = weight_parts(scheme, shape);
    if (scheme->has_input_scale)
        parts_add(&parts,
                  (Part){COMFY_INPUT_SCALE_NAME, PART_REPLACES_WEIGHT, type_get(TYPE_F32), {0}});
    return parts;
}

/* The bits in which a byte of codes differs from the stored one, which is in two's complement. */
static uint8_t sign_bits_of(const QuantScheme *scheme)
{
    if (scheme->levels != LEVELS_SYMMETRIC)
        return 0;
    return scheme->bits == 8 ? 0x80 : 0x88;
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
    for (; count > 0; count -= HADAMARD_SIZE, codes += HADAMARD_SIZE)
        for (size_t i = 0; i < HADAMARD_SIZE; i += 2)
            *bytes++ = (uint8_t)((codes[i] & 15) | codes[i + 1] << 4) ^ sign_bits;
}

static void pack_top_bits(const uint8_t *restrict codes, size_t count, uint8_t *restrict bytes)
{
    for (; count > 0; count -= HADAMARD_SIZE, codes += HADAMARD_SIZE)
        for (size_t i = 0; i < HADAMARD_SIZE; i += 4)
            *bytes++ = (uint8_t)(codes[i] >> 4 | codes[i + 1] >> 4 << 2 | (codes[i + 2] & 48) |
                                 (codes[i + 3] & 48) << 2);
}

static bool write_codes(const QuantScheme *scheme, const QuantizedSpan *span,
                        const PartWriter *writer, GError **error)
{
    size_t size = span->count * scheme->bits / 8, columns = span->columns;
    g_autofree uint8_t *bytes = g_malloc(size);
    if (scheme->bits == 8)
        flip_bits(span->codes, size, sign_bits_of(scheme), bytes);
    for (size_t start = 0; scheme->bits < 8 && start < span->count; start += columns) {
        uint8_t *row = bytes + start * scheme->bits / 8;
        pack_nibbles(span->codes + start, columns, sign_bits_of(scheme), row);
        if (scheme->bits == 6)
            pack_top_bits(span->codes + start, columns, row + columns / 2);
    }
    return part_write(writer, COMFY_CODES, span->first * scheme->bits / 8, bytes, size, error);
}

/* The encoder's group scales are all normal E4M3 numbers, so only the exponent's bias differs. */
static bool write_group_scales(const QuantScheme *scheme, const QuantizedSpan *span,
                               const PartWriter *writer, GError **error)
{
    size_t count = span->count / scheme->group;
    g_autofree uint8_t *bytes = g_malloc(count);
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &span->scales[i], sizeof bits);
        bytes[i] = (uint8_t)((bits >> 20) - ((127 - 7) << 3));
    }
    return part_write(writer, COMFY_SCALES, span->first / scheme->group, bytes, count, error);
}

static bool write_constants(const QuantScheme *scheme, const SharedScales *shared,
                            const PartWriter *writer, GError **error)
{
    const Type *f32 = type_get(TYPE_F32);
    g_autofree char *marker = marker_of(scheme);
    if (!part_write(writer, COMFY_MARKER, 0, marker, strlen(marker), error))
        return false;
    size_t last_part = 1 + (scheme_is_nvfp4(scheme) ? COMFY_TENSOR_SCALE : COMFY_SCALES);
    if (scheme->has_input_scale &&
        !part_write_floats(writer, last_part, f32, 0, &shared->input_scale, 1, error))
        return false;
    if (scheme->granularity == PER_TENSOR)
        return part_write_floats(writer, COMFY_SCALES, f32, 0, &shared->scale, 1, error);
    if (scheme_is_nvfp4(scheme))
        return part_write_floats(writer, COMFY_TENSOR_SCALE, f32, 0, &shared->scale, 1, error);
    return scheme->type != type_get(TYPE_W4A8) ||
           part_write_floats(writer, COMFY_CODEBOOK, f32, 0, rotated_codebook,
                             ROTATED_CODEBOOK_LENGTH, error);
}

static bool pack(const QuantScheme *scheme, G_GNUC_UNUSED const Shape *shape,
                 const QuantizedSpan *span, const PartWriter *writer, GError **error)
{
    if (span->first == 0 && !write_constants(scheme, &span->shared, writer, error))
        return false;
    if (scheme->levels == LEVELS_E2M1)
        return pack_nvfp4(scheme, span, writer, error);
    if (scheme->granularity == PER_TENSOR)
        return write_codes(scheme, span, writer, error);
    bool two_level = scheme->levels == LEVELS_TWO_LEVEL;
    return write_codes(scheme, span, writer, error) &&
           (!two_level || write_group_scales(scheme, span, writer, error)) &&
           part_write_floats(writer, two_level ? COMFY_ROW_SCALES : COMFY_SCALES,
                             type_get(TYPE_F32), span->first / span->columns,
                             two_level ? span->row_scales : span->scales,
                             span->count / span->columns, error);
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

static bool read_codes(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    unsigned bits = layer->scheme.bits;
    size_t size = span->count * bits / 8;
    g_autofree uint8_t *bytes = g_malloc(size);
    if (!part_read(&layer->parts[COMFY_CODES], span->first * bits / 8, bytes, size, error))
        return false;
    flip_bits(bytes, size, sign_bits_of(&layer->scheme), bits == 8 ? span->codes : bytes);
    for (size_t start = 0; bits < 8 && start < span->count; start += span->columns)
        unpack_row(bytes + start * bits / 8, span->columns, bits, span->codes + start);
    return true;
}

static bool unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const QuantScheme *scheme = &layer->scheme;
    span->shared = layer->shared;
    span->codebook = layer->table;
    if (scheme->levels == LEVELS_E2M1)
        return unpack_nvfp4(layer, span, error);
    if (!read_codes(layer, span, error))
        return false;
    if (scheme->granularity == PER_TENSOR)
        return true;
    StoredPart scales = layer->parts[COMFY_SCALES];
    if (scales.tensor.type->kind == TYPE_KIND_OTHER)
        scales.tensor.type = scheme->scale_type;
    return part_read_floats(&scales, scheme_scale_count(scheme, span->columns, span->first),
                            scheme_scale_count(scheme, span->columns, span->count), span->scales,
                            error) &&
           (scheme->levels != LEVELS_TWO_LEVEL ||
            part_read_floats(&layer->parts[COMFY_ROW_SCALES], span->first / span->columns,
                             span->count / span->columns, span->row_scales, error));
}

static const Type *mix_type(const Type *base G_GNUC_UNUSED)
{
    return type_get(TYPE_INT8_CONVROT);
}

static const char *narrower_types(const Type *base)
{
    if (base == type_get(TYPE_W4A4))
        return NULL;
    if (base == type_get(TYPE_W4A8))
        return "--type int4_full goes lower";
    return "--type int4_full goes lower, and --type w4a8 nearly as low";
}

const Format format_comfyui = {
    .name = "comfyui",
    .container = &container_safetensors,
    .types = TYPE_BIT(TYPE_INT8) | TYPE_BIT(TYPE_INT8_CONVROT) | TYPE_BIT(TYPE_W4A4) |
             TYPE_BIT(TYPE_W4A8) | TYPE_BIT(TYPE_W6A8) | TYPE_BIT(TYPE_SCALED_NVFP4) |
             TYPE_BIT(TYPE_FP8),
    .decoded_types = TYPE_BIT(TYPE_FP8),
    .default_type = TYPE_INT8,
    .single_file = true,
    .suffix = ".safetensors",
    .keeps_input_settings = true,
    .has_families = true,
    .loaded_by = ENGINE_COMFYUI,
    .mix_type = mix_type,
    .narrower_types = narrower_types,
    .choose_scheme = choose_scheme,
    .engines = engines,
    .parts = comfyui_parts,
    .pack = pack,
    .find_layers = comfyui_find_layers,
    .unpack = unpack,
};
