#include "container/gguf/read.h"

#include "base/input_limits.h"
#include "base/integers.h"
#include "container/cursor.h"
#include "container/gguf/write.h"

#include <inttypes.h>

static bool read_version(Cursor *cursor, GError **error)
{
    uint32_t version;
    if (!cursor_skip(cursor, 4, 1, error) || !cursor_u32(cursor, &version, error))
        return false;
    if (version != 0 && (version & 0xffff) == 0)
        return status_fail(error,
                           "%s: is a big-endian GGUF file; get the little-endian one, or convert "
                           "the original model",
                           cursor->input->path);
    if (version != 2 && version != 3)
        return status_fail(error,
                           "%s: is GGUF version %" PRIu32
                           ", and only 2 and 3 are read; convert the original model instead",
                           cursor->input->path, version);
    return true;
}

static bool read_count(Cursor *cursor, const char *what, uint64_t limit, uint64_t *count,
                       GError **error)
{
    return cursor_u64(cursor, count, error) &&
           header_check_limit(cursor->input, what, *count, limit, error);
}

static bool read_value_type(Cursor *cursor, const char *key, GgufValueType *type, GError **error)
{
    uint32_t id;
    if (!cursor_u32(cursor, &id, error))
        return false;
    if (id > GGUF_F64)
        return header_corrupt(cursor->input, error, "key %s has the unknown value type %" PRIu32,
                              key, id);
    *type = (GgufValueType)id;
    return true;
}

static bool skip_value(Cursor *cursor, const char *key, GgufValueType type, GError **error)
{
    uint64_t count = 1;
    if (type == GGUF_ARRAY &&
        !(read_value_type(cursor, key, &type, error) &&
          read_count(cursor, "elements in an array", LIMIT_HEADER_BYTES, &count, error)))
        return false;
    if (type == GGUF_ARRAY)
        return status_fail(error,
                           "%s: key %s is an array of arrays, which llama.cpp does not load "
                           "either; write the file without it",
                           cursor->input->path, key);
    if (type != GGUF_STRING)
        return cursor_skip(cursor, count, gguf_value_width(type), error);
    for (uint64_t length; count > 0; count--)
        if (!cursor_u64(cursor, &length, error) || !cursor_skip(cursor, length, 1, error))
            return false;
    return true;
}

static bool read_field(Cursor *cursor, GgufMetadata *metadata, GHashTable *keys, GError **error)
{
    uint64_t length;
    if (!read_count(cursor, "bytes in a key", LIMIT_GGUF_KEY_BYTES, &length, error))
        return false;
    const char *text = cursor_take(cursor, length, error);
    if (!text)
        return false;
    char *key = g_strndup(text, length);
    if (!g_hash_table_add(keys, key))
        return header_corrupt(cursor->input, error, "key %s comes twice", key);
    if (length == 0 || !g_utf8_validate_len(text, length, NULL))
        return header_corrupt(cursor->input, error, "key \"%s\" is empty or is not UTF-8 text",
                              key);

    GgufValueType type;
    if (!read_value_type(cursor, key, &type, error))
        return false;
    uint64_t start = cursor->position;
    if (!skip_value(cursor, key, type, error))
        return false;
    GBytes *value = cursor_copy_since(cursor, start, error);
    if (!value)
        return false;
    gguf_append(metadata, key, type, value);
    return true;
}

static bool read_tensor(Cursor *cursor, Header *header, GError **error)
{
    uint64_t length;
    if (!read_count(cursor, "bytes in a tensor's name", LIMIT_NAME_BYTES, &length, error))
        return false;
    const char *text = cursor_take(cursor, length, error);
    StoredTensor tensor = {.name = text ? header_keep_name(header, text, length, error) : NULL};
    uint32_t rank;
    if (!tensor.name || !cursor_u32(cursor, &rank, error))
        return false;
    /* ComfyUI-GGUF's tools give a video model's convolution one more. */
    if (rank > GGUF_MAX_RANK + 1)
        return header_corrupt(cursor->input, error,
                              "tensor %s has %" PRIu32 " dimensions, and GGUF allows %d",
                              tensor.name, rank, GGUF_MAX_RANK);
    tensor.shape.rank = rank;
    while (rank-- > 0)
        if (!cursor_u64(cursor, &tensor.shape.dims[rank], error))
            return false;

    uint32_t type_id;
    if (!cursor_u32(cursor, &type_id, error) || !cursor_u64(cursor, &tensor.offset, error))
        return false;
    tensor.type = type_from_gguf(type_id);
    if (!tensor.type)
        return status_fail(error,
                           "%s: tensor %s has type %" PRIu32 ", which is retired, new or from a "
                           "fork of llama.cpp; start from the model in F32, F16 or BF16",
                           cursor->input->path, tensor.name, type_id);
    return header_add(header, &tensor, error);
}

static bool read_header(Cursor *cursor, Header *header, GError **error)
{
    uint64_t tensor_count, key_count;
    if (!read_version(cursor, error) ||
        !read_count(cursor, "tensors", LIMIT_TENSORS, &tensor_count, error) ||
        !read_count(cursor, "keys", LIMIT_GGUF_KEYS, &key_count, error))
        return false;

    g_autoptr(GHashTable) keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (uint64_t i = 0; i < key_count; i++)
        if (!read_field(cursor, header->metadata, keys, error))
            return false;
    for (uint64_t i = 0; i < tensor_count; i++)
        if (!read_tensor(cursor, header, error))
            return false;

    const char *key = "general.alignment";
    uint64_t alignment = gguf_find(header->metadata, key) ? gguf_get_count(header->metadata, key, 0)
                                                          : GGUF_ALIGNMENT;
    if (alignment == 0 || alignment > UINT32_MAX)
        return header_corrupt(cursor->input, error, "%s is not a positive 32-bit integer", key);
    uint64_t data_start = round_up(cursor->position, alignment);
    return header_finish(header, data_start, HEADER_PADDED, error);
}

Header *gguf_read(const Input *input, GError **error)
{
    g_autofree Cursor *cursor = cursor_new(input, LIMIT_HEADER_BYTES);
    g_autoptr(Header) header = header_new(input);
    header->metadata = gguf_metadata_new();
    return read_header(cursor, header, error) ? g_steal_pointer(&header) : NULL;
}
