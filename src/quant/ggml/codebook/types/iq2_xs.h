/* IQ2_XS: 16 sub-blocks of two long vectors. Each has 16 bits, low byte first: a 9-bit index, and
 * seven signs above it. */
#pragma once

#include "quant/ggml/codebook/layouts.h"

static inline void iq2_xs_pack(const CodebookFields *fields, void *bytes)
{
    BlockIq2Xs *block = bytes;
    block->d = fields->d;
    pack_multiples(fields, 16, block->multiples);
    for (size_t i = 0; i < 32; i++) {
        block->octets[i][0] = (uint8_t)fields->indices[i];
        block->octets[i][1] = (uint8_t)(fields->indices[i] >> 8 | fields->signs[i] << 1);
    }
}

static inline void iq2_xs_unpack(const void *bytes, CodebookFields *fields)
{
    const BlockIq2Xs *block = bytes;
    fields->d = block->d;
    unpack_multiples(block->multiples, 16, fields);
    for (size_t i = 0; i < 32; i++) {
        fields->indices[i] = (uint16_t)(block->octets[i][0] | (block->octets[i][1] & 1) << 8);
        fields->signs[i] = complete_signs(block->octets[i][1] >> 1);
    }
}

static const CodebookLayout iq2_xs_format = {
    .sub_length = 16,
    .even_signs = true,
    .landing = 4.6F,
    .pack = iq2_xs_pack,
    .unpack = iq2_xs_unpack,
};
