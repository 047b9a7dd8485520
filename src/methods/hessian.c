#include "methods/hessian.h"

#include "calib/data/corpus.h"
#include "nn/matmul.h"
#include "quant/codec.h"

#include <math.h>
#include <string.h>

/* Narrow bands skip more of the lower triangle, and wide ones multiply faster. */
enum { BANDS = 3, BAND_STEP = 192, MIRROR_TILE = 32 };

bool hessian_start(Hessian *hessian, size_t columns, GError **error)
{
    if (hessian->sums && hessian->columns == columns) {
        memset(hessian->sums, 0, columns * columns * sizeof(float));
        return true;
    }
    hessian_clear(hessian);
    *hessian = (Hessian){columns, runtime_floats(columns * columns, error)};
    return hessian->sums != NULL;
}

static bool add_run(Hessian *hessian, const float *values, size_t tokens, const Runtime *runtime,
                    GError **error)
{
    size_t columns = hessian->columns;
    size_t band = (columns + BANDS * BAND_STEP - 1) / (BANDS * BAND_STEP) * BAND_STEP;
    for (size_t first = 0; first < columns; first += band) {
        Matmul product = {.rows = MIN(band, columns - first),
                          .depth = tokens,
                          .columns = columns - first,
                          .left = {values + first, columns, true},
                          .right = {values + first, columns, false},
                          .result = hessian->sums + first * (columns + 1),
                          .stride = columns,
                          .accumulate = true};
        if (!matmul(runtime, &product, error))
            return false;
    }
    return true;
}

/* A sequence at a time, so that the size of a batch changes nothing. */
bool hessian_add(Hessian *hessian, const float *x, size_t tokens, const Runtime *runtime,
                 GError **error)
{
    for (size_t first = 0; first < tokens; first += CORPUS_LENGTH)
        if (!add_run(hessian, x + first * hessian->columns, MIN(CORPUS_LENGTH, tokens - first),
                     runtime, error))
            return false;
    return true;
}

bool hessian_finish(Hessian *hessian)
{
    size_t columns = hessian->columns;
    float *sums = hessian->sums;
    for (size_t left = 0; left < columns; left += MIRROR_TILE)
        for (size_t row = left; row < columns; row++)
            for (size_t column = left; column < MIN(left + MIRROR_TILE, row); column++)
                sums[row * columns + column] = sums[column * columns + row];
    return isfinite(codec_peak(sums, columns * columns));
}

void hessian_clear(Hessian *hessian)
{
    g_free(hessian->sums);
    *hessian = (Hessian){0};
}

void hessian_divide(Hessian *hessian, const float *scales)
{
    size_t columns = hessian->columns;
    for (size_t row = 0; row < columns; row++)
        for (size_t column = 0; column < columns; column++)
            hessian->sums[row * columns + column] /= scales[row] * scales[column];
}
