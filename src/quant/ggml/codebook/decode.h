/* The decoder of every codebook type. */
#pragma once

#include "quant/ggml/codebook/codebook.h"
#include "quant/ggml/fields.h"

/* Both lengths of vector are made of quads, so any number of lanes takes whole ones. */
INLINE void expand_vectors(const Codebook *book, size_t length, const CodebookFields *fields,
                           size_t first, float scale, float *weights)
{
    Floats levels = {0};
    Words lane_bits = {0};
    uint32_t signs = 0;
    UNROLLED
    for (size_t at = first; at < first + LANES; at += SHORT_VECTOR) {
        const float *quad = book->vectors + fields->indices[at / length] * length + at % length;
        UNROLLED
        for (size_t i = 0; i < SHORT_VECTOR; i++)
            levels[at - first + i] = quad[i];
        signs |= (uint32_t)(fields->signs[at / OCTET] >> at % OCTET & 15) << (at - first);
    }
    UNROLLED
    for (size_t lane = 0; lane < LANES; lane++)
        lane_bits[lane] = 1U << lane;
    Floats values = pick((lane_bits & signs) != 0, splat(-scale), splat(scale)) * levels;
    memcpy(weights + first, &values, sizeof values);
}

static inline void codebook_decode(const Type *type, const uint8_t *block, size_t count,
                                   float *weights)
{
    const Codebook *book = codebook_of(type);
    size_t sub_length = book->layout.sub_length;
    for (size_t done = 0; done < count; done += SUPER_BLOCK, block += type->block_bytes) {
        CodebookFields fields;
        book->layout.unpack(block, &fields);
        float d = unpack_half(fields.d);
        for (size_t k = 0, first = 0; first < SUPER_BLOCK; k++) {
            float scale = d * (float)(2 * fields.multiples[k] + 1);
            for (; first < (k + 1) * sub_length; first += LANES)
                if (book->length == OCTET)
                    expand_vectors(book, OCTET, &fields, first, scale, weights + done);
                else
                    expand_vectors(book, SHORT_VECTOR, &fields, first, scale, weights + done);
        }
    }
}
