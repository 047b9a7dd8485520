#include "container/cursor.h"

#include "base/text.h"

#include <string.h>

Cursor *cursor_new(const Input *input, uint64_t limit)
{
    Cursor *cursor = g_new0(Cursor, 1);
    cursor->input = input;
    cursor->limit = limit;
    return cursor;
}

bool cursor_skip(Cursor *cursor, uint64_t count, size_t width, GError **error)
{
    guint64 size;
    if (!g_uint64_checked_mul(&size, count, width) || size > cursor->limit - cursor->position)
        return status_fail(error,
                           "%s: the header runs past the limit of %s, so it is probably corrupt; "
                           "write it again, or use another copy",
                           cursor->input->path, text_bytes(cursor->limit).text);
    if (size > cursor->input->size - cursor->position)
        return status_fail(error, "%s: the file is cut short, at %s; copy or download it again",
                           cursor->input->path, text_bytes(cursor->input->size).text);
    cursor->position += size;
    return true;
}

const char *cursor_take(Cursor *cursor, size_t size, GError **error)
{
    g_assert(size <= sizeof cursor->buffer);
    uint64_t start = cursor->position;
    if (!cursor_skip(cursor, size, 1, error))
        return NULL;
    if (cursor->position > cursor->buffer_start + cursor->buffer_size) {
        cursor->buffer_start = start;
        cursor->buffer_size = MIN(sizeof cursor->buffer, cursor->input->size - start);
        if (!input_read(cursor->input, start, cursor->buffer, cursor->buffer_size, error))
            return NULL;
    }
    return cursor->buffer + (start - cursor->buffer_start);
}

static bool take_into(Cursor *cursor, void *value, size_t size, GError **error)
{
    const char *bytes = cursor_take(cursor, size, error);
    if (!bytes)
        return false;
    memcpy(value, bytes, size);
    return true;
}

bool cursor_u32(Cursor *cursor, uint32_t *value, GError **error)
{
    return take_into(cursor, value, sizeof *value, error);
}

bool cursor_u64(Cursor *cursor, uint64_t *value, GError **error)
{
    return take_into(cursor, value, sizeof *value, error);
}

GBytes *cursor_copy_since(const Cursor *cursor, uint64_t start, GError **error)
{
    size_t size = cursor->position - start;
    g_autofree void *bytes = g_malloc(size);
    if (!input_read(cursor->input, start, bytes, size, error))
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&bytes), size);
}
