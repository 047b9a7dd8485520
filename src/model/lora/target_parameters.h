/* PEFT's target_parameters: a LoRA on a parameter that is no module's weight, above all on a stack
 * of experts [experts, outputs, inputs]. The source may hold such a stack whole, in halves, or as
 * a matrix for each expert. */
#pragma once

#include "model/lora/config.h"
#include "model/lora/targets.h"

/* PEFT's keys name only the module that owns such a parameter, with one "base_layer" more for each
 * parameter of it that was wrapped later. This gives those modules their parameters' names. */
bool parameters_name(LoraAdapter *adapter, const LoraConfig *config, const TargetIndex *targets,
                     GError **error);

/* Adds to an array of LoraTarget each expert's rows of the stack with this name, if there is one.
 */
bool parameters_find_experts(const TargetIndex *targets, const char *name, GArray *found,
                             GError **error);

/* Whether a pair for a stack fits one of those, as B A or else as its transpose. */
bool parameters_pair_fits(const LoraModule *module, const LoraTarget *expert, bool transposed);

/* Whether the adapter's products are the transposes of the source's matrices, which their shapes
 * do not tell where those are square. */
bool parameters_lie_transposed(const Model *model, const LoraAdapter *adapter,
                               const LoraConfig *config, const TargetIndex *targets);
