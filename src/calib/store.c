#include "calib/store.h"

#include "base/cache.h"

enum { MAX_CACHED = 8 };

struct CalibStore {
    Spill file;
    uint64_t size;
    ChecksumLog *log; /* if checkpoints rely on the store; else NULL */
};

CalibStore *calib_store_new(void)
{
    CalibStore *store = g_new(CalibStore, 1);
    *store = (CalibStore){.file = {-1, NULL, "what calibration found"}};
    return store;
}

void calib_store_free(CalibStore *store)
{
    if (!store)
        return;
    spill_close(&store->file);
    checksum_log_close(store->log);
    g_free(store);
}

uint64_t calib_store_reserve(CalibStore *store, uint64_t bytes)
{
    store->size += bytes;
    return store->size - bytes;
}

uint64_t calib_store_size(const CalibStore *store)
{
    return store->size;
}

bool calib_store_read(const CalibStore *store, uint64_t offset, void *bytes, size_t size,
                      GError **error)
{
    return spill_read(&store->file, offset, bytes, size, error);
}

bool calib_store_write(const CalibStore *store, uint64_t offset, const void *bytes, size_t size,
                       GError **error)
{
    if (store->log)
        checksum_log_note(store->log, offset, size);
    return spill_write(&store->file, offset, bytes, size, error);
}

bool calib_store_sync(const CalibStore *store, GError **error)
{
    return spill_sync(&store->file, error) &&
           (!store->log || checksum_log_sync(store->log, &store->file, error));
}

bool calib_store_load_cached(CalibStore *store, const char *path)
{
    g_autoptr(Input) entry = checksum_open_intact(path);
    if (!entry || entry->size != store->size + sizeof(Digest))
        return false;
    store->file.path = g_strdup(path);
    store->file.descriptor = atomic_exchange(&entry->descriptor, -1);
    return true;
}

void calib_store_save_cached(const CalibStore *store, const char *path)
{
    cache_store_file(path, &store->file, store->size, MAX_CACHED);
}

bool calib_store_open(CalibStore *store, const char *path, GError **error)
{
    const char *place = path, *way_out = "make space or write elsewhere";
    int failure;
    if (path) {
        store->log = checksum_log_open(path, error);
        if (!store->log)
            return false;
        failure = spill_open(&store->file, path, store->size);
    } else {
        place = g_get_tmp_dir();
        way_out = "set TMPDIR to another folder";
        failure = spill_create(&store->file, place, "search", MAX(store->size, 1), false);
    }
    return !failure ||
           status_fail(error, "%s: cannot hold the %s that calibration will find: %s; %s", place,
                       text_bytes(store->size).text, g_strerror(failure), way_out);
}

typedef struct {
    View view;
    const CalibStore *store;
    uint64_t offset;
} StoredVector;

static bool read_vector(const View *view, uint64_t first_row, size_t rows, float *values,
                        GError **error)
{
    const StoredVector *self = (const StoredVector *)view;
    return calib_store_read(self->store, self->offset + first_row * sizeof *values, values,
                            rows * sizeof *values, error);
}

View *calib_store_new_vector(CalibStore *store, size_t count)
{
    StoredVector *self = g_new(StoredVector, 1);
    view_init(&self->view, read_vector, &(Shape){1, {count}}, type_get(TYPE_F32));
    self->store = store;
    self->offset = calib_store_reserve(store, count * sizeof(float));
    return &self->view;
}

bool calib_store_write_vector(const View *vector, const float *values, GError **error)
{
    const StoredVector *self = (const StoredVector *)vector;
    return calib_store_write(self->store, self->offset, values, vector->rows * sizeof *values,
                             error);
}
