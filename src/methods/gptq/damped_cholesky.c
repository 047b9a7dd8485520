#include "methods/gptq/damped_cholesky.h"

/* Every entry also grows by this share of the median, so that a dead column still counts. */
#define FLOOR_SHARE 0.02F
enum { DAMPING_TRIES = 4, DAMPING_GROWTH = 10, SHIFT_TILE = 16 };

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
static float typical_energy(Metric *metric)
{
    sort_run(metric->order, 0, metric->size, metric->energies);
    float median = metric->energies[metric->order[metric->size / 2]];
    float greatest = metric->energies[metric->order[metric->size - 1]];
    return greatest > 0x1p-60F ? MAX(median, greatest * 0x1p-30F) : 1;
}

/* A new array of the energy of each run of elements. */
static float *run_energies(const Metric *metric, size_t length)
{
    float *totals = g_new0(float, metric->size / length);
    for (size_t i = 0; i < metric->size; i++)
        totals[i / length] += metric->energies[i];
    return totals;
}

static void find_order(Metric *metric)
{
    size_t vector = metric->vector, groups = metric->size / metric->group;
    size_t each = metric->group / vector;
    g_autofree float *of_groups = run_energies(metric, metric->group);
    g_autofree float *of_vectors = run_energies(metric, vector);
    g_autofree uint32_t *ranking = g_new0(uint32_t, groups);
    g_autofree uint32_t *vectors = g_new0(uint32_t, groups * each);
    sort_run(ranking, 0, groups, of_groups);
    for (size_t i = 0; i < groups; i++)
        sort_run(vectors + i * each, ranking[i] * each, each, of_vectors);
    for (size_t place = 0; place < metric->size; place++)
        metric->order[place] = (uint32_t)(vectors[place / vector] * vector + place % vector);
}

typedef struct {
    Metric *metric;
    const Covariance *covariance;
    float damping;
} Filling;

static void fill_row(const void *context, size_t place)
{
    const Filling *filling = context;
    const Metric *metric = filling->metric;
    const float *sums = filling->covariance->sums + metric->order[place] * metric->size;
    float *row = metric->factor + place * metric->size;
    float scale = metric->diagonal ? 0 : 1 / metric->unit;
    for (size_t i = 0; i < metric->size; i++)
        row[i] = sums[metric->order[i]] * scale;
    row[place] = metric->energies[metric->order[place]] * (1 + filling->damping);
}

bool metric_find_for_vectors(Metric *metric, const Covariance *covariance, size_t group,
                             size_t vector, float damping, const Runtime *runtime, GError **error)
{
    size_t size = covariance->columns;
    metric_clear(metric);
    *metric =
        (Metric){size, group, vector, g_new0(uint32_t, size), .energies = g_new0(float, size)};
    if (!(metric->factor = runtime_floats(size * size, error)))
        return false;
    for (size_t i = 0; i < size; i++)
        metric->energies[i] = MAX(covariance_energy(covariance, i), 0);
    metric->unit = typical_energy(metric);
    for (size_t i = 0; i < size; i++)
        metric->energies[i] = metric->energies[i] / metric->unit + FLOOR_SHARE;
    find_order(metric);

    Filling filling = {metric, covariance, damping};
    bool definite = false;
    for (unsigned tries = 0; !definite && !metric->diagonal; tries++) {
        metric->diagonal = tries == DAMPING_TRIES;
        if (!runtime_each_row(runtime, size, fill_row, &filling, error) ||
            !triangle_factor(metric->factor, size, &definite, runtime, error))
            return false;
        filling.damping *= DAMPING_GROWTH;
    }
    return true;
}

void metric_clear(Metric *metric)
{
    g_free(metric->order);
    g_free(metric->factor);
    g_free(metric->energies);
    *metric = (Metric){0};
}

void metric_costs(const Metric *metric, float *costs)
{
    for (size_t place = 0; place < metric->size; place++) {
        float root = metric->factor[place * (metric->size + 1)];
        costs[metric->order[place]] = root * root;
    }
}

bool metric_shift(const Metric *metric, const float *pulls, float share, float *weights,
                  size_t rows, const Runtime *runtime, GError **error)
{
    size_t size = metric->size;
    g_autofree float *shifts = runtime_floats(size * rows, error);
    if (!shifts)
        return false;
    for (size_t place = 0; place < size; place++)
        for (size_t row = 0; row < rows; row++)
            shifts[place * rows + row] = pulls[metric->order[place] * rows + row] / metric->unit;
    Triangle factor = metric_triangle(metric, 0, size);
    if (!triangle_solve(factor, true, shifts, rows, runtime, error) ||
        !triangle_solve(factor, false, shifts, rows, runtime, error))
        return false;
    for (size_t top = 0; top < rows; top += SHIFT_TILE)
        for (size_t place = 0; place < size; place++)
            for (size_t row = top; row < MIN(rows, top + SHIFT_TILE); row++)
                weights[row * size + metric->order[place]] += share * shifts[place * rows + row];
    return true;
}
