#include "model/source/demo_weights.h"

#include <string.h>

typedef struct {
    View view;
    uint64_t seed;
    DemoDistribution distribution;
    int32_t column_gains[]; /* in sixteenths */
} DemoWeights;

/* The standard deviation of a sum of four random bytes, and their mean. */
enum { BELL_DEVIATION = 148, BELL_MEAN = 510 };

/* The finaliser of SplitMix64, over a counter. */
static uint64_t random_at(uint64_t seed, uint64_t position)
{
    uint64_t bits = seed + (position + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static int32_t draw(uint64_t bits, unsigned tail_share)
{
    int32_t bell =
        (int32_t)((bits & 255) + (bits >> 8 & 255) + (bits >> 16 & 255) + (bits >> 24 & 255)) -
        BELL_MEAN;
    return (bits >> 32 & 1023) < tail_share ? bell * (int32_t)(2 + (bits >> 42 & 3)) : bell;
}

/* A number of 2^-32 units as a float, cut to BF16's precision. */
static float to_bf16(int64_t units)
{
    float value = (float)units * 0x1p-32F;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= 0xffff0000U;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static bool read_demo(const View *view, uint64_t first_row, size_t rows, float *weights,
                      GError **error G_GNUC_UNUSED)
{
    const DemoWeights *self = (const DemoWeights *)view;
    const DemoDistribution *distribution = &self->distribution;
    int64_t centre = view->shape.rank == 1 ? INT64_C(1) << 32 : 0;
    /* The row's and the column's gain bring 16 each. */
    int64_t step = ((int64_t)distribution->deviation << 32) / (1000 * BELL_DEVIATION * 16 * 16);

    for (uint64_t row = first_row; row < first_row + rows; row++) {
        uint64_t row_seed = random_at(self->seed, row);
        int64_t gain =
            step * (int64_t)(12 + row_seed % 9) / (row < distribution->small_rows ? 4 : 1);
        for (size_t column = 0; column < view->columns; column++) {
            int32_t value = draw(random_at(row_seed, column), distribution->tail_share);
            *weights++ = to_bf16(centre + gain * value * self->column_gains[column]);
        }
    }
    return true;
}

View *demo_weights_new(const Shape *shape, uint64_t seed, const DemoDistribution *distribution)
{
    DemoWeights *self = g_malloc0(sizeof *self + shape_columns(shape) * sizeof(int32_t));
    view_init(&self->view, read_demo, shape, type_get(TYPE_BF16));
    self->seed = random_at(seed, 0);
    self->distribution = *distribution;
    for (size_t column = 0; column < self->view.columns; column++) {
        uint64_t bits = random_at(random_at(seed, 1), column);
        unsigned gain =
            (bits & 1023) < distribution->outlier_share ? distribution->outlier_gain : 1;
        self->column_gains[column] = (int32_t)(gain * (14 + (bits >> 10) % 5));
    }
    return &self->view;
}
