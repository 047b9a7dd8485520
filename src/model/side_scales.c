#include "model/side_scales.h"

#include "base/embedded.h"
#include "base/json.h"

typedef struct {
    View view;
    SideScales stored;
    /* X.scale is read once, since it lies apart from the rows, perhaps across a network. */
    gint known;
    float factors[];
} SideScaledView;

Part side_part(SideScaleKind side, const Shape *weight)
{
    return (Part){side == SIDE_SCALE ? "scale" : "input_scale",
                  PART_REPLACES_WEIGHT,
                  type_get(TYPE_F32),
                  {1, {weight->rank == 3 ? weight->dims[0] : 1}}};
}

static bool read_factors(SideScaledView *self, GError **error)
{
    static GMutex lock;
    if (g_atomic_int_get(&self->known))
        return true;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) turn = g_mutex_locker_new(&lock);
    const View *scale = self->stored.sides[SIDE_SCALE];
    if (!g_atomic_int_get(&self->known) && !view_read(scale, 0, scale->rows, self->factors, error))
        return false;
    g_atomic_int_set(&self->known, true);
    return true;
}

static bool read_joined(const View *view, uint64_t first_row, size_t rows, float *weights,
                        GError **error)
{
    SideScaledView *self = (SideScaledView *)view;
    if (!read_factors(self, error) ||
        !view_read(self->stored.blocks, first_row, rows, weights, error))
        return false;
    uint64_t run = view->rows / self->stored.sides[SIDE_SCALE]->rows;
    for (size_t row = 0; row < rows; row++) {
        float factor = self->factors[(first_row + row) / run];
        for (size_t i = 0; i < view->columns; i++)
            weights[row * view->columns + i] *= factor;
    }
    return true;
}

const SideScales *side_scales_of(const View *view)
{
    return view->read == read_joined ? &((const SideScaledView *)view)->stored : NULL;
}

static const Tensor *find_side(const Model *model, const Tensor *weight, SideScaleKind side)
{
    Part part = side_part(side, &weight->view->shape);
    g_autofree char *name = part_name(weight->name, part.tail, part.naming);
    const Tensor *found = model_find(model, name);
    return found && found->view && found->view->type == part.type &&
                   shape_equal(&found->view->shape, &part.shape)
               ? found
               : NULL;
}

static bool read_blocks(const View *view, uint64_t first_row, size_t rows, void *bytes,
                        GError **error)
{
    return view_read_stored(side_scales_of(view)->blocks, first_row, rows, bytes, error);
}

View *view_new_side_scaled(SideScales stored)
{
    SideScaledView *self = g_malloc0(sizeof *self + stored.sides[SIDE_SCALE]->rows * sizeof(float));
    self->stored = stored;
    self->view = *stored.blocks;
    self->view.read = read_joined;
    self->view.read_stored = read_blocks;
    self->view.stored_bytes = view_stored_bytes(stored.blocks);
    for (SideScaleKind side = 0; side < SIDE_COUNT && stored.sides[side]; side++)
        self->view.stored_bytes += view_stored_bytes(stored.sides[side]);
    return &self->view;
}

static void join(Model *model, Tensor *weight, const Tensor *scale)
{
    SideScales stored = {.blocks = weight->view, .sides[SIDE_SCALE] = scale->view};
    for (SideScaleKind side = 0; side < SIDE_COUNT; side++) {
        Tensor *found = (Tensor *)find_side(model, weight, side);
        if (!found)
            continue;
        stored.sides[side] = found->view;
        model->weight_count -= found->view->rows;
        model_replace_view(model, found, NULL);
    }
    model_replace_view(model, weight, view_new_side_scaled(stored));
}

void side_scales_join(Model *model)
{
    g_autoptr(json_t) table = embedded_json("tensor_scales.json");
    const json_t *trained = json_object_get(json_object_get(table, "trained"),
                                            model->architecture ? model->architecture : "");
    for (Tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        const View *view = tensor->view; /* NULL for a side tensor that has been joined */
        if (!view || view->type != type_get(TYPE_NVFP4) || view->rows == 0 ||
            view->shape.rank < 2 || !g_str_has_suffix(tensor->name, ".weight"))
            continue;
        const Tensor *scale = find_side(model, tensor, SIDE_SCALE);
        if (scale && !list_has_pattern_for(trained, scale->name))
            join(model, tensor, scale);
    }
    model_drop_tensors(model);
}
