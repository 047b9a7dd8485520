#include "model/lora/merged.h"

#include "base/integers.h"
#include "quant/low_rank.h"

#include <math.h>
#include <string.h>

/* Rows are worked on in batches of about this many weights, and of at most this many rows. */
enum { BATCH_WEIGHTS = 1 << 17, BATCH_ROWS = 128 };

typedef struct {
    View view;
    const View *source;
    const View *original; /* the view under all merged views: W0 */
    LoraChange change;
    size_t width, batch_rows;
    float column_gains[]; /* m / |V|, where DoRA's magnitudes go by column */
} MergedView;

/* Set during view_read_unmerged, since the views in between know nothing of LoRAs. */
static _Thread_local bool skips_changes;

/* Some matrix rows of the tensor, all within the change's span. */
typedef struct {
    uint64_t first;
    size_t count;
    float *weights;
} MergeBatch;

/* The row of the LoRA's matrix that belongs to a row of the tensor. */
static uint64_t row_in_lora(const RowSpan *span, uint64_t tensor_row)
{
    uint64_t row = tensor_row - span->first;
    if (span->halves_swapped)
        return (row + span->count / 2) % span->count;
    if (span->head_rows == 0)
        return span->first_in_lora + row;
    uint64_t within = row % span->head_rows;
    return row - within + within % 2 * (span->head_rows / 2) + within / 2;
}

static bool read_matrix_rows(const View *view, size_t width, uint64_t first, size_t count,
                             float *weights, GError **error)
{
    size_t each = width / view->columns;
    return view_read(view, first * each, count * each, weights, error);
}

/* The dense tensor's rows for a batch, in the tensor's order. */
static bool read_dense(const LoraChange *change, size_t width, const MergeBatch *batch,
                       float *values, GError **error)
{
    const RowSpan *span = &change->span;
    size_t run = span->halves_swapped || span->head_rows > 0 ? 1 : batch->count;
    for (size_t i = 0; i < batch->count; i += run)
        if (!read_matrix_rows(change->dense.view, width, row_in_lora(span, batch->first + i), run,
                              values + i * width, error))
            return false;
    return factor_check_finite(change->dense.input, change->dense.name, values,
                               batch->count * width, error);
}

/* Copies the left factor's lines for a batch into `left`, [batch rows, rank]. */
static bool gather_left(const LoraChange *change, const MergeBatch *batch, float *left,
                        GError **error)
{
    size_t rank = change->left.rank;
    const FactorTile *tile = NULL;
    for (size_t i = 0; i < batch->count; i++) {
        uint64_t line = row_in_lora(&change->span, batch->first + i);
        if (tile && (line < tile->first_line || line >= tile->first_line + tile->lines))
            factor_release(g_steal_pointer(&tile));
        if (!tile)
            tile = factor_hold(&change->left, line, error);
        if (!tile)
            return false;
        for (size_t k = 0; k < rank; k++)
            left[i * rank + k] = tile->values[low_rank_place(rank, k, line - tile->first_line)];
    }
    g_clear_pointer(&tile, factor_release);
    return true;
}

static bool add_product(const MergedView *self, const MergeBatch *batch, double scale,
                        GError **error)
{
    const LoraChange *change = &self->change;
    size_t rank = change->left.rank;
    g_autofree float *left = g_new(float, batch->count *rank);
    if (!gather_left(change, batch, left, error))
        return false;
    for (size_t column = 0; column < self->width;) {
        const FactorTile *tile = factor_hold(&change->right, column, error);
        if (!tile)
            return false;
        low_rank_add(
            &(LowRankProduct){batch->count, rank, tile->lines, left, tile->values, (float)scale},
            batch->weights + column, self->width);
        column += tile->lines;
        factor_release(tile);
    }
    return true;
}

/* DoRA's m / |v|, from |v|^2. */
static float gain_to(float magnitude, double square)
{
    return square > 0 ? (float)(magnitude / sqrt(square)) : 0;
}

static void scale_row(float *row, size_t width, float magnitude)
{
    double square = 0;
    for (size_t j = 0; j < width; j++)
        square += (double)row[j] * row[j];
    float gain = gain_to(magnitude, square);
    for (size_t j = 0; j < width; j++)
        row[j] *= gain;
}

/* DoRA. The strength blends the weights before the change with those after it. */
static bool apply_dora(const MergedView *self, const MergeBatch *batch, GError **error)
{
    const LoraChange *change = &self->change;
    size_t width = self->width, count = batch->count * width;
    g_autofree float *after = g_memdup2(batch->weights, count * sizeof *after);
    float magnitudes[BATCH_ROWS];
    if (!add_product(self, &(MergeBatch){batch->first, batch->count, after}, change->scale,
                     error) ||
        (!change->magnitudes_by_column && !read_dense(change, 1, batch, magnitudes, error)))
        return false;
    for (size_t i = 0; i < batch->count; i++) {
        if (change->magnitudes_by_column)
            for (size_t j = 0; j < width; j++)
                after[i * width + j] *= self->column_gains[j];
        else
            scale_row(after + i * width, width, magnitudes[i]);
    }
    float strength = (float)change->strength;
    for (size_t i = 0; i < count; i++)
        batch->weights[i] = (1 - strength) * batch->weights[i] + strength * after[i];
    return true;
}

static void add_scaled(float *weights, const float *values, size_t count, double scale)
{
    for (size_t i = 0; i < count; i++)
        weights[i] += (float)scale * values[i];
}

static bool add_dense(const MergedView *self, const MergeBatch *batch, GError **error)
{
    const LoraChange *change = &self->change;
    size_t count = batch->count * self->width;
    g_autofree float *values = g_new(float, count);
    /* Subtracting W0 first leaves exactly the saved weights at a strength of 1. */
    if (change->kind == CHANGE_REPLACEMENT) {
        if (!read_matrix_rows(self->original, self->width, batch->first, batch->count, values,
                              error))
            return false;
        add_scaled(batch->weights, values, count, -change->strength);
    }
    if (!read_dense(change, self->width, batch, values, error))
        return false;
    add_scaled(batch->weights, values, count, change->strength * change->scale);
    return true;
}

static bool blend_tokens(const MergedView *self, const MergeBatch *batch, GError **error)
{
    const LoraChange *change = &self->change;
    const LoraTensor *trained = &change->dense;
    size_t width = self->width;
    float strength = (float)change->strength;
    g_autofree float *values = g_new(float, width);
    for (uint64_t i = 0; i < trained->view->rows; i++) {
        uint64_t row = change->tokens[i];
        if (row < batch->first || row >= batch->first + batch->count)
            continue;
        if (!view_read(trained->view, i, 1, values, error) ||
            !factor_check_finite(trained->input, trained->name, values, width, error))
            return false;
        float *weights = batch->weights + (row - batch->first) * width;
        for (size_t j = 0; j < width; j++)
            weights[j] = (1 - strength) * weights[j] + strength * values[j];
    }
    return true;
}

static bool read_whole_rows(const MergedView *self, uint64_t first, size_t count, float *weights,
                            GError **error)
{
    if (!read_matrix_rows(self->source, self->width, first, count, weights, error))
        return false;
    const LoraChange *change = &self->change;
    const RowSpan *span = &change->span;
    uint64_t end = MIN(first + count, span->first + span->count);
    for (uint64_t row = MAX(first, span->first); row < end; row += self->batch_rows) {
        MergeBatch batch = {row, MIN(self->batch_rows, end - row),
                            weights + (row - first) * self->width};
        bool applied;
        if (change->kind == CHANGE_TOKENS)
            applied = blend_tokens(self, &batch, error);
        else if (change->kind != CHANGE_PRODUCT)
            applied = add_dense(self, &batch, error);
        else if (change->dense.view)
            applied = apply_dora(self, &batch, error);
        else
            applied = add_product(self, &batch, change->strength * change->scale, error);
        if (!applied)
            return false;
    }
    return true;
}

static bool read_merged(const View *view, uint64_t first_row, size_t rows, float *weights,
                        GError **error)
{
    const MergedView *self = (const MergedView *)view;
    if (skips_changes)
        return view_read(self->original, first_row, rows, weights, error);
    size_t each = self->width / view->columns;
    uint64_t first = first_row / each;
    size_t count = divide_up(first_row + rows, each) - first;
    if (count * each == rows)
        return read_whole_rows(self, first, count, weights, error);

    g_autofree float *whole = g_new(float, count * self->width);
    if (!read_whole_rows(self, first, count, whole, error))
        return false;
    memcpy(weights, whole + first_row % each * view->columns, rows * view->columns * sizeof *whole);
    return true;
}

bool view_read_unmerged(const View *view, uint64_t first_row, size_t rows, float *weights,
                        GError **error)
{
    skips_changes = true;
    bool done = view_read(view, first_row, rows, weights, error);
    skips_changes = false;
    return done;
}

/* For a layer stored [inputs, outputs], DoRA's norms run down the columns, so all rows are read
 * once in advance. */
static bool find_column_gains(MergedView *self, GError **error)
{
    const LoraChange *change = &self->change;
    size_t width = self->width;
    g_autofree double *squares = g_new0(double, width);
    g_autofree float *weights = g_new(float, self->batch_rows *width);
    for (uint64_t row = 0; row < change->span.count; row += self->batch_rows) {
        MergeBatch batch = {change->span.first + row,
                            MIN(self->batch_rows, change->span.count - row), weights};
        if (!read_matrix_rows(self->source, width, batch.first, batch.count, weights, error) ||
            !add_product(self, &batch, change->scale, error))
            return false;
        for (size_t i = 0; i < batch.count * width; i++)
            squares[i % width] += (double)weights[i] * weights[i];
    }
    const LoraTensor *magnitudes = &change->dense;
    if (!view_read(magnitudes->view, 0, magnitudes->view->rows, weights, error) ||
        !factor_check_finite(magnitudes->input, magnitudes->name, weights, width, error))
        return false;
    for (size_t j = 0; j < width; j++)
        self->column_gains[j] = gain_to(weights[j], squares[j]);
    return true;
}

bool view_is_merged(const View *view)
{
    return view->read == read_merged;
}

View *view_new_merged(const View *source, const LoraChange *change, GError **error)
{
    size_t width = change->span.in_stack ? source->columns : merged_width(&source->shape);
    size_t gains = change->magnitudes_by_column ? width : 0;
    g_autofree MergedView *self = g_malloc0(sizeof *self + gains * sizeof(float));
    view_init(&self->view, read_merged, &source->shape, type_get(TYPE_F32));
    self->view.stored_type = source->stored_type;
    self->source = source;
    self->original = view_is_merged(source) ? ((const MergedView *)source)->original : source;
    self->change = *change;
    self->width = width;
    self->batch_rows = CLAMP(BATCH_WEIGHTS / width, 1, BATCH_ROWS);
    if (gains > 0 && !find_column_gains(self, error))
        return NULL;
    return &((MergedView *)g_steal_pointer(&self))->view;
}
