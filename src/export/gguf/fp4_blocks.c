#include "export/gguf/fp4_blocks.h"

#include "model/side_scales.h"
#include "model/views/transforms.h"
#include "quant/codec.h"

typedef struct {
    View view;
    const View *weights; /* the same tensor as floats, whose runs lead to the layers */
} RepackedView;

/* The layer that a run is of, if its format can give it as whole blocks of the type; or NULL. */
static const StoredLayer *layer_of(ViewRun run, const Type *type)
{
    const StoredLayer *layer = run.view->layer;
    if (!layer || !layer->format->read_blocks || type_counterpart(layer->scheme.type) != type ||
        view_is_transposed(run.view))
        return NULL;
    return type_fits(type, run.first) && type_fits(type, run.count) ? layer : NULL;
}

static bool read_blocks(const View *view, uint64_t first_row, size_t rows, void *bytes,
                        GError **error)
{
    uint64_t first = first_row * view->columns, count = rows * view->columns;
    for (uint64_t done = 0; done < count;) {
        ViewRun run = view_trace(((const RepackedView *)view)->weights, first + done, count - done);
        const StoredLayer *layer = layer_of(run, view->type);
        g_assert(layer);
        if (!layer->format->read_blocks(layer, run.first, run.count,
                                        (char *)bytes + type_bytes(view->type, done), error))
            return false;
        done += run.count;
    }
    return true;
}

static bool read_weights(const View *view, uint64_t first_row, size_t rows, float *weights,
                         GError **error)
{
    g_autofree void *blocks = g_malloc(type_bytes(view->type, rows * view->columns));
    if (!read_blocks(view, first_row, rows, blocks, error))
        return false;
    codec_decode(view->type, blocks, rows * view->columns, weights);
    return true;
}

/* The one layer that holds a matrix of the view, or NULL. A view that can be traced arranges all
 * rows of a matrix alike, so the first row tells. */
static const StoredLayer *layer_of_matrix(const View *view, uint64_t first, const Type *type)
{
    const StoredLayer *layer = NULL;
    for (uint64_t done = 0; done < view->columns;) {
        ViewRun run = view_trace(view, first + done, view->columns - done);
        layer = layer_of(run, type);
        if (!layer)
            return NULL;
        done += run.count;
    }
    return layer;
}

static void keep_tensor(Export *export, ExportTensor *tensor)
{
    const View *view = tensor->view;
    const Type *type = type_counterpart(view->stored_type);
    bool has_scale = type == type_get(TYPE_NVFP4);
    if ((has_scale && !tensor->takes_scale) || !type_fits(type, view->columns))
        return;
    uint64_t matrices = side_part(SIDE_SCALE, &view->shape).shape.dims[0];
    g_autofree float *scales = g_new(float, matrices);
    for (uint64_t i = 0; i < matrices; i++) {
        const StoredLayer *layer =
            layer_of_matrix(view, shape_elements(&view->shape) / matrices * i, type);
        if (!layer)
            return;
        scales[i] = layer->shared.scale;
    }

    RepackedView *self = export_keep(export, g_new(RepackedView, 1));
    view_init(&self->view, read_weights, &view->shape, type);
    self->view.read_stored = read_blocks;
    self->weights = view;
    tensor->view = &self->view;
    if (has_scale) {
        SideScales stored = {&self->view, {export_keep(export, view_new_vector(scales, matrices))}};
        tensor->view = export_keep(export, view_new_side_scaled(stored));
    }
}

void fp4_blocks_keep(Export *export)
{
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        if (!tensor->fixed_type && type_is_scaled_e2m1(tensor->view->stored_type))
            keep_tensor(export, tensor);
    }
}
