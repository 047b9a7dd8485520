/* A block's experts in their two forms: a matrix for each, or fused into a stack [experts, outputs,
 * inputs]. Most inference engines load quantized experts only as numbered matrices, whose names
 * data/fused_experts.json gives. */
#pragma once

#include "model/model.h"

typedef struct {
    const char *name;
    const char *stored_name; /* the source's; for an expert that was fused, `name` */
    const View *view;
} UnfusedTensor;

/* Whether the model's experts, if they are fused, must be numbered in this format. */
bool unfused_suits(const Model *model, const Format *format);
/* Whether transformers cannot load the model because its experts are not fused. */
bool unfused_loses_transformers(const Model *model);

/* All of the model's tensors as a new array of UnfusedTensor, in natural order. With `split`, each
 * stack becomes its experts. The names and views that are made are added to `owned`. */
GArray *unfused_tensors(const Model *model, bool split, GPtrArray *owned);

/* The names that a stack's experts have when numbered, or NULL. The `name` of a half of
 * gate_up_proj ends in ".gate" or ".up". */
const char *const *unfused_names(const Model *model, const char *name, uint64_t experts,
                                 GPtrArray *owned);
