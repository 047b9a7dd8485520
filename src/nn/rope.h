/* Rotary position embedding: each pair of a head's dimensions turns at its own rate. */
#pragma once

#include "model/view.h"

typedef struct {
    size_t dimensions; /* those at the start of a head that turn */
    bool neighbours;   /* pairs are (0, 1), (2, 3)...; otherwise the halves pair off */
    float base;
    float factor;    /* slows every pair, or under YaRN the slow ones */
    float magnitude; /* beyond YaRN's own */
    bool yarn;
    float fast_turns, slow_turns; /* the ends of YaRN's ramp */
    size_t original_context;
    /* NULL, or one for each pair's rate. The long ones serve past the original context. */
    const View *divisors, *long_divisors;
} Rotary;

/* For each position of a sequence, `dimensions` cosines and then as many signed sines: a dimension
 * becomes itself times its cosine plus its partner times its sine. Freed with g_free. */
float *rotary_table(const Rotary *rotary, size_t length, GError **error);
