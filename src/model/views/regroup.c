#include "model/views/regroup.h"

#include "base/integers.h"

#include <string.h>

typedef struct {
    View view;
    const View *source;
} ReshapedView;

static bool read_reshaped(const View *view, uint64_t first_row, size_t rows, float *weights,
                          GError **error)
{
    const View *source = ((const ReshapedView *)view)->source;
    uint64_t start = first_row * view->columns, count = rows * view->columns;
    uint64_t first = start / source->columns;
    size_t covering = divide_up(start + count, source->columns) - first;
    g_autofree float *values = g_new(float, covering * source->columns);
    if (!view_read(source, first, covering, values, error))
        return false;
    memcpy(weights, values + start % source->columns, count * sizeof *weights);
    return true;
}

View *view_new_reshaped(const View *source, const Shape *shape)
{
    ReshapedView *self = g_new(ReshapedView, 1);
    view_init(&self->view, read_reshaped, shape, source->type);
    self->view.stored_type = source->stored_type;
    self->view.stored_bytes = view_stored_bytes(source);
    self->source = source;
    return &self->view;
}

typedef struct {
    View view;
    const View *source;
    uint64_t groups, first;
    uint64_t heights[];
} GatheredView;

/* The source's rows from the view's `row` to the end of its run. */
typedef struct {
    uint64_t first, count;
} SourceRows;

static SourceRows source_rows(const GatheredView *self, uint64_t row)
{
    uint64_t stride = self->source->rows / self->groups, start = self->first;
    const uint64_t *height = self->heights;
    for (; row >= self->groups * *height; height++) {
        row -= self->groups * *height;
        start += *height;
    }
    return (SourceRows){row / *height * stride + start + row % *height, *height - row % *height};
}

static bool read_gathered(const View *view, uint64_t first_row, size_t rows, float *weights,
                          GError **error)
{
    const GatheredView *self = (const GatheredView *)view;
    for (size_t done = 0, count; done < rows; done += count) {
        SourceRows run = source_rows(self, first_row + done);
        count = MIN(rows - done, run.count);
        if (!view_read(self->source, run.first, count, weights + done * view->columns, error))
            return false;
    }
    return true;
}

static ViewRun locate_gathered(const View *view, uint64_t first)
{
    const GatheredView *self = (const GatheredView *)view;
    SourceRows run = source_rows(self, first / view->columns);
    uint64_t column = first % view->columns;
    return (ViewRun){self->source, run.first * view->columns + column,
                     run.count * view->columns - column};
}

View *view_new_gathered_runs(const View *source, uint64_t groups, uint64_t first,
                             const uint64_t *heights, size_t count)
{
    uint64_t kept = 0; /* rows of each group */
    for (size_t i = 0; i < count; i++)
        kept += heights[i];
    GatheredView *self = g_malloc(sizeof *self + count * sizeof *heights);
    view_init(&self->view, read_gathered, &(Shape){2, {groups * kept, source->columns}},
              source->type);
    self->view.stored_type = source->stored_type;
    self->view.locate = locate_gathered;
    uint64_t bytes = view_stored_bytes(source), stride = source->rows / groups;
    self->view.stored_bytes = bytes / stride * kept + bytes % stride * kept / stride;
    self->source = source;
    self->groups = groups;
    self->first = first;
    memcpy(self->heights, heights, count * sizeof *heights);
    return &self->view;
}

View *view_new_row_groups(const View *source, uint64_t groups, uint64_t first, uint64_t count)
{
    View *view = view_new_gathered_runs(source, groups, first, &count, 1);
    view->shape = (Shape){3, {groups, count, source->columns}};
    return view;
}

View *view_new_row_range(const View *source, uint64_t first, uint64_t count)
{
    return view_new_gathered_runs(source, 1, first, &count, 1);
}

View *view_new_expert(const View *stack, uint64_t index)
{
    return view_new_row_range(stack, index * stack->shape.dims[1], stack->shape.dims[1]);
}

View *view_new_halves(const View *stack, bool second)
{
    uint64_t half = stack->shape.dims[1] / 2;
    return view_new_row_groups(stack, stack->shape.dims[0], second ? half : 0, half);
}

typedef struct {
    View view;
    const View *source;
    bool odd;
} AlternateView;

static bool read_alternate(const View *view, uint64_t first_row, size_t rows, float *weights,
                           GError **error)
{
    const AlternateView *self = (const AlternateView *)view;
    size_t count = rows * view->columns;
    /* An output is a row of a stack, or one number of the biases. */
    size_t output = view->shape.rank == 3 ? view->columns : 1;
    size_t source_rows = view->shape.rank == 3 ? 2 : 1;
    g_autofree float *both = g_new(float, 2 * count);
    if (!view_read(self->source, first_row * source_rows, rows * source_rows, both, error))
        return false;
    for (size_t at = 0; at < count; at += output)
        memcpy(weights + at, both + 2 * at + (self->odd ? output : 0), output * sizeof *weights);
    return true;
}

static ViewRun locate_alternate(const View *view, uint64_t first)
{
    const AlternateView *self = (const AlternateView *)view;
    uint64_t output = view->shape.rank == 3 ? view->columns : 1, within = first % output;
    return (ViewRun){self->source, (first / output * 2 + self->odd) * output + within,
                     output - within};
}

View *view_new_alternate(const View *fused, bool odd)
{
    AlternateView *self = g_new(AlternateView, 1);
    *self = (AlternateView){.source = fused, .odd = odd};
    Shape shape = fused->shape;
    shape.dims[1] /= 2;
    view_init(&self->view, read_alternate, &shape, fused->type);
    self->view.stored_type = fused->stored_type;
    self->view.locate = locate_alternate;
    self->view.stored_bytes = view_stored_bytes(fused) / 2;
    return &self->view;
}
