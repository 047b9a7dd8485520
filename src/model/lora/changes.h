/* Turns one of a module's keys into a change of its target tensor, after checking that their shapes
 * fit. */
#pragma once

#include "model/lora/config.h"
#include "model/lora/targets.h"

typedef struct {
    Model *model;
    const LoraAdapter *adapter;
    const LoraConfig *config;
    FactorCache *cache;
    double strength;
    bool conv1d;            /* the model has GPT-2's Conv1D layers, stored [inputs, outputs] */
    bool assumed_alpha;     /* some module in PEFT's naming had no alpha */
    int64_t added_rows;     /* of the embedding; negative where it was cut */
    bool stacks_transposed; /* see parameters_lie_transposed */
    /* The B of the stack of experts that was merged last, which its experts share. */
    const StoredTensor *stack_key;
    const LoraFactor *stack_factor;
} LoraMerger;

LoraMerger merger_start(Model *model, const LoraAdapter *adapter, const LoraConfig *config,
                        double strength);

/* Whether a module's A and B make a matrix of the target's shape. */
bool merger_pair_fits(const LoraMerger *merger, const LoraModule *module, const LoraTarget *target);

/* Replaces the target's view. KEY_DOWN stands for the pair, with its alpha and magnitudes. */
bool merger_apply(LoraMerger *merger, const LoraModule *module, LoraKeyKind kind,
                  const LoraTarget *target, GError **error);
