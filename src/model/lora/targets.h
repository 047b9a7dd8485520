/* Finds the model's tensor, and the rows of it, that a LoRA's module names. */
#pragma once

#include "model/lora/adapter.h"
#include "model/lora/merged.h"
#include "model/views/transforms.h"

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
    HeadTiling tiling; /* heads is 0 if they are not tiled */
    /* The text encoder, from 1, that the module is for, where the model's names do not say which
     * encoder it is; otherwise 0. */
    unsigned presumed_encoder;
    /* For a module that is a stack: this expert's number, how many there are, and the rows of
     * each. */
    uint64_t expert, experts, stack_rows;
} LoraTarget;

/* The shape of the rows that the module stands for. */
Shape target_shape(const LoraTarget *target);

typedef struct TargetIndex TargetIndex;

/* Indexes the model's tensors under every name that a LoRA may use. The table of tensors must not
 * change while the index lives. */
TargetIndex *targets_new(Model *model, const LoraAdapter *adapter);
void targets_free(TargetIndex *targets);

/* No match is no failure. Fails only if two tensors match equally well, or if a GGUF tensor cannot
 * take a change. */
bool targets_find(const TargetIndex *targets, const char *module, ParameterKind parameter,
                  LoraTarget *target, GError **error);

/* The denoiser or language model, three text encoders, and the towers for vision and audio. */
enum { NETWORK_COUNT = 5 };

/* The network that a module is part of. `may_be_absent` is set if the module's name says which
 * network it is, and nothing shows that the model holds it. */
unsigned targets_network(const TargetIndex *targets, const char *module, bool *may_be_absent);

/* The name of the tensor that is most like the module's. */
const char *targets_nearest(const TargetIndex *targets, const char *module);
