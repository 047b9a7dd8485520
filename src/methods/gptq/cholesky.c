#include "methods/gptq/cholesky.h"

#include "base/integers.h"
#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <math.h>
#include <string.h>

/* A band of rows is solved one by one; all else is a product. A task takes some columns. */
enum { BAND = 64, TASK_COLUMNS = 256 };

/* A pivot below this share of its diagonal entry is mostly rounding error. */
#define MIN_PIVOT 1e-5F

typedef struct {
    Cholesky triangle;
    bool transposed;
    float *sides;
    size_t columns, stride;
    size_t first, count; /* the band */
} TriangularSystem;

/* Takes from the band what the rows that are already solved contribute. */
static bool subtract_solved(const TriangularSystem *all, GError **error)
{
    const Cholesky *triangle = &all->triangle;
    size_t solved = all->transposed ? 0 : all->first + all->count;
    size_t depth = all->transposed ? all->first : triangle->size - solved;
    if (depth == 0)
        return true;
    size_t corner = all->transposed ? all->first : all->first * triangle->stride + solved;
    g_autofree float *known = g_new(float, all->count * all->columns);
    Matmul product = {.rows = all->count,
                      .depth = depth,
                      .columns = all->columns,
                      .left = {triangle->values + corner, triangle->stride, all->transposed},
                      .right = {all->sides + solved * all->stride, all->stride, false},
                      .result = known,
                      .stride = all->columns};
    if (!matmul_here(&product, error))
        return false;
    for (size_t i = 0; i < all->count; i++)
        row_kernels()->add(all->sides + (all->first + i) * all->stride, known + i * all->columns,
                           -1, all->columns);
    return true;
}

static bool solve_band(const TriangularSystem *all, GError **error)
{
    if (!subtract_solved(all, error))
        return false;
    const RowKernels *kernels = row_kernels();
    size_t stride = all->triangle.stride, last = all->first + all->count - 1;
    for (size_t i = 0; i < all->count; i++) {
        size_t row = all->transposed ? all->first + i : last - i;
        float *side = all->sides + row * all->stride;
        for (size_t k = 0; k < i; k++) {
            size_t other = all->transposed ? all->first + k : last - k;
            float entry = all->triangle.values[MIN(row, other) * stride + MAX(row, other)];
            kernels->add(side, all->sides + other * all->stride, -entry, all->columns);
        }
        float inverse = 1 / all->triangle.values[row * (stride + 1)];
        for (size_t k = 0; k < all->columns; k++)
            side[k] *= inverse;
    }
    return true;
}

static TriangularSystem share_of(const TriangularSystem *all, size_t task)
{
    TriangularSystem part = *all;
    part.sides += task * TASK_COLUMNS;
    part.columns = MIN(TASK_COLUMNS, all->columns - task * TASK_COLUMNS);
    return part;
}

static bool solve_one_band(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                           GError **error)
{
    TriangularSystem part = share_of(context, task);
    return solve_band(&part, error);
}

static bool solve_all_bands(void *context, size_t task, unsigned worker G_GNUC_UNUSED,
                            GError **error)
{
    TriangularSystem part = share_of(context, task);
    size_t size = part.triangle.size, bands = divide_up(size, BAND);
    for (size_t i = 0; i < bands; i++) {
        part.first = (part.transposed ? i : bands - 1 - i) * BAND;
        part.count = MIN(BAND, size - part.first);
        if (!solve_band(&part, error))
            return false;
    }
    return true;
}

bool cholesky_solve(Cholesky triangle, bool transposed, float *sides, size_t columns,
                    const Runtime *runtime, GError **error)
{
    TriangularSystem all = {triangle, transposed, .columns = columns, .stride = columns};
    all.sides = sides;
    return runtime_spread(runtime, divide_up(columns, TASK_COLUMNS), solve_all_bands, &all, error);
}

static bool factor_corner(float *corner, size_t count, size_t stride, const float *diagonal)
{
    for (size_t i = 0; i < count; i++) {
        float *row = corner + i * stride;
        for (size_t k = 0; k < i; k++)
            row_kernels()->add(row + i, corner + k * stride + i, -corner[k * stride + i],
                               count - i);
        if (!(row[i] > MIN_PIVOT * diagonal[i]))
            return false;
        float inverse = 1 / sqrtf(row[i]);
        for (size_t k = i; k < count; k++)
            row[k] *= inverse;
    }
    return true;
}

bool cholesky_factor(float *values, size_t size, bool *definite, const Runtime *runtime,
                     GError **error)
{
    for (size_t first = 0; first < size; first += BAND) {
        size_t count = MIN(BAND, size - first);
        float diagonal[BAND];
        for (size_t i = 0; i < count; i++)
            diagonal[i] = values[(first + i) * (size + 1)];
        TriangularSystem band = {
            {values, size, size}, true, values + first, count, size, first, count};
        if (!subtract_solved(&band, error))
            return false;
        *definite = factor_corner(values + first * (size + 1), count, size, diagonal);
        if (!*definite)
            return true;
        band.sides += count;
        band.columns = size - first - count;
        if (!runtime_spread(runtime, divide_up(band.columns, TASK_COLUMNS), solve_one_band, &band,
                            error))
            return false;
        for (size_t row = first; row < first + count; row++)
            memset(values + row * size, 0, row * sizeof *values);
    }
    return true;
}
