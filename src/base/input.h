/* A file that is read by offset, from any thread. It is never mapped: a mapping counts as resident
 * memory, and crashes the program when the file shrinks. */
#pragma once

#include "base/status.h"

#include <stdint.h>
#include <sys/stat.h>

typedef struct {
    char *path;
    int descriptor;
    uint64_t size;
    struct stat identity; /* as it was on opening */
} Input;

/* Refuses anything but a regular file. */
Input *input_open(const char *path, GError **error);
void input_close(Input *input);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Input, input_close)

/* Reads exactly `size` bytes; a file that ends sooner is an error. */
bool input_read(const Input *input, uint64_t offset, void *buffer, size_t size, GError **error);

/* The whole of a file of at most `limit` bytes. A NUL follows the data. */
GBytes *input_read_all(const char *path, uint64_t limit, GError **error);

/* Whether `path` is this file, by whatever name or link. */
bool input_is_at(const Input *input, const char *path);
