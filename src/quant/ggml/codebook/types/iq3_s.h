/* IQ3_S: 8 sub-blocks of eight short vectors, with 9-bit indices and every sign. */
#pragma once

#include "quant/ggml/codebook/layouts.h"

static inline void iq3_s_pack(const CodebookFields *fields, void *bytes)
{
    BlockIq3S *block = bytes;
    block->d = fields->d;
    pack_multiples(fields, 8, block->multiples);
    pack_long_indices(fields, 64, block->low, block->high);
    memcpy(block->signs, fields->signs, sizeof block->signs);
}

static inline void iq3_s_unpack(const void *bytes, CodebookFields *fields)
{
    const BlockIq3S *block = bytes;
    fields->d = block->d;
    unpack_multiples(block->multiples, 8, fields);
    unpack_long_indices(block->low, block->high, 64, fields);
    memcpy(fields->signs, block->signs, sizeof block->signs);
}

static const CodebookLayout iq3_s_format = {
    .sub_length = 32,
    .landing = 10.9F,
    .pack = iq3_s_pack,
    .unpack = iq3_s_unpack,
};
