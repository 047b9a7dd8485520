/* Reads spans of compressed-tensors' layers. */
#include "formats/compressed_tensors.h"
#include "quant/scaled/bit_stream.h"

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

bool compressed_tensors_unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const QuantScheme *scheme = &layer->scheme;
    uint64_t first = scheme_scale_count(scheme, span->columns, span->first);
    size_t count = scheme_scale_count(scheme, span->columns, span->count);
    bool whole = scheme->granularity == PER_TENSOR;
    span->shared = layer->shared;
    if (scheme->levels == LEVELS_E2M1)
        return compressed_tensors_unpack_e2m1(layer, span, error);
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
