#include "encode/encoder.h"

#include "model/side_scales.h"

#include <string.h>

Encoder *encoder_new(const Export *export, const Imatrix *imatrix, const FormatTarget *target)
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
    g_hash_table_unref(encoder->shared_scales);
    g_hash_table_unref(encoder->grids);
    g_free(encoder);
}

static void *cache_slot(const Encoder *encoder, const ExportTensor *tensor, const Type *type)
{
    size_t index = (size_t)(tensor - encoder->export->tensors);
    return GSIZE_TO_POINTER(index * TYPE_NAMED_COUNT + type_index(type));
}

bool encoder_recall(Encoder *encoder, GHashTable *cache, const ExportTensor *tensor,
                    const Type *type, void *value, size_t size)
{
    pthread_mutex_lock(&encoder->lock);
    const void *known = g_hash_table_lookup(cache, cache_slot(encoder, tensor, type));
    if (known)
        memcpy(value, known, size);
    pthread_mutex_unlock(&encoder->lock);
    return known != NULL;
}

void encoder_remember(Encoder *encoder, GHashTable *cache, const ExportTensor *tensor,
                      const Type *type, const void *value, size_t size)
{
    pthread_mutex_lock(&encoder->lock);
    g_hash_table_insert(cache, cache_slot(encoder, tensor, type), g_memdup2(value, size));
    pthread_mutex_unlock(&encoder->lock);
}

static void add_side(TensorStorage *storage, SideScaleKind side, const Shape *shape)
{
    Part part = side_part(side, shape);
    parts_add(&storage->parts, part);
    storage->bytes += part_bytes(&part);
}

/* A ComfyUI layer that is encoded again keeps what its source said of its inputs. Their scale is
 * for the range of one type. */
static void keep_input_settings(TensorStorage *storage, const Format *format,
                                const ExportTensor *tensor)
{
    storage->scheme.full_precision = tensor->full_precision;
    storage->scheme.has_input_scale =
        tensor->input_scale > 0 && storage->type == tensor->view->stored_type;
    storage->parts = format->parts(&storage->scheme, &tensor->view->shape);
    storage->bytes = 0;
    for (size_t i = 0; i < storage->parts.count; i++)
        storage->bytes += part_bytes(&storage->parts.parts[i]);
}

TensorStorage encoder_storage(const FormatTarget *target, const ExportTensor *tensor,
                              const Type *type)
{
    const View *view = tensor->view;
    TensorStorage storage =
        storage_of(target, type, &encoder_view(tensor, type)->shape, view->layer);
    if (target->format->keeps_input_settings && type->kind == TYPE_KIND_SCALED && storage.fits &&
        !storage.copied)
        keep_input_settings(&storage, target->format, tensor);
    if (type != type_get(TYPE_NVFP4))
        return storage;
    /* Blocks that are copied keep the scales that they came with, or their lack of any. */
    const SideScales *stored = side_scales_of(view);
    storage.finds_scale = tensor->takes_scale && view->type != type;
    for (SideScaleKind side = 0; side < SIDE_COUNT; side++)
        if (stored ? stored->sides[side] != NULL : storage.finds_scale && side == SIDE_SCALE)
            add_side(&storage, side, &view->shape);
    return storage;
}
