#include "model/experts.h"

typedef struct {
    View view;
    const View *matrices[];
} StackView;

static bool read_stack(const View *view, uint64_t first_row, size_t rows, float *weights,
                       GError **error)
{
    uint64_t height = view->shape.dims[1];
    for (size_t done = 0, count; done < rows; done += count) {
        uint64_t row = first_row + done;
        count = MIN(rows - done, height - row % height);
        if (!view_read(((const StackView *)view)->matrices[row / height], row % height, count,
                       weights + done * view->columns, error))
            return false;
    }
    return true;
}

View *view_new_stack(const View *const *matrices, size_t count)
{
    const View *first = matrices[0];
    StackView *self = g_malloc(sizeof *self + count * sizeof(const View *));
    view_init(&self->view, read_stack, &(Shape){3, {count, first->rows, first->columns}},
              first->type);
    self->view.stored_type = first->stored_type;
    for (size_t i = 0; i < count; i++) {
        self->matrices[i] = matrices[i];
        self->view.stored_bytes += view_stored_bytes(matrices[i]);
        if (matrices[i]->type != first->type)
            self->view.type = type_get(TYPE_F32);
    }
    return &self->view;
}

typedef struct {
    View view;
    const View *stack;
    uint64_t first_row;
} RowGroupView;

static bool read_expert(const View *view, uint64_t first_row, size_t rows, float *weights,
                        GError **error)
{
    const RowGroupView *self = (const RowGroupView *)view;
    return view_read(self->stack, self->first_row + first_row, rows, weights, error);
}

View *view_new_expert(const View *stack, uint64_t index)
{
    const uint64_t *dims = stack->shape.dims;
    RowGroupView *self = g_new(RowGroupView, 1);
    view_init(&self->view, read_expert, &(Shape){2, {dims[1], dims[2]}}, stack->type);
    self->view.stored_type = stack->stored_type;
    self->view.stored_bytes = view_stored_bytes(stack) / dims[0];
    self->stack = stack;
    self->first_row = index * dims[1];
    return &self->view;
}

static bool read_halves(const View *view, uint64_t first_row, size_t rows, float *weights,
                        GError **error)
{
    const RowGroupView *self = (const RowGroupView *)view;
    uint64_t height = view->shape.dims[1];
    for (size_t done = 0, count; done < rows; done += count) {
        uint64_t row = first_row + done;
        count = MIN(rows - done, height - row % height);
        if (!view_read(self->stack, self->first_row + row + row / height * height, count,
                       weights + done * view->columns, error))
            return false;
    }
    return true;
}

View *view_new_halves(const View *stack, bool second)
{
    const uint64_t *dims = stack->shape.dims;
    RowGroupView *self = g_new(RowGroupView, 1);
    view_init(&self->view, read_halves, &(Shape){3, {dims[0], dims[1] / 2, dims[2]}}, stack->type);
    self->view.stored_type = stack->stored_type;
    self->view.stored_bytes = view_stored_bytes(stack) / 2;
    self->stack = stack;
    self->first_row = second ? dims[1] / 2 : 0;
    return &self->view;
}
