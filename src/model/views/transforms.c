#include "model/views/transforms.h"

#include <math.h>
#include <string.h>

typedef struct {
    View view;
    const View *source;
    union {
        size_t head_rows;
        float addend;
        HeadTiling tiling;
        uint64_t picked[2];
        const View *divisors, *factors;
    };
} TransformView;

static TransformView *transform_new(const View *source, ViewRead *read, const Shape *shape,
                                    const Type *type)
{
    TransformView *transform = g_new0(TransformView, 1);
    view_init(&transform->view, read, shape, type);
    if (type == source->type)
        transform->view.stored_type = source->stored_type;
    transform->source = source;
    return transform;
}

static bool read_interleaved(const View *view, uint64_t first_row, size_t rows, float *weights,
                             GError **error)
{
    const TransformView *self = (const TransformView *)view;
    size_t head = self->head_rows;
    size_t columns = view->columns;
    g_autofree float *run = g_new(float, (MIN(rows, head) + 1) / 2 * columns);

    for (size_t done = 0; done < rows;) {
        size_t start = (first_row + done) % head;
        uint64_t head_start = first_row + done - start;
        size_t count = MIN(rows - done, head - start);
        /* Every second row that is wanted from this head makes one run in the source. */
        for (size_t skip = 0; skip < MIN(count, 2); skip++) {
            size_t row = start + skip;
            size_t length = (count - skip + 1) / 2;
            if (!view_read(self->source, head_start + row % 2 * (head / 2) + row / 2, length, run,
                           error))
                return false;
            for (size_t i = 0; i < length; i++)
                memcpy(weights + (done + skip + 2 * i) * columns, run + i * columns,
                       columns * sizeof *run);
        }
        done += count;
    }
    return true;
}

uint64_t view_source_row(const View *view, uint64_t row)
{
    if (view->read != read_interleaved)
        return row;
    size_t head = ((const TransformView *)view)->head_rows, within = row % head;
    return row - within + within % 2 * (head / 2) + within / 2;
}

static ViewRun locate_interleaved(const View *view, uint64_t first)
{
    uint64_t row = view_source_row(view, first / view->columns), column = first % view->columns;
    return (ViewRun){((const TransformView *)view)->source, row * view->columns + column,
                     view->columns - column};
}

View *view_new_interleaved(const View *source, size_t head_rows)
{
    TransformView *self = transform_new(source, read_interleaved, &source->shape, source->type);
    self->view.locate = locate_interleaved;
    self->head_rows = head_rows;
    return &self->view;
}

static bool read_deinterleaved(const View *view, uint64_t first_row, size_t rows, float *weights,
                               GError **error)
{
    const TransformView *self = (const TransformView *)view;
    size_t half = self->head_rows / 2;
    for (size_t done = 0; done < rows; done++) {
        size_t within = (first_row + done) % self->head_rows;
        uint64_t from = first_row + done - within + within % half * 2 + within / half;
        if (!view_read(self->source, from, 1, weights + done * view->columns, error))
            return false;
    }
    return true;
}

View *view_new_deinterleaved(const View *source, size_t head_rows)
{
    TransformView *self = transform_new(source, read_deinterleaved, &source->shape, source->type);
    self->view.stored_bytes = view_stored_bytes(source);
    self->head_rows = head_rows;
    return &self->view;
}

static size_t source_head(const HeadTiling *tiling, size_t head)
{
    return head % tiling->key_heads * (tiling->heads / tiling->key_heads) +
           head / tiling->key_heads;
}

static bool read_tiled_rows(const View *view, uint64_t first_row, size_t rows, float *weights,
                            GError **error)
{
    const TransformView *self = (const TransformView *)view;
    size_t width = self->tiling.head_dim;
    uint64_t start = view->rows - self->tiling.heads * width;
    for (size_t done = 0, count; done < rows; done += count) {
        uint64_t row = first_row + done, from = row, run = start - row;
        if (row >= start) {
            size_t within = (row - start) % width;
            from = start + source_head(&self->tiling, (row - start) / width) * width + within;
            run = width - within;
        }
        count = MIN(rows - done, run);
        if (!view_read(self->source, from, count, weights + done * view->columns, error))
            return false;
    }
    return true;
}

static bool read_tiled_columns(const View *view, uint64_t first_row, size_t rows, float *weights,
                               GError **error)
{
    const TransformView *self = (const TransformView *)view;
    size_t width = self->tiling.head_dim, count = self->tiling.heads * width;
    if (!view_read(self->source, first_row, rows, weights, error))
        return false;
    g_autofree float *grouped = g_new(float, count);
    for (size_t row = 0; row < rows; row++) {
        float *heads = weights + (row + 1) * view->columns - count;
        memcpy(grouped, heads, count * sizeof *heads);
        for (size_t head = 0; head < self->tiling.heads; head++)
            memcpy(heads + head * width, grouped + source_head(&self->tiling, head) * width,
                   width * sizeof *heads);
    }
    return true;
}

/* The heads are the last elements of each row, or else of the whole matrix. */
static ViewRun locate_tiled(const View *view, uint64_t first)
{
    const TransformView *self = (const TransformView *)view;
    const HeadTiling *tiling = &self->tiling;
    uint64_t head_size = tiling->head_dim * (tiling->columns ? 1 : view->columns);
    uint64_t period = view->columns * (tiling->columns ? 1 : view->rows);
    uint64_t start = first - first % period + period - tiling->heads * head_size;
    if (first < start)
        return (ViewRun){self->source, first, start - first};
    uint64_t head = source_head(tiling, (first - start) / head_size);
    uint64_t within = (first - start) % head_size;
    return (ViewRun){self->source, start + head * head_size + within, head_size - within};
}

View *view_new_tiled(const View *source, HeadTiling tiling)
{
    TransformView *self =
        transform_new(source, tiling.columns ? read_tiled_columns : read_tiled_rows, &source->shape,
                      source->type);
    self->view.stored_bytes = view_stored_bytes(source);
    self->view.locate = locate_tiled;
    self->tiling = tiling;
    return &self->view;
}

static bool read_unchanged(const View *view, uint64_t first_row, size_t rows, float *weights,
                           GError **error)
{
    return view_read(((const TransformView *)view)->source, first_row, rows, weights, error);
}

static ViewRun locate_unchanged(const View *view, uint64_t first)
{
    return (ViewRun){((const TransformView *)view)->source, first,
                     shape_elements(&view->shape) - first};
}

View *view_new_unchanged(const View *source, const Shape *shape)
{
    View *view = &transform_new(source, read_unchanged, shape, source->type)->view;
    view->locate = locate_unchanged;
    return view;
}

View *view_new_widened(const View *source)
{
    View *view = &transform_new(source, read_unchanged, &source->shape, type_get(TYPE_F32))->view;
    view->stored_type = source->stored_type;
    return view;
}

static bool read_divided(const View *view, uint64_t first_row, size_t rows, float *weights,
                         GError **error)
{
    const TransformView *self = (const TransformView *)view;
    g_autofree float *divisors = g_new(float, view->columns);
    if (!view_read(self->divisors, 0, view->columns, divisors, error) ||
        !view_read(self->source, first_row, rows, weights, error))
        return false;
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < view->columns; i++)
            weights[row * view->columns + i] /= divisors[i];
    return true;
}

View *view_new_divided(const View *source, const View *divisors)
{
    TransformView *self = transform_new(source, read_divided, &source->shape, type_get(TYPE_F32));
    self->view.stored_type = source->stored_type;
    self->divisors = divisors;
    return &self->view;
}

static bool read_scaled_runs(const View *view, uint64_t first_row, size_t rows, float *weights,
                             GError **error)
{
    const TransformView *self = (const TransformView *)view;
    g_autofree float *factors = g_new(float, self->factors->rows);
    if (!view_read(self->factors, 0, self->factors->rows, factors, error) ||
        !view_read(self->source, first_row, rows, weights, error))
        return false;
    uint64_t run = view->rows / self->factors->rows;
    for (size_t row = 0; row < rows; row++) {
        float factor = factors[(first_row + row) / run];
        for (size_t i = 0; i < view->columns; i++)
            weights[row * view->columns + i] *= factor;
    }
    return true;
}

View *view_new_scaled_runs(const View *source, const View *factors)
{
    TransformView *self =
        transform_new(source, read_scaled_runs, &source->shape, type_get(TYPE_F32));
    self->view.stored_type = source->stored_type;
    self->factors = factors;
    return &self->view;
}

static bool read_shifted(const View *view, uint64_t first_row, size_t rows, float *weights,
                         GError **error)
{
    const TransformView *self = (const TransformView *)view;
    if (!view_read(self->source, first_row, rows, weights, error))
        return false;
    for (size_t i = 0; i < rows * view->columns; i++)
        weights[i] += self->addend;
    return true;
}

View *view_new_shifted(const View *source, float addend)
{
    TransformView *self = transform_new(source, read_shifted, &source->shape, type_get(TYPE_F32));
    self->addend = addend;
    return &self->view;
}

static bool read_negative_exponential(const View *view, uint64_t first_row, size_t rows,
                                      float *weights, GError **error)
{
    if (!read_unchanged(view, first_row, rows, weights, error))
        return false;
    for (size_t i = 0; i < rows * view->columns; i++)
        weights[i] = -expf(weights[i]);
    return true;
}

View *view_new_negative_exponential(const View *source)
{
    return &transform_new(source, read_negative_exponential, &source->shape, type_get(TYPE_F32))
                ->view;
}

static bool read_softplus(const View *view, uint64_t first_row, size_t rows, float *weights,
                          GError **error)
{
    if (!read_unchanged(view, first_row, rows, weights, error))
        return false;
    /* In this form exp cannot overflow. */
    for (size_t i = 0; i < rows * view->columns; i++)
        weights[i] = MAX(weights[i], 0) + log1pf(expf(-fabsf(weights[i])));
    return true;
}

View *view_new_softplus(const View *source)
{
    return &transform_new(source, read_softplus, &source->shape, type_get(TYPE_F32))->view;
}

View *view_new_matrix_of_rows(const View *source)
{
    return view_new_unchanged(source, &(Shape){2, {source->rows, source->columns}});
}

View *view_new_first_rows(const View *source, uint64_t rows)
{
    Shape shape = {2, {rows, source->columns}};
    if (source->shape.rank == 1)
        shape = (Shape){1, {rows * source->columns}};
    View *view = view_new_unchanged(source, &shape);
    view->input = source->input;
    view->offset = source->offset;
    return view;
}

static bool read_mean_rows(const View *view, uint64_t first_row G_GNUC_UNUSED, size_t rows,
                           float *weights, GError **error)
{
    size_t columns = view->columns;
    g_autofree float *all = g_new(float, view->rows *columns);
    if (!view_read(((const TransformView *)view)->source, 0, view->rows, all, error))
        return false;
    for (size_t i = 0; i < rows * columns; i++) {
        weights[i] = 0;
        for (uint64_t row = 0; row < view->rows; row++)
            weights[i] += all[row * columns + i % columns] / (float)view->rows;
    }
    return true;
}

View *view_new_mean_rows(const View *source)
{
    return &transform_new(source, read_mean_rows, &source->shape, type_get(TYPE_F32))->view;
}

static bool read_two_rows(const View *view, uint64_t first_row, size_t rows, float *weights,
                          GError **error)
{
    const TransformView *self = (const TransformView *)view;
    for (size_t i = 0; i < rows; i++) {
        uint64_t row = self->picked[first_row + i];
        float *values = weights + i * view->columns;
        if (row == VIEW_ZERO_ROW)
            memset(values, 0, view->columns * sizeof *values);
        else if (!view_read(self->source, row, 1, values, error))
            return false;
    }
    return true;
}

View *view_new_two_rows(const View *source, uint64_t first, uint64_t second)
{
    TransformView *self =
        transform_new(source, read_two_rows, &(Shape){2, {2, source->columns}}, source->type);
    self->picked[0] = first;
    self->picked[1] = second;
    return &self->view;
}

typedef struct {
    View view;
    float values[];
} ConstantView;

static bool read_constant(const View *view, uint64_t first_row, size_t rows, float *weights,
                          GError **error G_GNUC_UNUSED)
{
    memcpy(weights, ((const ConstantView *)view)->values + first_row * view->columns,
           rows * view->columns * sizeof *weights);
    return true;
}

static View *view_new_constant(const float *values, const Shape *shape)
{
    size_t size = shape_elements(shape) * sizeof *values;
    ConstantView *self = g_malloc0(sizeof *self + size);
    view_init(&self->view, read_constant, shape, type_get(TYPE_F32));
    memcpy(self->values, values, size);
    return &self->view;
}

View *view_new_vector(const float *values, size_t count)
{
    return view_new_constant(values, &(Shape){1, {count}});
}

View *view_new_matrix(const float *values, size_t rows, size_t columns)
{
    return view_new_constant(values, &(Shape){2, {rows, columns}});
}

View *view_new_ones(size_t count)
{
    g_autofree float *ones = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        ones[i] = 1;
    View *view = view_new_vector(ones, count);
    view->type = view->stored_type = type_get(TYPE_F16);
    return view;
}
