/* What decides a tensor's bytes in each type, shared by the threads that encode a model. */
#pragma once

#include "container/imatrix.h"
#include "export/export.h"
#include "formats/storage.h"

#include <pthread.h>

typedef struct {
    const Export *export;
    const Imatrix *imatrix; /* or NULL */
    FormatTarget target;
    bool remote_sampling; /* of the network: samples are small, and stand for surveys too */

    pthread_mutex_t lock;
    GHashTable *surveys, *grids; /* of SharedScales and of GridSample, by encoder_key */
} Encoder;

static inline void *encoder_key(size_t tensor, const Type *type)
{
    return GSIZE_TO_POINTER(tensor * TYPE_NAMED_COUNT + type_index(type));
}

/* The export and the matrix must outlive it. */
Encoder *encoder_new(const Export *export, const Imatrix *imatrix, const FormatTarget *target);
void encoder_free(Encoder *encoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Encoder, encoder_free)

/* The weights as that type takes them. */
static inline const View *encoder_view(const ExportTensor *tensor, const Type *type)
{
    return tensor->matrix && type->kind == TYPE_KIND_SCALED ? tensor->matrix : tensor->view;
}

TensorStorage encoder_storage(const FormatTarget *target, const ExportTensor *tensor,
                              const Type *type);
