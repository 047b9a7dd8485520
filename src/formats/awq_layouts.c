#include "base/integers.h"
#include "formats/awq.h"
#include "quant/codec.h"

#include <string.h>

enum {
    SYMMETRIC_ZERO = 8,
    BLOCK = 32 /* columns at a time: a fixed count lets the compiler use vectors */
};

/* The row, among eight, whose code is in each nibble of a GEMM word. */
static const size_t nibble_rows[AWQ_PER_WORD] = {0, 2, 4, 6, 1, 3, 5, 7};

/* A span's place in its layer. */
typedef struct {
    uint64_t first_row, all_rows;
    size_t rows, columns, groups;
} Band;

static Band band_of(const QuantScheme *scheme, const Shape *shape, const QuantizedSpan *span)
{
    size_t columns = span->columns;
    return (Band){span->first / columns, shape->dims[0], span->count / columns, columns,
                  scheme_scale_count(scheme, columns, columns)};
}

/* GEMV's kernel reads the zeros of 1024 inputs at a time, so a row is padded to that. */
static uint64_t padded_groups(uint64_t columns, uint64_t groups)
{
    uint64_t multiple = AWQ_PER_WORD * CLAMP(128 / (columns / groups), 1, 4);
    return round_up(groups, multiple);
}

Parts awq_parts(const QuantScheme *scheme, const Shape *shape)
{
    uint64_t rows = shape->dims[0], columns = shape->dims[1];
    uint64_t groups = scheme_scale_count(scheme, columns, columns);
    uint64_t padded = padded_groups(columns, groups);
    bool gemv = scheme->packed_by_rows;
    Shape weight = gemv ? *shape : (Shape){2, {columns, rows}};
    Shape scales = gemv ? (Shape){2, {rows, padded}} : (Shape){2, {groups, rows}};
    Shape zeros = scales;
    weight.dims[1] /= AWQ_PER_WORD;
    zeros.dims[1] /= AWQ_PER_WORD;

    const Type *word = type_from_safetensors("I32");
    Parts parts = {.row_multiple = gemv ? 1 : AWQ_PER_WORD, .scattered = !gemv};
    parts_add(&parts, (Part){"qweight", PART_REPLACES_WEIGHT, word, weight});
    parts_add(&parts, (Part){"qzeros", PART_REPLACES_WEIGHT, word, zeros});
    parts_add(&parts, (Part){"scales", PART_REPLACES_WEIGHT, scheme->scale_type, scales});
    return parts;
}

/* Eight rows of `count` codes, `width` apart, make a word for each column, `stride` apart. */
static inline void join_block(const uint8_t *codes, size_t width, size_t count, uint32_t *words,
                              size_t stride)
{
    uint32_t block[BLOCK] = {0};
    for (unsigned nibble = 0; nibble < AWQ_PER_WORD; nibble++)
        for (size_t i = 0; i < count; i++)
            block[i] |= (uint32_t)codes[nibble_rows[nibble] * width + i] << AWQ_BITS * nibble;
    for (size_t i = 0; i < count; i++)
        words[i * stride] = GUINT32_TO_LE(block[i]);
}

static inline void split_block(uint8_t *codes, size_t width, size_t count, const uint32_t *words,
                               size_t stride)
{
    uint32_t block[BLOCK];
    for (size_t i = 0; i < count; i++)
        block[i] = GUINT32_FROM_LE(words[i * stride]);
    for (unsigned nibble = 0; nibble < AWQ_PER_WORD; nibble++)
        for (size_t i = 0; i < count; i++)
            codes[nibble_rows[nibble] * width + i] = block[i] >> AWQ_BITS * nibble & 15;
}

/* A band's share of a GEMM part. */
static PartStrip strip_of(const Band *band, size_t lines, size_t bits)
{
    return (PartStrip){lines, band->rows * bits / 8, band->first_row * bits / 8,
                       band->all_rows * bits / 8};
}

static bool write_strip(const PartWriter *writer, size_t part, PartStrip strip, const void *bytes,
                        GError **error)
{
    if (strip.length == strip.stride)
        return part_write(writer, part, 0, bytes, strip.lines * strip.length, error);
    for (size_t line = 0; line < strip.lines; line++)
        if (!part_write(writer, part, strip.offset + line * strip.stride,
                        (const char *)bytes + line * strip.length, strip.length, error))
            return false;
    return true;
}

static bool write_gemm_codes(const PartWriter *writer, size_t part, const Band *band,
                             const uint8_t *codes, size_t width, GError **error)
{
    size_t stride = band->rows / AWQ_PER_WORD;
    g_autofree uint32_t *words = g_new(uint32_t, width * stride);
    for (size_t word = 0; word < stride; word++) {
        const uint8_t *rows = codes + word * AWQ_PER_WORD * width;
        size_t column = 0;
        for (; column + BLOCK <= width; column += BLOCK)
            join_block(rows + column, width, BLOCK, words + column * stride + word, stride);
        if (column < width)
            join_block(rows + column, width, width - column, words + column * stride + word,
                       stride);
    }
    return write_strip(writer, part, strip_of(band, width, AWQ_BITS), words, error);
}

static bool read_gemm_codes(const StoredPart *part, const Band *band, uint8_t *codes, size_t width,
                            GError **error)
{
    size_t stride = band->rows / AWQ_PER_WORD;
    g_autofree uint32_t *words = g_new(uint32_t, width * stride);
    if (!part_read_strip(part, strip_of(band, width, AWQ_BITS), words, error))
        return false;
    for (size_t word = 0; word < stride; word++) {
        uint8_t *rows = codes + word * AWQ_PER_WORD * width;
        size_t column = 0;
        for (; column + BLOCK <= width; column += BLOCK)
            split_block(rows + column, width, BLOCK, words + column * stride + word, stride);
        if (column < width)
            split_block(rows + column, width, width - column, words + column * stride + word,
                        stride);
    }
    return true;
}

static void transpose(const float *from, size_t rows, size_t columns, float *to)
{
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            to[column * rows + row] = from[row * columns + column];
}

static bool write_gemm_scales(const PartWriter *writer, const Band *band, const Type *type,
                              const float *scales, GError **error)
{
    size_t count = band->rows * band->groups;
    g_autofree float *turned = g_new(float, count);
    g_autofree void *bytes = g_malloc(type_bytes(type, count));
    transpose(scales, band->rows, band->groups, turned);
    codec_encode(type, turned, 1, count, NULL, bytes);
    return write_strip(writer, AWQ_SCALES, strip_of(band, band->groups, type_bytes(type, 8)), bytes,
                       error);
}

static bool read_gemm_scales(const StoredPart *part, const Band *band, float *scales,
                             GError **error)
{
    const Type *type = part->tensor.type;
    size_t count = band->rows * band->groups;
    g_autofree void *bytes = g_malloc(type_bytes(type, count));
    if (!part_read_strip(part, strip_of(band, band->groups, type_bytes(type, 8)), bytes, error))
        return false;
    g_autofree float *turned = g_new(float, count);
    codec_decode(type, bytes, count, turned);
    transpose(turned, band->groups, band->rows, scales);
    return true;
}

/* The zeros as codes, in rows that are padded to `width`. */
static uint8_t *zero_codes(const QuantScheme *scheme, const QuantizedSpan *span, const Band *band,
                           size_t width)
{
    uint8_t *zeros = g_malloc0(band->rows * width);
    for (size_t row = 0; row < band->rows; row++)
        for (size_t i = 0; i < band->groups; i++)
            zeros[row * width + i] = scheme->levels == LEVELS_SYMMETRIC
                                         ? SYMMETRIC_ZERO
                                         : (uint8_t)span->offsets[row * band->groups + i];
    return zeros;
}

static bool pack_gemm(const QuantScheme *scheme, const Band *band, const QuantizedSpan *span,
                      const PartWriter *writer, GError **error)
{
    g_autofree uint8_t *zeros = zero_codes(scheme, span, band, band->groups);
    return write_gemm_codes(writer, AWQ_WEIGHT, band, span->codes, band->columns, error) &&
           write_gemm_codes(writer, AWQ_ZEROS, band, zeros, band->groups, error) &&
           write_gemm_scales(writer, band, scheme->scale_type, span->scales, error);
}

static bool pack_gemv(const QuantScheme *scheme, const Band *band, const QuantizedSpan *span,
                      const PartWriter *writer, GError **error)
{
    size_t width = padded_groups(band->columns, band->groups), count = band->rows * width;
    uint64_t first = band->first_row * width;
    g_autofree uint8_t *zeros = zero_codes(scheme, span, band, width);
    g_autofree float *scales = g_new0(float, count);
    for (size_t row = 0; row < band->rows; row++)
        memcpy(scales + row * width, span->scales + row * band->groups,
               band->groups * sizeof *scales);
    return part_write_codes(writer, AWQ_WEIGHT, AWQ_BITS, span->first, span->codes, span->count,
                            error) &&
           part_write_codes(writer, AWQ_ZEROS, AWQ_BITS, first, zeros, count, error) &&
           part_write_floats(writer, AWQ_SCALES, scheme->scale_type, first, scales, count, error);
}

bool awq_pack(const QuantScheme *scheme, const Shape *shape, const QuantizedSpan *span,
              const PartWriter *writer, GError **error)
{
    Band band = band_of(scheme, shape, span);
    return (scheme->packed_by_rows ? pack_gemv : pack_gemm)(scheme, &band, span, writer, error);
}

static bool unpack_gemm(const StoredPart *parts, const Band *band, QuantizedSpan *span,
                        GError **error)
{
    size_t count = band->rows * band->groups;
    g_autofree uint8_t *zeros = g_malloc0(count);
    if (!read_gemm_codes(&parts[AWQ_ZEROS], band, zeros, band->groups, error))
        return false;
    for (size_t i = 0; i < count; i++)
        span->offsets[i] = zeros[i];
    return read_gemm_codes(&parts[AWQ_WEIGHT], band, span->codes, band->columns, error) &&
           read_gemm_scales(&parts[AWQ_SCALES], band, span->scales, error);
}

static bool unpack_gemv(const StoredPart *parts, const Band *band, QuantizedSpan *span,
                        GError **error)
{
    size_t width = padded_groups(band->columns, band->groups), count = band->rows * width;
    uint64_t first = band->first_row * width;
    g_autofree uint8_t *zeros = g_malloc(count);
    g_autofree float *scales = g_new(float, count);
    if (!part_read_codes(&parts[AWQ_ZEROS], AWQ_BITS, first, count, zeros, error) ||
        !part_read_floats(&parts[AWQ_SCALES], first, count, scales, error))
        return false;
    for (size_t row = 0; row < band->rows; row++) {
        for (size_t i = 0; i < band->groups; i++) {
            span->scales[row * band->groups + i] = scales[row * width + i];
            span->offsets[row * band->groups + i] = zeros[row * width + i];
        }
    }
    return part_read_codes(&parts[AWQ_WEIGHT], AWQ_BITS, span->first, span->count, span->codes,
                           error);
}

bool awq_unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    Band band = band_of(&layer->scheme, &layer->shape, span);
    return (layer->scheme.packed_by_rows ? unpack_gemv : unpack_gemm)(layer->parts, &band, span,
                                                                      error);
}
