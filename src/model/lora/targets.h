/* Finds the model's tensor, and the rows of it, that a LoRA's module names. */
#pragma once

#include "model/lora/adapter.h"
#include "model/lora/merged.h"
#include "model/tiled.h"

typedef enum {
    PARAMETER_WEIGHT,
    PARAMETER_BIAS,
    PARAMETER_ANY /* the weight, or a tensor that has the module's own name */
} ParameterKind;

typedef struct {
    Tensor *tensor; /* NULL where nothing matches */
    RowSpan span;
    /* How a GGUF file's tensor differs from the one that the LoRA was trained on. */
    bool transposed, plus_one;
    HeadTiling tiling; /* of no heads where they lie as they did */
    /* From 1, the text encoder that the module is for, if the model does not say that it is it. */
    unsigned presumed_encoder;
    /* Where the module is a stack of experts: which of how many these rows are of, and how many
     * rows the module has for each. */
    uint64_t expert, experts, stack_rows;
} LoraTarget;

/* The shape of the rows that the module stands for. */
Shape target_shape(const LoraTarget *target);

typedef struct TargetIndex TargetIndex;

/* The model's table of tensors must stay as it is while this lives. */
TargetIndex *targets_new(Model *model, const LoraAdapter *adapter);
void targets_free(TargetIndex *targets);

/* Fails only where two tensors match equally well, or a GGUF file's cannot take a change. */
bool targets_find(const TargetIndex *targets, const char *module, ParameterKind parameter,
                  LoraTarget *target, GError **error);

/* The denoiser or language model, three text encoders, and the towers for vision and audio. */
enum { NETWORK_COUNT = 5 };

/* The network that a module is part of. `may_be_absent` says that its name tells so, and that
 * nothing shows the model to hold that network. */
unsigned targets_network(const TargetIndex *targets, const char *module, bool *may_be_absent);

/* The name of the tensor that is most like the module's. */
const char *targets_nearest(const TargetIndex *targets, const char *module);
