#include "model/regroup.h"

#include "base/integers.h"

#include <string.h>

typedef struct {
    View view;
    const View *source;
    uint64_t groups, first;
    uint64_t heights[];
} RegroupedView;

static RegroupedView *regrouped_new(const View *source, ViewRead *read, const Shape *shape,
                                    size_t runs)
{
    RegroupedView *self = g_malloc0(sizeof *self + runs * sizeof *self->heights);
    view_init(&self->view, read, shape, source->type);
    self->view.stored_type = source->stored_type;
    self->source = source;
    return self;
}

static bool read_reshaped(const View *view, uint64_t first_row, size_t rows, float *weights,
                          GError **error)
{
    const View *source = ((const RegroupedView *)view)->source;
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
    RegroupedView *self = regrouped_new(source, read_reshaped, shape, 0);
    self->view.stored_bytes = view_stored_bytes(source);
    return &self->view;
}

static bool read_gathered_runs(const View *view, uint64_t first_row, size_t rows, float *weights,
                               GError **error)
{
    const RegroupedView *self = (const RegroupedView *)view;
    uint64_t stride = self->source->rows / self->groups;
    for (size_t done = 0, count; done < rows; done += count) {
        uint64_t row = first_row + done, start = self->first;
        const uint64_t *height = self->heights;
        for (; row >= self->groups * *height; height++) {
            row -= self->groups * *height;
            start += *height;
        }
        count = MIN(rows - done, *height - row % *height);
        if (!view_read(self->source, row / *height * stride + start + row % *height, count,
                       weights + done * view->columns, error))
            return false;
    }
    return true;
}

View *view_new_gathered_runs(const View *source, uint64_t groups, uint64_t first,
                             const uint64_t *heights, size_t count)
{
    uint64_t rows = 0;
    for (size_t i = 0; i < count; i++)
        rows += groups * heights[i];
    RegroupedView *self =
        regrouped_new(source, read_gathered_runs, &(Shape){2, {rows, source->columns}}, count);
    self->groups = groups;
    self->first = first;
    memcpy(self->heights, heights, count * sizeof *heights);
    self->view.stored_bytes = view_stored_bytes(source) / source->rows * rows;
    return &self->view;
}
