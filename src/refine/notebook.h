/* A file for what a search finds, so that memory does not follow the model. A finished one is
 * cached, and spares the next run the search. */
#pragma once

#include "model/view.h"

typedef struct Notebook Notebook;

Notebook *notebook_new(void);
void notebook_free(Notebook *notebook);

/* Before opening: sets some bytes aside, and returns their offset. */
uint64_t notebook_reserve(Notebook *notebook, uint64_t bytes);
uint64_t notebook_size(const Notebook *notebook);

/* `path` is from cache_path, or NULL to stay out of the cache. `found` says whether the contents
 * are there already. */
bool notebook_open(Notebook *notebook, const char *path, bool *found, GError **error);

/* Both are safe on any thread. */
bool notebook_read(const Notebook *notebook, uint64_t offset, void *bytes, size_t size,
                   GError **error);
bool notebook_write(const Notebook *notebook, uint64_t offset, const void *bytes, size_t size,
                    GError **error);

/* Once all is written. */
bool notebook_keep(Notebook *notebook, GError **error);

/* A vector of floats in a place of its own, which is reserved. */
View *notebook_new_vector(Notebook *notebook, size_t count);
bool notebook_write_vector(const View *vector, const float *values, GError **error);
