/* Decides what to download: for a model that was opened from the hub, and for the other files that
 * a plan may name there. */
#pragma once

#include "base/progress.h"
#include "container/imatrix.h"
#include "model/model.h"

/* Whether some of its weights are still read over the network. */
bool model_is_remote(const Model *model);

/* What model_fetch would download. */
uint64_t model_missing_bytes(const Model *model);

/* Downloads the weights, and the small files of model->folder, and reads from the disk from then
 * on. Other threads may be reading meanwhile. For any model, it first refuses a file that ends in
 * zeros which were never written. */
bool model_fetch(const Model *model, Progress *progress, GError **error);

/* Only those small files, for a model that is remote. */
bool model_fetch_companions(const Model *model, Progress *progress, GError **error);

/* Fails if a listed companion is needed and cannot be had: offline and not in the cache, or too
 * large. `name` is from the model's folder. */
bool model_check_cached(const Model *model, bool (*is_needed)(const char *name), GError **error);

/* The last step of opening a model on the hub. */
void model_note_hub(Model *model);

/* A path on this machine: `name` itself, unless it is a hub name. An adapter is a file or a folder,
 * and comes with its settings. */
char *hub_fetch_adapter(const char *name, GPtrArray *warnings, GError **error);

/* From a path, or from a hub name of one file. */
Imatrix *hub_open_imatrix(const char *name, GPtrArray *warnings, GError **error);
