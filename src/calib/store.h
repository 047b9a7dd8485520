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

/* Opens a finished one, if the cache has it under that path from cache_path. */
bool notebook_recall(Notebook *notebook, const char *path);
/* Opens one to write in: a file that keeps what it has, or for NULL a nameless one in TMPDIR. */
bool notebook_open(Notebook *notebook, const char *path, GError **error);

/* Both are safe on any thread. */
bool notebook_read(const Notebook *notebook, uint64_t offset, void *bytes, size_t size,
                   GError **error);
bool notebook_write(const Notebook *notebook, uint64_t offset, const void *bytes, size_t size,
                    GError **error);

/* Before a bookmark, while nothing writes. What has been written may not change afterwards. */
bool notebook_sync(const Notebook *notebook, GError **error);
/* Once all is written: copies it to the cache, if that has room. */
void notebook_keep(const Notebook *notebook, const char *path);

/* A vector of floats in a place of its own, which is reserved. */
View *notebook_new_vector(Notebook *notebook, size_t count);
bool notebook_write_vector(const View *vector, const float *values, GError **error);
