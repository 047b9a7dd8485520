/* The bytes of each block type, in storage order. Every field is made of bytes, so a block may lie
 * at any address. types/ draws the bits within the fields. */
#pragma once

#include <stdint.h>

enum { SMALL_BLOCK = 32, SUPER_BLOCK = 256 }; /* weights */

#define HALF_MAX 65504.0F

/* An IEEE half float, low byte first. */
typedef struct {
    uint8_t bytes[2];
} StoredHalf;

typedef struct {
    StoredHalf scale;
    uint8_t codes[16];
} BlockQ40, BlockIq4Nl;

typedef struct {
    StoredHalf scale, min;
    uint8_t codes[16];
} BlockQ41;

typedef struct {
    StoredHalf scale;
    uint8_t high[4], low[16];
} BlockQ50;

typedef struct {
    StoredHalf scale, min;
    uint8_t high[4], low[16];
} BlockQ51;

typedef struct {
    StoredHalf scale;
    int8_t codes[32];
} BlockQ80;

typedef struct {
    uint8_t exponent, codes[16];
} BlockMxfp4;

/* 64 weights. */
typedef struct {
    uint8_t scales[4], codes[32];
} BlockNvfp4;

/* In a super-block, each sub-block's scale and min are small multiples of the block's d and dmin.
 */

typedef struct {
    uint8_t multiples[16], codes[64];
    StoredHalf d, dmin;
} BlockQ2K;

typedef struct {
    uint8_t high[32], low[64], multiples[12];
    StoredHalf d;
} BlockQ3K;

typedef struct {
    StoredHalf d, dmin;
    uint8_t multiples[12], codes[128];
} BlockQ4K;

typedef struct {
    StoredHalf d, dmin;
    uint8_t multiples[12], high[32], low[128];
} BlockQ5K;

typedef struct {
    uint8_t low[128], high[64];
    int8_t multiples[16];
    StoredHalf d;
} BlockQ6K;

typedef struct {
    StoredHalf d;
    uint8_t multiples_high[2], multiples_low[4], codes[128];
} BlockIq4Xs;

/* The codebook types; codebook/layouts.h draws their bits. */

typedef struct {
    StoredHalf d;
    struct {
        uint8_t indices[4], sign_word[4];
    } subs[8];
} BlockIq2Xxs;

typedef struct {
    StoredHalf d;
    uint8_t octets[32][2], multiples[8];
} BlockIq2Xs;

typedef struct {
    StoredHalf d;
    uint8_t low[32], signs[32], high[8], multiples[8];
} BlockIq2S;

typedef struct {
    StoredHalf d;
    uint8_t indices[64], sign_words[8][4];
} BlockIq3Xxs;

typedef struct {
    StoredHalf d;
    uint8_t low[64], high[8], signs[32], multiples[4];
} BlockIq3S;

typedef struct {
    StoredHalf d;
    uint8_t low[32], words[8][2];
} BlockIq1S;

typedef struct {
    uint8_t low[32], nibbles[16], words[4][2];
} BlockIq1M;

typedef struct {
    uint8_t first[32], second[16], last[4];
    StoredHalf scale;
} BlockTq10;

typedef struct {
    uint8_t codes[64];
    StoredHalf scale;
} BlockTq20;

typedef struct {
    StoredHalf scale;
    uint8_t codes[16];
} BlockQ10, BlockQ20;
