/* PEFT's target_parameters: a LoRA on a parameter that is no module's weight, above all on a stack
 * of experts [experts, outputs, inputs]. The source may hold such a stack whole, in halves, or as
 * a matrix for each expert. */
#pragma once

#include "model/lora/config.h"
#include "model/lora/targets.h"

/* Renames each module that adapts a parameter after that parameter. PEFT's keys name only the
 * parameter's owner, with one more "base_layer" for each of its parameters that was wrapped
 * later. */
bool parameters_name(LoraAdapter *adapter, const LoraConfig *config, const TargetIndex *targets,
                     GError **error);

/* Appends a LoraTarget for each expert of the stack with this name, if there is one. */
bool parameters_find_experts(const TargetIndex *targets, const char *name, GArray *found,
                             GError **error);

/* Whether a stack's A and B fit one of its experts, as B A or, with `transposed`, as its
 * transpose. */
bool parameters_pair_fits(const LoraModule *module, const LoraTarget *expert, bool transposed);

/* Whether B A is the transpose of the source's expert matrices. The shapes decide, unless the
 * matrices are square; then PEFT's version does. */
bool parameters_lie_transposed(const Model *model, const LoraAdapter *adapter,
                               const LoraConfig *config, const TargetIndex *targets);
