/* An adapter that was trained after resize_token_embeddings, and so has an embedding and an output
 * layer with more rows than the model's, or fewer. */
#pragma once

#include "model/lora/changes.h"
#include "model/lora/tied_output.h"

/* Gives the tensors that have a row for each token the adapter's number of rows, and config.json
 * that vocab_size. New rows are the adapter's at any strength, since the model has none to blend
 * them with. At a strength of 0 the modules that need them are dropped instead. */
bool vocabulary_resize(LoraMerger *merger, const TargetIndex *targets, const TiedOutput *tied,
                       GError **error);
