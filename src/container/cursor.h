/* Reads the fields of a binary header one after another, through a buffer. */
#pragma once

#include "base/input.h"

typedef struct {
    const Input *input;
    uint64_t position;
    uint64_t limit; /* no field may end past it */
    uint64_t buffer_start;
    size_t buffer_size;
    char buffer[64 << 10];
} Cursor;

/* Freed with g_free. */
Cursor *cursor_new(const Input *input, uint64_t limit);

/* Passes over `count` elements of `width` bytes, if the file and the limit have room for them. */
bool cursor_skip(Cursor *cursor, uint64_t count, size_t width, GError **error);

/* The next bytes, valid until the next call. `size` is at most that of the buffer. */
const char *cursor_take(Cursor *cursor, size_t size, GError **error);
bool cursor_u32(Cursor *cursor, uint32_t *value, GError **error);
bool cursor_u64(Cursor *cursor, uint64_t *value, GError **error);

/* A new copy of the bytes from `start` up to the position. */
GBytes *cursor_copy_since(const Cursor *cursor, uint64_t start, GError **error);
