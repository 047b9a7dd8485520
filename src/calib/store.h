/* A file for what a search finds, so that memory does not follow the model. A finished one is
 * cached, and spares the next run the search. */
#pragma once

#include "model/view.h"

typedef struct CalibStore CalibStore;

CalibStore *calib_store_new(void);
void calib_store_free(CalibStore *store);

/* Before opening: sets some bytes aside, and returns their offset. */
uint64_t calib_store_reserve(CalibStore *store, uint64_t bytes);
uint64_t calib_store_size(const CalibStore *store);

/* Opens a finished one, if the cache has it under that path from cache_path. */
bool calib_store_load_cached(CalibStore *store, const char *path);
/* Opens one to write in: a file that keeps what it has, or for NULL a nameless one in TMPDIR. */
bool calib_store_open(CalibStore *store, const char *path, GError **error);

/* Both are safe on any thread. */
bool calib_store_read(const CalibStore *store, uint64_t offset, void *bytes, size_t size,
                      GError **error);
bool calib_store_write(const CalibStore *store, uint64_t offset, const void *bytes, size_t size,
                       GError **error);

/* Before a checkpoint, while nothing writes. What has been written may not change afterwards. */
bool calib_store_sync(const CalibStore *store, GError **error);
/* Once all is written: copies it to the cache, if that has room. */
void calib_store_save_cached(const CalibStore *store, const char *path);

/* A vector of floats in a place of its own, which is reserved. */
View *calib_store_new_vector(CalibStore *store, size_t count);
bool calib_store_write_vector(const View *vector, const float *values, GError **error);
