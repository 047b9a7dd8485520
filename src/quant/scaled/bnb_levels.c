#include "quant/scaled/bnb_levels.h"

#include "quant/scheme.h"

#include <pthread.h>

const float *bnb_levels(Levels levels)
{
    return levels == LEVELS_FP4 ? fp4_levels : nf4_levels;
}

static float scale_levels[256];

/* Each decade below 1 is cut into half as many equal parts as the one above it, and the levels are
 * their middles. */
static void fill_scale_levels(void)
{
    double decade = 1e-6;
    for (int parts = 1; parts <= 64; parts *= 2, decade *= 10) {
        for (int part = 0; part < parts; part++) {
            float level = (float)(decade * (0.1 + 0.9 * (part + 0.5) / parts));
            scale_levels[SCALE_LEVEL_ZERO + parts + part] = level;
            scale_levels[SCALE_LEVEL_ZERO - parts - part] = -level;
        }
    }
    scale_levels[255] = 1;
}

const float *bnb_nested_levels(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_scale_levels);
    return scale_levels;
}
