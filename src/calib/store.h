/* A file for the results of a calibrated method, such as scales and codes, so that memory does not
 * grow with the model. Its users reserve their ranges; then the store is either loaded from the
 * cache, or opened and filled in. */
#pragma once

#include "model/view.h"

typedef struct CalibStore CalibStore;

CalibStore *calib_store_new(void);
void calib_store_free(CalibStore *store);

/* Before opening: sets some bytes aside, and returns their offset. */
uint64_t calib_store_reserve(CalibStore *store, uint64_t bytes);
uint64_t calib_store_size(const CalibStore *store);

/* Opens the store for writing: at `path`, where it keeps what an interrupted run wrote, or for NULL
 * as a nameless file in TMPDIR. */
bool calib_store_open(CalibStore *store, const char *path, GError **error);
/* `path` is from cache_path. Loading opens a finished store for reading, or is false if the cache
 * has none. Failing to save is no error, since the method can run again. */
bool calib_store_load_cached(CalibStore *store, const char *path);
void calib_store_save_cached(const CalibStore *store, const char *path);

/* Both are safe on any thread. */
bool calib_store_read(const CalibStore *store, uint64_t offset, void *bytes, size_t size,
                      GError **error);
bool calib_store_write(const CalibStore *store, uint64_t offset, const void *bytes, size_t size,
                       GError **error);

/* Before a checkpoint, while nothing writes: puts what has been written on disk, and logs its
 * checksums. Those ranges may not change afterwards. */
bool calib_store_sync(const CalibStore *store, GError **error);

/* Reserves a vector of floats, and returns a view of it. */
View *calib_store_new_vector(CalibStore *store, size_t count);
bool calib_store_write_vector(const View *vector, const float *values, GError **error);
