/* IQ2_S: 16 sub-blocks of two long vectors, with 10-bit indices and every sign. */
#pragma once

#include "quant/ggml/codebook/layouts.h"

static inline void iq2_s_pack(const CodebookFields *fields, void *bytes)
{
    BlockIq2S *block = bytes;
    block->d = fields->d;
    pack_multiples(fields, 16, block->multiples);
    pack_long_indices(fields, 32, block->low, block->high);
    memcpy(block->signs, fields->signs, sizeof block->signs);
}

static inline void iq2_s_unpack(const void *bytes, CodebookFields *fields)
{
    const BlockIq2S *block = bytes;
    fields->d = block->d;
    unpack_multiples(block->multiples, 16, fields);
    unpack_long_indices(block->low, block->high, 32, fields);
    memcpy(fields->signs, block->signs, sizeof block->signs);
}

static const CodebookLayout iq2_s_format = {
    .sub_length = 16,
    .landing = 4.6F,
    .pack = iq2_s_pack,
    .unpack = iq2_s_unpack,
};
