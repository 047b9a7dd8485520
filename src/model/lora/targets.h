/* Finds the model's tensor, and the rows of it, that a LoRA's module names. */
#pragma once

#include "model/lora/adapter.h"
#include "model/lora/merged.h"

typedef enum {
    PARAMETER_WEIGHT,
    PARAMETER_BIAS,
    PARAMETER_ANY /* the weight, or a tensor that has the module's own name */
} Parameter;

typedef struct {
    Tensor *tensor; /* NULL where nothing matches */
    RowSpan span;
    /* How a GGUF file's tensor differs from the one that the LoRA was trained on. */
    bool transposed, plus_one;
    /* From 1, the text encoder that the module is for, if the model does not say that it is it. */
    unsigned presumed_encoder;
} Target;

typedef struct Targets Targets;

/* The model's table of tensors must stay as it is while this lives. */
Targets *targets_new(Model *model, const Adapter *adapter);
void targets_free(Targets *targets);

/* Fails only where two tensors match equally well. */
bool targets_find(const Targets *targets, const char *module, Parameter parameter, Target *target,
                  GError **error);

/* The name of the tensor that is most like the module's. */
const char *targets_nearest(const Targets *targets, const char *module);
