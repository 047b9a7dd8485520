#include "calib/store.h"

#include "base/checksum.h"
#include "base/text.h"
#include "encode/cache_key.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_CACHED = 8, PIECE_BYTES = 1 << 20 };

struct Notebook {
    Spill file;
    uint64_t size;
    ChecksumLog *log; /* for one that bookmarks rely on; else NULL */
};

Notebook *notebook_new(void)
{
    Notebook *notebook = g_new(Notebook, 1);
    *notebook = (Notebook){.file = {-1, NULL, "what calibration found"}};
    return notebook;
}

void notebook_free(Notebook *notebook)
{
    if (!notebook)
        return;
    spill_close(&notebook->file);
    checksum_log_close(notebook->log);
    g_free(notebook);
}

uint64_t notebook_reserve(Notebook *notebook, uint64_t bytes)
{
    notebook->size += bytes;
    return notebook->size - bytes;
}

uint64_t notebook_size(const Notebook *notebook)
{
    return notebook->size;
}

bool notebook_read(const Notebook *notebook, uint64_t offset, void *bytes, size_t size,
                   GError **error)
{
    return spill_read(&notebook->file, offset, bytes, size, error);
}

bool notebook_write(const Notebook *notebook, uint64_t offset, const void *bytes, size_t size,
                    GError **error)
{
    if (notebook->log)
        checksum_log_note(notebook->log, offset, size);
    return spill_write(&notebook->file, offset, bytes, size, error);
}

bool notebook_sync(const Notebook *notebook, GError **error)
{
    return spill_sync(&notebook->file, error) &&
           (!notebook->log || checksum_log_sync(notebook->log, &notebook->file, error));
}

bool notebook_recall(Notebook *notebook, const char *path)
{
    struct stat file;
    notebook->file.path = g_strdup(path);
    notebook->file.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (notebook->file.descriptor >= 0 && fstat(notebook->file.descriptor, &file) == 0 &&
        (uint64_t)file.st_size == notebook->size + sizeof(Digest) && checksum_file_is_intact(path))
        return true;
    spill_close(&notebook->file);
    return false;
}

bool notebook_open(Notebook *notebook, const char *path, GError **error)
{
    if (path) {
        notebook->log = checksum_log_open(path, error);
        if (!notebook->log)
            return false;
    }
    int failure = path ? spill_open(&notebook->file, path, notebook->size)
                       : spill_create(&notebook->file, g_get_tmp_dir(), "search",
                                      MAX(notebook->size, 1), false);
    return !failure ||
           status_fail(error, "%s: cannot hold the %s that calibration will find: %s; %s",
                       path ? path : g_get_tmp_dir(), text_bytes(notebook->size).text,
                       g_strerror(failure),
                       path ? "make space or write elsewhere" : "set TMPDIR to another folder");
}

void notebook_keep(const Notebook *notebook, const char *path)
{
    g_autofree char *folder = g_path_get_dirname(path);
    Spill copy = {-1, NULL, notebook->file.contents};
    if (g_mkdir_with_parents(folder, 0700) != 0 ||
        spill_create(&copy, folder, "search", notebook->size + sizeof(Digest), true) != 0)
        return;
    g_autofree void *piece = g_malloc(PIECE_BYTES);
    bool copied = true;
    for (uint64_t done = 0; copied && done < notebook->size; done += PIECE_BYTES) {
        size_t size = MIN(PIECE_BYTES, notebook->size - done);
        copied = notebook_read(notebook, done, piece, size, NULL) &&
                 spill_write(&copy, done, piece, size, NULL);
    }
    if (copied && checksum_append(&copy, notebook->size, NULL) && rename(copy.path, path) == 0)
        cache_trim(path, MOST_CACHED);
    else
        unlink(copy.path);
    spill_close(&copy);
}

typedef struct {
    View view;
    const Notebook *notebook;
    uint64_t offset;
} Vector;

static bool read_vector(const View *view, uint64_t first_row, size_t rows, float *values,
                        GError **error)
{
    const Vector *self = (const Vector *)view;
    return notebook_read(self->notebook, self->offset + first_row * sizeof *values, values,
                         rows * sizeof *values, error);
}

View *notebook_new_vector(Notebook *notebook, size_t count)
{
    Vector *self = g_new(Vector, 1);
    view_init(&self->view, read_vector, &(Shape){1, {count}}, type_get(TYPE_F32));
    self->notebook = notebook;
    self->offset = notebook_reserve(notebook, count * sizeof(float));
    return &self->view;
}

bool notebook_write_vector(const View *vector, const float *values, GError **error)
{
    const Vector *self = (const Vector *)vector;
    return notebook_write(self->notebook, self->offset, values, vector->rows * sizeof *values,
                          error);
}
