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
    /* Reads cost network requests: samples are small, and a tensor's shared scales come from its
     * sample. */
    bool remote_sampling;

    pthread_mutex_t lock;
    GHashTable *shared_scales, *grids; /* caches of SharedScales and of GridSample */
} Encoder;

/* The export and the matrix must outlive it. */
Encoder *encoder_new(const Export *export, const Imatrix *imatrix, const FormatTarget *target);
void encoder_free(Encoder *encoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Encoder, encoder_free)

/* Copy a value out of, and into, one of the encoder's caches. Safe on any thread. */
bool encoder_recall(Encoder *encoder, GHashTable *cache, const ExportTensor *tensor,
                    const Type *type, void *value, size_t size);
void encoder_remember(Encoder *encoder, GHashTable *cache, const ExportTensor *tensor,
                      const Type *type, const void *value, size_t size);

/* The weights as that type takes them. */
static inline const View *encoder_view(const ExportTensor *tensor, const Type *type)
{
    return tensor->matrix && type->kind == TYPE_KIND_SCALED ? tensor->matrix : tensor->view;
}

TensorStorage encoder_storage(const FormatTarget *target, const ExportTensor *tensor,
                              const Type *type);
