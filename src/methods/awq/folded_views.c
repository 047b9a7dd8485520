#include "methods/awq/folded_views.h"

typedef struct {
    View view;
    const View *source, *scales;
    float offset;
} FoldedView;

static View *stack(const View *source, ViewRead *read, const View *scales, float offset)
{
    FoldedView *self = g_new(FoldedView, 1);
    *self = (FoldedView){.source = source, .scales = scales, .offset = offset};
    view_init(&self->view, read, &source->shape, type_get(TYPE_F32));
    self->view.stored_type = source->stored_type;
    return &self->view;
}

static bool read_multiplied(const View *view, uint64_t first_row, size_t rows, float *weights,
                            GError **error)
{
    const FoldedView *self = (const FoldedView *)view;
    g_autofree float *scales = g_new(float, view->columns);
    if (!view_read(self->scales, 0, view->columns, scales, error) ||
        !view_read(self->source, first_row, rows, weights, error))
        return false;
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < view->columns; i++)
            weights[row * view->columns + i] *= scales[i];
    return true;
}

View *view_new_multiplied(const View *source, const View *scales)
{
    return stack(source, read_multiplied, scales, 0);
}

static bool read_rows_divided(const View *view, uint64_t first_row, size_t rows, float *weights,
                              GError **error)
{
    const FoldedView *self = (const FoldedView *)view;
    if (!view_read(self->source, first_row, rows, weights, error))
        return false;
    uint64_t spared = view->rows - self->scales->rows, first = MAX(first_row, spared);
    if (first >= first_row + rows)
        return true;
    size_t count = first_row + rows - first;
    g_autofree float *scales = g_new(float, count);
    if (!view_read(self->scales, first - spared, count, scales, error))
        return false;
    float *value = weights + (first - first_row) * view->columns;
    for (size_t row = 0; row < count; row++)
        for (size_t i = 0; i < view->columns; i++, value++)
            *value = (*value + self->offset) / scales[row] - self->offset;
    return true;
}

View *view_new_rows_divided(const View *source, const View *scales, float offset)
{
    return stack(source, read_rows_divided, scales, offset);
}
