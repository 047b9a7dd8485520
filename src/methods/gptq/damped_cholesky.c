#include "methods/gptq/damped_cholesky.h"

/* Every entry also grows by this share of the median, so that a dead column still counts. */
#define DIAGONAL_FLOOR 0.02F
enum { DAMPING_TRIES = 4, DAMPING_GROWTH = 10, TRANSPOSE_TILE = 16 };

static int compare_by(const void *a, const void *b, void *keys)
{
    float first = ((const float *)keys)[*(const uint32_t *)a];
    float second = ((const float *)keys)[*(const uint32_t *)b];
    return (first > second) - (first < second);
}

/* The numbers from `first`, by rising key. */
static void sort_run(uint32_t *run, size_t first, size_t count, float *keys)
{
    for (size_t i = 0; i < count; i++)
        run[i] = (uint32_t)(first + i);
    g_qsort_with_data(run, (int)count, sizeof *run, compare_by, keys);
}

/* Damping must leave something, so a median of zero gives way to the greatest, and that to 1. */
static float typical_energy(DampedCholesky *cholesky)
{
    sort_run(cholesky->order, 0, cholesky->size, cholesky->damped_diagonal);
    float median = cholesky->damped_diagonal[cholesky->order[cholesky->size / 2]];
    float greatest = cholesky->damped_diagonal[cholesky->order[cholesky->size - 1]];
    return greatest > 0x1p-60F ? MAX(median, greatest * 0x1p-30F) : 1;
}

/* A new array of the energy of each run of elements. */
static float *run_energies(const DampedCholesky *cholesky, size_t length)
{
    float *totals = g_new0(float, cholesky->size / length);
    for (size_t i = 0; i < cholesky->size; i++)
        totals[i / length] += cholesky->damped_diagonal[i];
    return totals;
}

static void find_order(DampedCholesky *cholesky)
{
    size_t vector = cholesky->vector_size, groups = cholesky->size / cholesky->group_size;
    size_t each = cholesky->group_size / vector;
    g_autofree float *of_groups = run_energies(cholesky, cholesky->group_size);
    g_autofree float *of_vectors = run_energies(cholesky, vector);
    g_autofree uint32_t *ranking = g_new0(uint32_t, groups);
    g_autofree uint32_t *vectors = g_new0(uint32_t, groups * each);
    sort_run(ranking, 0, groups, of_groups);
    for (size_t i = 0; i < groups; i++)
        sort_run(vectors + i * each, ranking[i] * each, each, of_vectors);
    for (size_t place = 0; place < cholesky->size; place++)
        cholesky->order[place] = (uint32_t)(vectors[place / vector] * vector + place % vector);
}

typedef struct {
    DampedCholesky *cholesky;
    const Hessian *hessian;
    float damping;
} DampedFill;

static void fill_row(const void *context, size_t place)
{
    const DampedFill *filling = context;
    const DampedCholesky *cholesky = filling->cholesky;
    const float *sums = filling->hessian->sums + cholesky->order[place] * cholesky->size;
    float *row = cholesky->factor + place * cholesky->size;
    float scale = cholesky->diagonal ? 0 : 1 / cholesky->median;
    for (size_t i = 0; i < cholesky->size; i++)
        row[i] = sums[cholesky->order[i]] * scale;
    row[place] = cholesky->damped_diagonal[cholesky->order[place]] * (1 + filling->damping);
}

bool damped_cholesky_find(DampedCholesky *cholesky, const Hessian *hessian, size_t group,
                          size_t vector, float damping, const Runtime *runtime, GError **error)
{
    size_t size = hessian->columns;
    damped_cholesky_clear(cholesky);
    *cholesky = (DampedCholesky){size, group, vector, g_new0(uint32_t, size),
                                 .damped_diagonal = g_new0(float, size)};
    cholesky->factor = runtime_floats(size * size, error);
    if (!cholesky->factor)
        return false;
    for (size_t i = 0; i < size; i++)
        cholesky->damped_diagonal[i] = MAX(hessian_diagonal(hessian, i), 0);
    cholesky->median = typical_energy(cholesky);
    for (size_t i = 0; i < size; i++)
        cholesky->damped_diagonal[i] =
            cholesky->damped_diagonal[i] / cholesky->median + DIAGONAL_FLOOR;
    find_order(cholesky);

    DampedFill filling = {cholesky, hessian, damping};
    bool definite = false;
    for (unsigned tries = 0; !definite && !cholesky->diagonal; tries++) {
        cholesky->diagonal = tries == DAMPING_TRIES;
        if (!runtime_each_row(runtime, size, fill_row, &filling, error) ||
            !cholesky_factor(cholesky->factor, size, &definite, runtime, error))
            return false;
        filling.damping *= DAMPING_GROWTH;
    }
    return true;
}

void damped_cholesky_clear(DampedCholesky *cholesky)
{
    g_free(cholesky->order);
    g_free(cholesky->factor);
    g_free(cholesky->damped_diagonal);
    *cholesky = (DampedCholesky){0};
}

void damped_cholesky_costs(const DampedCholesky *cholesky, float *costs)
{
    for (size_t place = 0; place < cholesky->size; place++) {
        float root = cholesky->factor[place * (cholesky->size + 1)];
        costs[cholesky->order[place]] = root * root;
    }
}

bool damped_cholesky_add_solution(const DampedCholesky *cholesky, const float *cross_term,
                                  float share, float *weights, size_t rows, const Runtime *runtime,
                                  GError **error)
{
    size_t size = cholesky->size;
    g_autofree float *solution = runtime_floats(size * rows, error);
    if (!solution)
        return false;
    for (size_t place = 0; place < size; place++)
        for (size_t row = 0; row < rows; row++)
            solution[place * rows + row] =
                cross_term[cholesky->order[place] * rows + row] / cholesky->median;
    Cholesky factor = damped_cholesky_triangle(cholesky, 0, size);
    if (!cholesky_solve(factor, true, solution, rows, runtime, error) ||
        !cholesky_solve(factor, false, solution, rows, runtime, error))
        return false;
    for (size_t top = 0; top < rows; top += TRANSPOSE_TILE)
        for (size_t place = 0; place < size; place++)
            for (size_t row = top; row < MIN(rows, top + TRANSPOSE_TILE); row++)
                weights[row * size + cholesky->order[place]] +=
                    share * solution[place * rows + row];
    return true;
}
