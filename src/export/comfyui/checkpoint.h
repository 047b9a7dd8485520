/* What data/comfyui.json says of a checkpoint's names: which model a tensor belongs to, and what
 * ComfyUI does with it. */
#pragma once

#include "model/model.h"

typedef struct {
    const char *module;    /* the tensor's name without its last part */
    const char *bare;      /* the same without the model's prefix */
    const char *companion; /* the other network that it is part of, such as a VAE; or NULL */
    const char *kind;      /* the kind of its module, if that cannot be quantized; or NULL */
    bool shape_is_read;    /* ComfyUI detects the architecture by its shape */
} ComfyTensor;

typedef struct {
    const Model *model;
    ComfyTensor *tensors; /* one for each of the model's tensors */
    /* For a text encoder in a file of its own, the token embedding that shows it to be one;
     * otherwise NULL. */
    const char *token_table;
    /* The kind of model, if ComfyUI's loader for it knows no quantized layers, and what to do
     * instead. Each may be NULL. */
    const char *loaded_as_floats, *advice;
    GStringChunk *texts;
} ComfyCheckpoint;

ComfyCheckpoint *checkpoint_new(const Model *model);
void checkpoint_free(ComfyCheckpoint *checkpoint);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ComfyCheckpoint, checkpoint_free)

/* Whether a tensor is named and shaped like a linear layer's weight. */
bool checkpoint_is_matrix(const Tensor *tensor);
