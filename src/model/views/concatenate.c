#include "model/views/concatenate.h"

#include <string.h>

typedef struct {
    View view;
    size_t count;
    const View *matrices[];
} ConcatenatedView;

static View *concatenated_new(ViewRead *read, const Shape *shape, const View *const *matrices,
                              size_t count)
{
    ConcatenatedView *self = g_malloc(sizeof *self + count * sizeof(const View *));
    view_init(&self->view, read, shape, matrices[0]->type);
    self->view.stored_type = matrices[0]->stored_type;
    self->count = count;
    for (size_t i = 0; i < count; i++) {
        self->matrices[i] = matrices[i];
        self->view.stored_bytes += view_stored_bytes(matrices[i]);
        if (matrices[i]->type != matrices[0]->type)
            self->view.type = type_get(TYPE_F32);
    }
    return &self->view;
}

static bool read_rows(const View *view, uint64_t first_row, size_t rows, float *weights,
                      GError **error)
{
    const ConcatenatedView *self = (const ConcatenatedView *)view;
    for (size_t i = 0; i < self->count && rows > 0; i++) {
        const View *matrix = self->matrices[i];
        uint64_t skipped = MIN(first_row, matrix->rows);
        size_t count = MIN(rows, matrix->rows - skipped);
        if (count > 0 && !view_read(matrix, skipped, count, weights, error))
            return false;
        first_row -= skipped;
        rows -= count;
        weights += count * view->columns;
    }
    return true;
}

View *view_new_concatenated_rows(const View *const *matrices, size_t count)
{
    Shape shape = {2, {0, matrices[0]->columns}};
    for (size_t i = 0; i < count; i++)
        shape.dims[0] += matrices[i]->rows;
    return concatenated_new(read_rows, &shape, matrices, count);
}

static bool read_columns(const View *view, uint64_t first_row, size_t rows, float *weights,
                         GError **error)
{
    const ConcatenatedView *self = (const ConcatenatedView *)view;
    size_t columns = view->columns / self->count;
    g_autofree float *part = g_new(float, rows *columns);
    for (size_t i = 0; i < self->count; i++) {
        if (!view_read(self->matrices[i], first_row, rows, part, error))
            return false;
        for (size_t row = 0; row < rows; row++)
            memcpy(weights + row * view->columns + i * columns, part + row * columns,
                   columns * sizeof *part);
    }
    return true;
}

View *view_new_concatenated_columns(const View *left, const View *right)
{
    return concatenated_new(read_columns, &(Shape){2, {left->rows, 2 * left->columns}},
                            (const View *[]){left, right}, 2);
}

static bool read_stack(const View *view, uint64_t first_row, size_t rows, float *weights,
                       GError **error)
{
    uint64_t height = view->shape.dims[1];
    for (size_t done = 0, count; done < rows; done += count) {
        uint64_t row = first_row + done;
        count = MIN(rows - done, height - row % height);
        if (!view_read(((const ConcatenatedView *)view)->matrices[row / height], row % height,
                       count, weights + done * view->columns, error))
            return false;
    }
    return true;
}

static ViewRun locate_in_stack(const View *view, uint64_t first)
{
    uint64_t size = view->shape.dims[1] * view->columns;
    return (ViewRun){((const ConcatenatedView *)view)->matrices[first / size], first % size,
                     size - first % size};
}

View *view_new_stack(const View *const *matrices, size_t count)
{
    Shape shape = {3, {count, matrices[0]->rows, matrices[0]->columns}};
    View *view = concatenated_new(read_stack, &shape, matrices, count);
    view->locate = locate_in_stack;
    return view;
}
