#include "quant/ggml/types/mxfp4.h"
#include "quant/ggml/types/nvfp4.h"
#include "quant/scaled/microscaled.h"

/* A lane takes one sub-block of the block type, in units of the tensor's scale. */
INLINE void encode_groups(const Recipe *blocks, bool searches, float unit, const float *weights,
                          Coded *coded)
{
    Recipe recipe = *blocks;
    size_t length = recipe.length = recipe.sub_length, total = coded->count / length;
    Tile tile;
    for (size_t first = 0; first < total; first += LANES) {
        tile_load_ring(weights, total, first, length, tile.weights);
        for (size_t i = 0; i < length; i++)
            tile.weights[i] *= 1 / unit;
        drop_negligible_weights(&recipe, &tile);
        costs_from_weights(&recipe, &tile);
        SubBlock sub = {tile.weights, tile.costs, length, searches ? recipe.plain_start_count : 1};
        Line line = {.step = cheapest_step(&recipe, sub)};

        Ints codes[MAX_SUB_LENGTH];
        round_to_codes(recipe.grid, sub, line, codes);
        Packed packed;
        for (size_t i = 0; i < length; i += 4)
            packed.words[i / 4] =
                (Words)(codes[i] | codes[i + 1] << 8 | codes[i + 2] << 16 | codes[i + 3] << 24);
        size_t count = MIN(total - first, LANES);
        tile_store(&packed, length, count, coded->codes + first * length);
        Floats scales = line.step * unit;
        memcpy(coded->scales + first, &scales, count * sizeof(float));
    }
    memset(coded->offsets, 0, total * sizeof(float));
}

static void encode_microscaled(const Coding *coding, const float *weights, Coded *coded)
{
    bool searches = coding->range == RANGE_MSE;
    if (coding_has_two_scales(coding))
        encode_groups(&nvfp4_recipe, searches, coded->shared.scale, weights, coded);
    else
        encode_groups(&mxfp4_recipe, searches, 1, weights, coded);
}

INLINE Ints load_bytes(const uint8_t *bytes, size_t count)
{
    Bytes some = {0};
    memcpy(&some, bytes, count);
    return from_bytes(some);
}

INLINE void store_bytes(uint8_t *bytes, size_t count, Ints values)
{
    Bytes some = to_bytes(values);
    memcpy(bytes, &some, count);
}

/* A group is whole vectors. */
static void decode_microscaled(const Coding *coding, const Coded *coded, float *weights)
{
    for (size_t group = 0, i = 0; i < coded->count; group++) {
        for (size_t end = i + coding->group; i < end; i += LANES) {
            Floats levels = look_up(e2m1_levels, load_bytes(coded->codes + i, LANES));
            Floats values = levels * coded->scales[group];
            memcpy(weights + i, &values, sizeof values);
        }
    }
}

INLINE void pack_pairs(const uint8_t *codes, size_t pairs, NibbleOrder order, uint8_t *bytes)
{
    Shorts both = {0};
    memcpy(&both, codes, 2 * pairs);
    Ints wide = (Ints)widen_shorts(both);
    Ints first = e2m1_bits(wide & 15), second = e2m1_bits(wide >> 8);
    store_bytes(bytes, pairs,
                order == LOW_NIBBLE_FIRST ? first | second << 4 : second | first << 4);
}

static void pack_codes(const Coded *coded, NibbleOrder order, uint8_t *bytes)
{
    size_t pairs = coded->count / 2, i = 0;
    for (; i + LANES <= pairs; i += LANES)
        pack_pairs(coded->codes + 2 * i, LANES, order, bytes + i);
    pack_pairs(coded->codes + 2 * i, pairs - i, order, bytes + i);
}

INLINE void unpack_pairs(const uint8_t *bytes, size_t pairs, NibbleOrder order, uint8_t *codes)
{
    Ints wide = load_bytes(bytes, pairs);
    Ints low = e2m1_from_bits(wide & 15), high = e2m1_from_bits(wide >> 4);
    Shorts both = __builtin_convertvector(
        order == LOW_NIBBLE_FIRST ? low | high << 8 : high | low << 8, Shorts);
    memcpy(codes, &both, 2 * pairs);
}

static void unpack_codes(const uint8_t *bytes, NibbleOrder order, Coded *coded)
{
    size_t pairs = coded->count / 2, i = 0;
    for (; i + LANES <= pairs; i += LANES)
        unpack_pairs(bytes + i, LANES, order, coded->codes + 2 * i);
    unpack_pairs(bytes + i, pairs - i, order, coded->codes + 2 * i);
}

static void pack_scales(const Coding *coding, const Coded *coded, uint8_t *bytes)
{
    bool in_e4m3 = coding_has_two_scales(coding);
    for (size_t i = 0, total = coded->count / coding->group; i < total; i += LANES) {
        size_t count = MIN(total - i, LANES);
        Floats scales = {0};
        memcpy(&scales, coded->scales + i, count * sizeof(float));
        store_bytes(bytes + i, count,
                    in_e4m3 ? to_e4m3(scales / coded->shared.scale) : (Ints)scales >> 23);
    }
}

/* E8M0's least is a subnormal float, and its greatest is not a number. */
static void unpack_scales(const Coding *coding, const uint8_t *bytes, Coded *coded)
{
    bool in_e4m3 = coding_has_two_scales(coding);
    for (size_t i = 0, total = coded->count / coding->group; i < total; i += LANES) {
        size_t count = MIN(total - i, LANES);
        Ints stored = load_bytes(bytes + i, count);
        Floats scales = in_e4m3 ? from_e4m3(stored) * coded->shared.scale
                                : (Floats)greater_ints(stored << 23, splat_int(1 << 22));
        memcpy(coded->scales + i, &scales, count * sizeof(float));
    }
}

const MicroscaledKernels PER_ISA(microscaled_kernels) = {
    encode_microscaled, decode_microscaled, pack_codes, unpack_codes, pack_scales, unpack_scales};
