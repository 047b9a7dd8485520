#include "encode/grid_sample.h"

#include "base/integers.h"
#include "encode/round_trip.h"
#include "model/lora/merged.h"
#include "quant/codec.h"
#include "quant/on_grid/small_delta.h"

#include <math.h>
#include <string.h>

/* Runs start at multiples of ROW_MULTIPLE, where tiles and groups that cross rows start too. */
enum { RUNS = 4, RUN_WEIGHTS = 2048, ROW_MULTIPLE = 128 };

/* Weights on a grid have at most this share of the typical squared error. */
#define ON_GRID_SHARE 0.25

/* Sums of squares over the runs. */
typedef struct {
    double base, base_error, blurred, blurred_error;
} RoundingErrors;

static void add_round_trip(const TensorStorage *storage, size_t rows, size_t columns,
                           Scratch *scratch, double *squares, double *errors)
{
    round_trip(storage, rows, columns, NULL, scratch);
    for (size_t i = 0; i < rows * columns; i++) {
        double weight = scratch->weights[i], error = scratch->decoded[i] - weight;
        *squares += weight * weight;
        *errors += error * error;
    }
}

/* Noise that spans a step even at 2 bits makes ordinary weights of the same size. */
static void blur_rows(float *weights, size_t rows, size_t columns)
{
    for (size_t start = 0; start < rows * columns; start += columns) {
        double squares = 0;
        for (size_t i = start; i < start + columns; i++)
            squares += (double)weights[i] * weights[i];
        float width = 1.2F * (float)sqrt(squares / (double)columns);
        for (size_t i = start; i < start + columns; i++)
            weights[i] += width * (position_noise(i) - 0.5F);
    }
}

bool grid_sample(const ExportTensor *tensor, const TensorStorage *storage, GridSample *sample,
                 GError **error)
{
    *sample = (GridSample){0};
    const Type *type = storage->type;
    const View *view = encoder_view(tensor, type);
    if (!type_can_plan(type) || type == type_get(TYPE_F32) || storage->copied || view->rows == 0 ||
        view->shape.rank < 2 || (type == view->type && view_can_copy(view)))
        return true;
    size_t columns = view->columns, rows = MIN(divide_up(RUN_WEIGHTS, columns), view->rows);
    size_t runs = MIN(RUNS, divide_up(view->rows - rows + 1, ROW_MULTIPLE)), count = rows * columns;
    g_autofree float *base = g_new(float, runs *count);
    g_autofree float *merged = g_new(float, runs *count);
    uint64_t starts = divide_up(view->rows - rows + 1, ROW_MULTIPLE);
    for (size_t run = 0; run < runs; run++) {
        uint64_t first_row = starts * run / runs * ROW_MULTIPLE;
        if (!view_read_unmerged(view, first_row, rows, base + run * count, error) ||
            !view_read(view, first_row, rows, merged + run * count, error))
            return false;
    }
    /* The encoder refuses these with its own words. */
    if (!(2 * codec_peak(base, runs * count) <= round_trip_largest(storage)))
        return true;

    RoundingErrors sums = {0};
    Scratch scratch = {0};
    scratch_reserve(&scratch, count);
    for (size_t run = 0; run < runs; run++) {
        memcpy(scratch.weights, base + run * count, count * sizeof *base);
        add_round_trip(storage, rows, columns, &scratch, &sums.base, &sums.base_error);
        blur_rows(scratch.weights, rows, columns);
        add_round_trip(storage, rows, columns, &scratch, &sums.blurred, &sums.blurred_error);
    }
    scratch_clear(&scratch);
    if (sums.blurred == 0)
        return true;
    sample->typical_error = sums.blurred_error / sums.blurred;
    sample->on_grid = sums.base_error < ON_GRID_SHARE * sample->typical_error * sums.base;
    bool any_small = false, all_small = true;
    for (size_t at = 0; at < runs * count; at += count) {
        WeightDelta change = {base + at, merged + at, 0, count, sample->typical_error};
        bool is_small = delta_is_small(&change);
        all_small &= is_small;
        any_small |= is_small && memcmp(change.base, change.merged, count * sizeof *base) != 0;
    }
    /* Every model lies on a float's grid, and few LoRAs are too small for it. */
    if (type->kind == TYPE_KIND_FLOAT)
        sample->on_grid &= any_small;
    else
        sample->stays_on_grid = sample->on_grid && all_small;
    return true;
}
