/* Reads spans of compressed-tensors' layers. */
#include "formats/compressed_tensors.h"
#include "quant/scaled/bit_stream.h"

static bool holds_words(const StoredPart *part)
{
    return part->tensor.type->block_bytes == sizeof(uint32_t);
}

static bool read_codes(const StoredLayer *layer, Coded *coded, GError **error)
{
    const StoredPart *part = &layer->parts[COMPRESSED_CODES];
    unsigned bits = layer->coding.bits;
    if (layer->coding.levels == LEVELS_FP8)
        return part_read(part, coded->first, coded->codes, coded->count, error);
    if (!holds_words(part))
        return part_read_signed(part, coded->first, coded->count, bits, coded->codes, error);

    size_t columns = coded->columns, rows = coded->count / columns;
    size_t row_bytes = compressed_tensors_words(columns, bits) * sizeof(uint32_t);
    g_autofree uint8_t *bytes = g_malloc(rows * row_bytes);
    if (!part_read(part, coded->first / columns * row_bytes, bytes, rows * row_bytes, error))
        return false;
    for (size_t row = 0; row < rows; row++)
        bit_stream_unpack(bytes + row * row_bytes, columns, bits, coded->codes + row * columns);
    return true;
}

static bool read_packed_zero_points(const StoredLayer *layer, Coded *coded, GError **error)
{
    unsigned bits = layer->coding.bits;
    size_t across = coding_scales(&layer->coding, coded->columns, coded->columns);
    uint64_t first_row = coded->first / coded->columns, rows = coded->count / coded->columns;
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
            coded->offsets[row * across + i] =
                (float)(both >> bit % COMPRESSED_WORD_BITS & ((1U << bits) - 1));
        }
    }
    return true;
}

static bool read_plain_zero_points(const StoredLayer *layer, uint64_t first, size_t count,
                                   float *offsets, GError **error)
{
    g_autofree uint8_t *codes = g_malloc(count);
    if (!part_read_signed(&layer->parts[COMPRESSED_ZERO_POINTS], first, count, layer->coding.bits,
                          codes, error))
        return false;
    for (size_t i = 0; i < count; i++)
        offsets[i] = codes[i];
    return true;
}

bool compressed_tensors_unpack(const StoredLayer *layer, Coded *coded, GError **error)
{
    const Coding *coding = &layer->coding;
    uint64_t first = coding_scales(coding, coded->columns, coded->first);
    size_t count = coding_scales(coding, coded->columns, coded->count);
    bool whole = coding->grain == GRAIN_TENSOR;
    coded->shared = layer->shared;
    if (coding->levels == LEVELS_E2M1)
        return compressed_tensors_unpack_e2m1(layer, coded, error);
    if (!read_codes(layer, coded, error) ||
        (!whole &&
         !part_read_floats(&layer->parts[COMPRESSED_SCALES], first, count, coded->scales, error)))
        return false;
    if (coding->levels != LEVELS_ZERO_POINT)
        return true;
    if (whole)
        return read_plain_zero_points(layer, 0, 1, &coded->shared.offset, error);
    return holds_words(&layer->parts[COMPRESSED_ZERO_POINTS])
               ? read_packed_zero_points(layer, coded, error)
               : read_plain_zero_points(layer, first, count, coded->offsets, error);
}
