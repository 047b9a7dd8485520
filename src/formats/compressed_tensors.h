/* What the files of the compressed-tensors format share. */
#pragma once

#include "formats/format.h"

/* The places of a layer's parts. The last three may be missing. */
enum {
    COMPRESSED_CODES,
    COMPRESSED_SCALES,
    COMPRESSED_SHAPE,
    COMPRESSED_ZERO_POINTS,
    COMPRESSED_GROUP_INDEX
};
/* NVFP4 has these in their place. */
enum { COMPRESSED_GLOBAL_SCALE = COMPRESSED_SHAPE, COMPRESSED_INPUT_SCALE };

enum { COMPRESSED_WORD_BITS = 32 };

static inline bool compressed_tensors_rounds_inputs(const QuantScheme *scheme)
{
    return scheme->dynamic_activations || scheme->static_activations;
}

/* Whether the codes are a stream of bits in 32-bit words, and not a byte each. */
static inline bool compressed_tensors_is_packed(const QuantScheme *scheme)
{
    return scheme->levels != LEVELS_FP8 &&
           !(scheme->bits == 8 && compressed_tensors_rounds_inputs(scheme));
}

static inline uint64_t compressed_tensors_words(uint64_t codes, unsigned bits)
{
    return (codes * bits + COMPRESSED_WORD_BITS - 1) / COMPRESSED_WORD_BITS;
}

Shape compressed_tensors_scales_shape(const QuantScheme *scheme, const Shape *shape);
Part compressed_tensors_codes(const QuantScheme *scheme, const Shape *shape, bool packed);
Part compressed_tensors_zero_points(const QuantScheme *scheme, const Shape *shape, bool packed);
Parts compressed_tensors_e2m1_parts(const QuantScheme *scheme, const Shape *shape);

/* Whether transformers touches the weights of such a model while loading it, and so fails on packed
 * layers unless it decodes them at once, which it does with one scheme for all. */
bool compressed_tensors_decoded_on_load(const json_t *config);

const char *compressed_tensors_clash(const json_t *config, const HfModule *modules, size_t count);
void compressed_tensors_describe(json_t *config, const HfModule *modules, size_t count);
bool compressed_tensors_find_layers(PartTable *table, const json_t *config, GPtrArray *layers,
                                    GError **error);
bool compressed_tensors_unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error);
bool compressed_tensors_read_blocks(const StoredLayer *layer, uint64_t first, size_t count,
                                    void *blocks, GError **error);
