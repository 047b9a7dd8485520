/* A language model whose output layer is its embedding, which a LoRA may treat as two. */
#pragma once

#include "model/lora/targets.h"

#define LORA_OUTPUT_MODULE "lm_head"

typedef struct {
    Tensor *embedding; /* NULL unless the two are tied */
    Tensor *copy;      /* the output layer, where the source stores it as well */
} TiedOutput;

/* The model's embedding of tokens, whether it is tied or not; or NULL. */
Tensor *tied_output_embedding(const TargetIndex *targets, const LoraAdapter *adapter);

TiedOutput tied_output_find(const Model *model, const TargetIndex *targets,
                            const LoraAdapter *adapter);

/* Whether a module's name is that of an output layer. */
bool tied_output_is_named(const char *module);

/* Whether the model has an output layer that readers load from lm_head once it is untied. An
 * embedding model has none, and T5's tie also scales the decoder's output. */
bool tied_output_is_separable(const Model *model);

/* Gives the model an output layer of its own. Pointers to its tensors become invalid. */
bool tied_output_untie(Model *model, const TiedOutput *tied, GError **error);
