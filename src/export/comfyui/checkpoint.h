/* What data/comfyui.json says of a checkpoint's names: which model a tensor belongs to, and what
 * ComfyUI does with it. */
#pragma once

#include "model/model.h"

typedef struct {
    const char *module;    /* the tensor's name without its last part */
    const char *bare;      /* the same without the model's prefix */
    const char *companion; /* NULL, or what it is a part of beside the diffusion model */
    const char *kind;      /* NULL, or what its module is, if it cannot be a quantized layer */
    bool shape_is_read;    /* to detect the architecture */
} ComfyTensor;

typedef struct {
    const Model *model;
    ComfyTensor *members; /* one for each of the model's tensors */
    /* Of a text encoder in a file of its own, the module that shows it to be one; else NULL. */
    const char *token_table;
    /* NULL, or what the model is, if its loader in ComfyUI knows no quantized layers; and NULL, or
     * what to do instead. */
    const char *loaded_as_floats, *advice;
    GStringChunk *texts;
} ComfyCheckpoint;

ComfyCheckpoint *checkpoint_new(const Model *model);
void checkpoint_free(ComfyCheckpoint *checkpoint);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ComfyCheckpoint, checkpoint_free)

/* Whether it is named and shaped as a linear layer's weight is. */
bool checkpoint_is_matrix(const Tensor *tensor);
