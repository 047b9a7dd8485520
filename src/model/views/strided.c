#include "model/views/strided.h"

typedef struct {
    View view;
    const View *source;
    Strides strides;
} StridedView;

/* A place in a walk over the strided elements. */
typedef struct {
    uint64_t index[SHAPE_MAX_RANK];
    uint64_t element; /* of the source */
} StridedPlace;

static StridedPlace place_of(const Strides *strides, uint64_t position)
{
    StridedPlace place = {.element = strides->offset};
    for (unsigned axis = strides->shape.rank; axis-- > 0;) {
        place.index[axis] = position % strides->shape.dims[axis];
        place.element += place.index[axis] * strides->steps[axis];
        position /= strides->shape.dims[axis];
    }
    return place;
}

static inline void advance(const Strides *strides, StridedPlace *place)
{
    for (unsigned axis = strides->shape.rank; axis-- > 0;) {
        place->element += strides->steps[axis];
        if (++place->index[axis] < strides->shape.dims[axis])
            return;
        place->element -= place->index[axis] * strides->steps[axis];
        place->index[axis] = 0;
    }
}

static bool read_strided(const View *view, uint64_t first_row, size_t rows, float *weights,
                         GError **error)
{
    const StridedView *self = (const StridedView *)view;
    size_t count = rows * view->columns, columns = self->source->columns;
    if (count == 0)
        return true;
    StridedPlace start = place_of(&self->strides, first_row * view->columns), place = start;
    uint64_t lowest = start.element, highest = start.element;
    for (size_t i = 0; i < count; i++, advance(&self->strides, &place)) {
        lowest = MIN(lowest, place.element);
        highest = MAX(highest, place.element);
    }

    uint64_t first_held = lowest / columns;
    size_t held_rows = highest / columns + 1 - first_held;
    g_autofree float *held = g_malloc_n(held_rows * columns, sizeof *held);
    if (!view_read(self->source, first_held, held_rows, held, error))
        return false;
    place = start;
    for (size_t i = 0; i < count; i++, advance(&self->strides, &place))
        weights[i] = held[place.element - first_held * columns];
    return true;
}

View *view_new_strided(const View *source, const Strides *strides)
{
    StridedView *self = g_new(StridedView, 1);
    view_init(&self->view, read_strided, &strides->shape, source->type);
    self->view.stored_type = source->stored_type;
    self->source = source;
    self->strides = *strides;
    return &self->view;
}

View *view_new_channels_first(const View *source)
{
    const Shape *stored = &source->shape;
    Strides strides = {*stored, .steps[1] = 1};
    uint64_t step = strides.shape.dims[1] = source->columns;
    for (unsigned axis = stored->rank - 1; axis >= 2; axis--) {
        strides.shape.dims[axis] = stored->dims[axis - 1];
        strides.steps[axis] = step;
        step *= stored->dims[axis - 1];
    }
    strides.steps[0] = step;
    return view_new_strided(source, &strides);
}
