/* A checkpoint may store an output layer although its config ties that to the embedding. As in
 * transformers, the layer is a copy only if all of it equals the embedding. */
#pragma once

#include "base/progress.h"
#include "model/model.h"

/* Reads up to the first difference, once for each model. Of weights that are still on the hub it
 * reads only a few rows, and leaves the rest to tied_head_verify. The views are the model's own. */
bool tied_head_is_copy(const Model *model, const View *embedding, const View *head, bool *is_copy,
                       GError **error);

/* Before anything is written: fails if a head that was taken for a copy is none. */
bool tied_head_verify(const Model *model, unsigned threads, Progress *progress, GError **error);
