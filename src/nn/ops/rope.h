/* Rotary position embedding (Su et al. 2021). Pair i of a head's first `dimensions` is rotated by
 *
 *     position * base^(-2i / dimensions) / divisor[i] / factor
 *
 * Under YaRN (Peng et al. 2023), `factor` slows only the pairs that turn few times over the
 * original context, with a ramp in between, and the result grows by 1 + 0.1 ln(factor). */
#pragma once

#include "nn/graph.h"

/* Blocks with a sliding window may have parameters of their own. */
typedef enum { ROPE_FULL, ROPE_SLIDING, ROPE_KINDS } RopeKind;

typedef struct {
    size_t dimensions; /* 0 in a model that embeds positions instead */
    bool interleaved;  /* pairs are (0, 1), (2, 3)...; otherwise (i, i + dimensions / 2) */
    float base, factor;
    float magnitude; /* multiplies the result, beyond YaRN's own growth */
    bool yarn;
    bool without_growth;        /* the attention scales its scores for YaRN instead */
    float beta_fast, beta_slow; /* the ends of YaRN's ramp, in turns */
    size_t original_context;
    /* NULL, or one for each pair. The long ones serve past the original context (LongRoPE). */
    const View *divisors, *long_divisors;
} Rope;

/* From the hyperparameters, through the loader of a graph outside the blocks. */
void rope_read(Graph *graph, Rope ropes[ROPE_KINDS]);

/* What multiplies a rotated pair, with YaRN's growth. */
double rope_magnitude(const Rope *rope);

/* For each position, `dimensions` cosines and then as many signed sines: a dimension becomes itself
 * times its cosine plus its partner times its sine. Freed with g_free. */
float *rope_table(const Rope *rope, size_t length, GError **error);
