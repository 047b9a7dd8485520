/* Weights drawn from a seed, with the heavy tails and outlier channels of trained ones. Each is a
 * function of its position in integer arithmetic, so every machine reads the same values. */
#pragma once

#include "model/view.h"

typedef struct {
    unsigned deviation;     /* the standard deviation before tails and outliers, in thousandths */
    unsigned tail_share;    /* weights in 1024 that are two to five times as large */
    unsigned outlier_share; /* columns in 1024 that are outlier channels */
    unsigned outlier_gain;  /* how many times as large those are */
    uint64_t small_rows;    /* this many rows at the start are a quarter as large */
} DemoDistribution;

/* BF16 values. A matrix is centred on 0, and a vector, which stands for a norm's gains, on 1. */
View *demo_weights_new(const Shape *shape, uint64_t seed, const DemoDistribution *distribution);
