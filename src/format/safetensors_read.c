#include "format/safetensors_read.h"

#include "format/cursor.h"
#include "format/json_scan.h"
#include "format/reader_limits.h"

#include <inttypes.h>
#include <string.h>

/* False for anything but an array of at most `capacity` non-negative integers. */
static bool unpack_counts(const json_t *array, uint64_t *counts, size_t capacity)
{
    if (!json_is_array(array) || json_array_size(array) > capacity)
        return false;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *count = json_array_get(array, i);
        if (!json_is_integer(count) || json_integer_value(count) < 0)
            return false;
        counts[i] = (uint64_t)json_integer_value(count);
    }
    return true;
}

static bool add_tensor(Header *header, const char *name, const json_t *entry, GError **error)
{
    const Input *input = header->input;
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    StoredTensor tensor = {.name = name, .shape.rank = (unsigned)json_array_size(shape)};
    uint64_t range[2] = {0};

    if (!dtype)
        return header_damaged(input, error, "tensor %s has no dtype", name);
    tensor.type = type_from_safetensors(dtype);
    if (!tensor.type)
        return status_fail(error,
                           "%s: tensor %s has the unknown dtype %s; start from the model in F32, "
                           "F16 or BF16",
                           input->path, name, dtype);
    if (!unpack_counts(shape, tensor.shape.dims, SHAPE_MAX_RANK))
        return header_damaged(input, error,
                              "the shape of tensor %s is not a list of up to %d sizes", name,
                              SHAPE_MAX_RANK);
    if (json_array_size(offsets) != 2 || !unpack_counts(offsets, range, 2) || range[1] < range[0])
        return header_damaged(input, error, "the data_offsets of tensor %s are not a range", name);
    tensor.offset = range[0];
    if (!header_add(header, &tensor, error))
        return false;

    uint64_t given = range[1] - range[0];
    uint64_t needed = stored_tensor_bytes(&tensor);
    if (given != needed)
        return header_damaged(input, error,
                              "tensor %s has a range of %" PRIu64 " bytes, %s than the %" PRIu64
                              " of its shape (%s in %s)",
                              name, given, given < needed ? "smaller" : "larger", needed,
                              shape_text(&tensor.shape).text, dtype);
    return true;
}

static bool read_entries(Header *header, JsonScan *scan, GError **error)
{
    for (bool first = true;; first = false) {
        g_autoptr(json_t) key = json_scan_key(scan, first);
        if (!key)
            break;
        const char *name =
            header_keep_name(header, json_string_value(key), json_string_length(key), error);
        if (!name)
            return false;
        bool is_metadata = strcmp(name, "__metadata__") == 0;
        g_autoptr(json_t) entry = json_scan_value(
            scan, is_metadata ? LIMIT_SAFETENSORS_METADATA_BYTES : LIMIT_SAFETENSORS_ENTRY_BYTES);
        if (!entry)
            break;
        if (!is_metadata && !add_tensor(header, name, entry, error))
            return false;
    }
    return json_scan_finish(scan) ||
           header_damaged(header->input, error,
                          "the header is not valid JSON in UTF-8 at byte %zu: %s",
                          8 + scan->position, scan->problem);
}

Header *safetensors_read(const Input *input, GError **error)
{
    g_autofree Cursor *cursor = cursor_new(input, LIMIT_HEADER_BYTES);
    uint64_t length;
    if (!cursor_u64(cursor, &length, error) || !cursor_skip(cursor, length, 1, error))
        return NULL;
    g_autoptr(GBytes) text = cursor_copy_since(cursor, sizeof length, error);
    if (!text)
        return NULL;

    JsonScan scan = {.text = g_bytes_get_data(text, NULL), .size = length};
    g_autoptr(Header) header = header_new(input);
    if (!read_entries(header, &scan, error) ||
        !header_finish(header, cursor->position, HEADER_PACKED, error))
        return NULL;
    return g_steal_pointer(&header);
}
