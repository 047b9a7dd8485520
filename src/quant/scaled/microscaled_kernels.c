#include "quant/ggml/types/mxfp4.h"
#include "quant/ggml/types/nvfp4.h"
#include "quant/scaled/microscaled.h"

/* A lane takes one sub-block of the block type, in units of the tensor's scale. */
INLINE void encode_groups(const BlockRecipe *blocks, bool searches, float unit,
                          const float *weights, QuantizedSpan *span)
{
    BlockRecipe recipe = *blocks;
    size_t length = recipe.length = recipe.sub_length, total = span->count / length;
    BlockTile tile;
    for (size_t first = 0; first < total; first += LANES) {
        tile_load_ring(weights, total, first, length, tile.weights);
        for (size_t i = 0; i < length; i++)
            tile.weights[i] *= 1 / unit;
        drop_negligible_weights(&recipe, &tile);
        costs_from_weights(&recipe, &tile);
        SubBlock sub = {tile.weights, tile.costs, length, searches ? recipe.plain_start_count : 1};
        LaneQParams qparams = {.scale = cheapest_byte_scale(&recipe, sub)};

        Ints codes[MAX_SUB_LENGTH];
        round_to_codes(recipe.grid, sub, qparams, codes);
        PackedBlocks packed;
        for (size_t i = 0; i < length; i += 4)
            packed.words[i / 4] =
                (Words)(codes[i] | codes[i + 1] << 8 | codes[i + 2] << 16 | codes[i + 3] << 24);
        size_t count = MIN(total - first, LANES);
        tile_store(&packed, length, count, span->codes + first * length);
        store_lanes(span->scales + first, count, qparams.scale * unit);
    }
    memset(span->offsets, 0, total * sizeof(float));
}

static void encode_microscaled(const QuantScheme *scheme, const float *weights, QuantizedSpan *span)
{
    bool searches = scheme->range == RANGE_MSE;
    if (scheme_is_nvfp4(scheme))
        encode_groups(&nvfp4_recipe, searches, span->shared.scale, weights, span);
    else
        encode_groups(&mxfp4_recipe, searches, 1, weights, span);
}

/* A group is whole vectors. */
static void decode_microscaled(const QuantScheme *scheme, const QuantizedSpan *span, float *weights)
{
    for (size_t group = 0, i = 0; i < span->count; group++) {
        for (size_t end = i + scheme->group; i < end; i += LANES) {
            Floats levels = look_up(e2m1_levels, load_bytes(span->codes + i, LANES));
            store_floats(weights + i, levels * span->scales[group]);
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

static void pack_codes(const QuantizedSpan *span, NibbleOrder order, uint8_t *bytes)
{
    size_t pairs = span->count / 2, i = 0;
    for (; i + LANES <= pairs; i += LANES)
        pack_pairs(span->codes + 2 * i, LANES, order, bytes + i);
    pack_pairs(span->codes + 2 * i, pairs - i, order, bytes + i);
}

INLINE void unpack_pairs(const uint8_t *bytes, size_t pairs, NibbleOrder order, uint8_t *codes)
{
    Ints wide = load_bytes(bytes, pairs);
    Ints low = e2m1_from_bits(wide & 15), high = e2m1_from_bits(wide >> 4);
    Shorts both = __builtin_convertvector(
        order == LOW_NIBBLE_FIRST ? low | high << 8 : high | low << 8, Shorts);
    memcpy(codes, &both, 2 * pairs);
}

static void unpack_codes(const uint8_t *bytes, NibbleOrder order, QuantizedSpan *span)
{
    size_t pairs = span->count / 2, i = 0;
    for (; i + LANES <= pairs; i += LANES)
        unpack_pairs(bytes + i, LANES, order, span->codes + 2 * i);
    unpack_pairs(bytes + i, pairs - i, order, span->codes + 2 * i);
}

static void pack_scales(const QuantScheme *scheme, const QuantizedSpan *span, uint8_t *bytes)
{
    bool in_e4m3 = scheme_is_nvfp4(scheme);
    for (size_t i = 0, total = span->count / scheme->group; i < total; i += LANES) {
        size_t count = MIN(total - i, LANES);
        Floats scales = load_lanes(span->scales + i, count);
        store_bytes(bytes + i, count,
                    in_e4m3 ? to_e4m3(scales / span->shared.scale) : (Ints)scales >> 23);
    }
}

/* E8M0's least is a subnormal float, and its greatest is not a number. */
static void unpack_scales(const QuantScheme *scheme, const uint8_t *bytes, QuantizedSpan *span)
{
    bool in_e4m3 = scheme_is_nvfp4(scheme);
    for (size_t i = 0, total = span->count / scheme->group; i < total; i += LANES) {
        size_t count = MIN(total - i, LANES);
        Ints stored = load_bytes(bytes + i, count);
        Floats scales = in_e4m3 ? from_e4m3(stored) * span->shared.scale
                                : (Floats)greater_ints(stored << 23, splat_int(1 << 22));
        store_lanes(span->scales + i, count, scales);
    }
}

const MicroscaledKernels PER_ISA(microscaled_kernels) = {
    encode_microscaled, decode_microscaled, pack_codes, unpack_codes, pack_scales, unpack_scales};
