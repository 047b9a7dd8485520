/* The codebook types, whose super-blocks store a few weights at a time:
 *
 *     weights = d * (2 * multiple + 1) * signs * vector
 *
 * The vector is one of a fixed set in data/codebooks.json. Each of its elements is a level, and
 * its pattern has their places among the levels as bit fields, the first element's lowest. */
#pragma once

#include "quant/ggml/blocks.h"
#include "quant/type.h"

#include <stddef.h>

enum {
    OCTET = 8, /* weights whose signs share a byte: one long vector, or two short ones */
    SHORT_VECTOR = 4,
    MAX_VECTORS = 1024,
    MAX_ODD_MULTIPLE = 31,
    HALF_PATTERNS = 81, /* the most that half a vector can have */
    HALF_ROOM = 256,    /* above any half's pattern */
    PARTNER_RUN = 4,
    NEGATIVE_CODE = 8 /* a weight's code is its level's place, plus this if it is negative */
};

/* A block, apart from how its type lays out the bits. */
typedef struct {
    StoredHalf d;
    uint8_t multiples[16];
    uint8_t signs[SUPER_BLOCK / OCTET]; /* a bit is set for a negative weight */
    uint16_t indices[SUPER_BLOCK / SHORT_VECTOR];
} CodebookFields;

typedef struct {
    size_t sub_length;
    bool even_signs; /* an octet has an even number of negative weights */
    float landing;   /* the level that a sub-block's typical size is best put near */
    /* Sets bits in a block of zeros. */
    void (*pack)(const CodebookFields *fields, void *block);
    void (*unpack)(const void *block, CodebookFields *fields);
} CodebookLayout;

/* The vectors that share their upper half. */
typedef struct {
    uint16_t first, count; /* of their indices */
    uint16_t runs;         /* of partners */
    uint8_t upper;
} VectorFamily;

typedef struct {
    CodebookLayout layout;
    size_t length; /* of a vector: long ones have three levels, and short ones eight */
    float levels[2 * NEGATIVE_CODE]; /* by code */
    float vectors[MAX_VECTORS * OCTET];
    uint16_t patterns[MAX_VECTORS];
    uint16_t indices[1 << 16]; /* by pattern */

    VectorFamily families[HALF_PATTERNS]; /* the smallest first */
    size_t family_count;
    /* Each family's lower halves in turn, with repeats to make whole runs. A partner is the pattern
     * of one, or HALF_ROOM plus the place of an earlier family for all of that one's. */
    uint16_t partners[MAX_VECTORS + HALF_PATTERNS * PARTNER_RUN];
} Codebook;

/* Of an element in a pattern. */
static inline int pattern_bits(size_t length)
{
    return length == OCTET ? 2 : 3;
}

static inline int half_bits(size_t length)
{
    return (int)length / 2 * pattern_bits(length);
}

bool type_has_codebook(const Type *type);
/* Made on first use, and kept for the life of the process. */
const Codebook *codebook_of(const Type *type);
/* The same for the vectors that IQ1_S and IQ1_M share, by index. Each is an octet. */
const float *codebook_iq1_vectors(void);
