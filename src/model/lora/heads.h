/* The changes that an adapter makes to a language model's ends before its keys are merged: a
 * classification head, a resized vocabulary, or an output layer that is untied from the
 * embedding. */
#pragma once

#include "model/lora/changes.h"

/* For an adapter that was trained as a classifier, with a head that the model lacks or has for
 * another number of labels. Gives the model that head, and config.json its class and labels. The
 * head is taken whole at any strength; at 0 its modules are dropped instead. `changed` says that
 * the model's tensors have moved, which makes `targets` invalid. */
bool classifier_head_take(const LoraMerger *merger, const TargetIndex *targets, bool *changed,
                          GError **error);

typedef struct {
    Tensor *embedding; /* NULL unless the output layer is tied to it */
    Tensor *copy;      /* the output layer, if the source stores it as well */
} TiedOutput;

/* The model's token embedding, whether it is tied or not; or NULL. */
Tensor *tied_output_embedding(const TargetIndex *targets, const LoraAdapter *adapter);
TiedOutput tied_output_find(const Model *model, const TargetIndex *targets,
                            const LoraAdapter *adapter);
/* Whether a module's name is that of an output layer. */
bool tied_output_is_named(const char *module);
/* Whether the model has an output layer that engines load from lm_head once it is untied. An
 * embedding model has none, and T5's tie also scales the decoder's output. */
bool tied_output_is_separable(const Model *model);
/* Gives the model an output layer of its own. Pointers to its tensors become invalid. */
bool tied_output_untie(Model *model, const TiedOutput *tied, GError **error);

/* For an adapter that was trained after resize_token_embeddings. Gives the embedding and the output
 * layer the adapter's number of rows, and config.json that vocab_size. New rows are the adapter's
 * at any strength, since the model has none to blend them with; at 0 the modules that need them are
 * dropped instead. */
bool vocabulary_resize(LoraMerger *merger, const TargetIndex *targets, const TiedOutput *tied,
                       GError **error);
