/* A checkpoint may store an output layer although its config ties that to the embedding. As in
 * transformers, the layer is a copy only if all of it equals the embedding. */
#pragma once

#include "base/progress.h"
#include "model/model.h"

/* Compares two of the model's views up to their first difference, once for each model. For weights
 * that are still on the hub it compares only a few rows, and leaves the rest to
 * tied_head_verify. */
bool tied_head_is_copy(const Model *model, const View *embedding, const View *head, bool *is_copy,
                       GError **error);

/* Call it before anything is written. Fails if an output layer that was taken for a copy is not
 * one. */
bool tied_head_verify(const Model *model, unsigned threads, Progress *progress, GError **error);
