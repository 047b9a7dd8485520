/* bitsandbytes' levels, by code. NF4's are quantiles of a normal distribution (Dettmers et al.
 * 2023). */
#pragma once

static const float nf4_levels[16] = {-1.0F,        -0.6961928F,  -0.52507305F,  -0.3949175F,
                                     -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                                     0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
                                     0.44070983F,  0.562617F,    0.72295684F,   1.0F};

static const float fp4_levels[16] = {
    0.0F, 0.0625F / 12,  8.0F / 12,  1.0F,  4.0F / 12,  6.0F / 12,  2.0F / 12,  3.0F / 12,
    0.0F, -0.0625F / 12, -8.0F / 12, -1.0F, -4.0F / 12, -6.0F / 12, -2.0F / 12, -3.0F / 12};

/* The code of zero among bnb_nested_levels(). */
enum { SCALE_LEVEL_ZERO = 127 };
