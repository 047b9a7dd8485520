#include "measure/encoder.h"

#include "model/side_scales.h"

Encoder *encoder_new(const Export *export, const Imatrix *imatrix, const Target *target)
{
    Encoder *encoder = g_new(Encoder, 1);
    *encoder = (Encoder){export,
                         imatrix,
                         *target,
                         false,
                         PTHREAD_MUTEX_INITIALIZER,
                         g_hash_table_new_full(NULL, NULL, NULL, g_free),
                         g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    return encoder;
}

void encoder_free(Encoder *encoder)
{
    if (!encoder)
        return;
    g_hash_table_unref(encoder->surveys);
    g_hash_table_unref(encoder->grids);
    g_free(encoder);
}

static void add_side(Storage *storage, Side side, const Shape *shape)
{
    Part part = side_part(side, shape);
    parts_add(&storage->parts, part);
    storage->bytes += part_bytes(&part);
}

Storage encoder_storage(const Target *target, const ExportTensor *tensor, const Type *type)
{
    const View *view = tensor->view;
    Storage storage = storage_of(target, type, &encoder_view(tensor, type)->shape, view->layer);
    if (type != type_get(TYPE_NVFP4))
        return storage;
    /* Blocks that are copied keep the scales that they came with, or their lack of any. */
    const SideScales *stored = side_scales_of(view);
    storage.finds_scale = tensor->takes_scale && view->type != type;
    for (Side side = 0; side < SIDE_COUNT; side++)
        if (stored ? stored->sides[side] != NULL : storage.finds_scale && side == SIDE_SCALE)
            add_side(&storage, side, &view->shape);
    return storage;
}
