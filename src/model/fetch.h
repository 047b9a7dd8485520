/* Downloads what a run needs from the hub: a model's weights and companions, an adapter, or an
 * importance matrix. */
#pragma once

#include "base/progress.h"
#include "container/imatrix.h"
#include "model/model.h"

/* Whether some of the model's weights are still read over the network. */
bool model_is_remote(const Model *model);

/* The bytes that model_fetch would download. */
uint64_t model_missing_bytes(const Model *model);

/* Downloads the weights and the companions, and reads from the disk from then on. Other threads may
 * be reading meanwhile. For a local model too, it refuses a file that ends in zeros which were
 * never written. */
bool model_fetch(const Model *model, Progress *progress, GError **error);

/* Downloads only the companions of a remote model. */
bool model_fetch_companions(const Model *model, Progress *progress, GError **error);

/* Fails if a listed companion is needed and cannot be had: offline and not in the cache, or too
 * large. `name` is relative to the model's folder. */
bool model_check_cached(const Model *model, bool (*is_needed)(const char *name), GError **error);

/* The last step of opening a model on the hub: writes hf:// names into its warnings, and records
 * the commit. */
void model_note_hub(Model *model);

/* The local path of an adapter's file or folder: `name` itself, or for a hub name its download,
 * which includes the adapter's config and tokenizer. */
char *hub_fetch_adapter(const char *name, GPtrArray *warnings, GError **error);

/* Opens an importance matrix from a path, or from the hub name of one file. */
Imatrix *hub_open_imatrix(const char *name, GPtrArray *warnings, GError **error);
