/* What the files of the bitsandbytes format share. */
#pragma once

#include "formats/format.h"

/* The places of a layer's parts. LLM.int8 has only the first three: its third is weight_format. */
enum {
    BITSANDBYTES_CODES,
    BITSANDBYTES_SCALES,
    BITSANDBYTES_STATE,
    BITSANDBYTES_LEVELS,
    BITSANDBYTES_RUN_SCALES,
    BITSANDBYTES_SCALE_LEVELS
};

enum { BITSANDBYTES_SCALE_LEVEL_COUNT = 256 };

#define BITSANDBYTES_STATE_TAIL(kind) ".quant_state.bitsandbytes__" kind

/* Between a stream of bits and its own order, either way. */
void bitsandbytes_swap_nibbles(uint8_t *bytes, size_t size);

bool bitsandbytes_find_layers(PartTable *table, const json_t *config, GPtrArray *layers,
                              GError **error);
bool bitsandbytes_unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error);
