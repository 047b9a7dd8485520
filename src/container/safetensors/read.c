#include "container/safetensors/read.h"

#include "base/input_limits.h"
#include "base/json_scan.h"
#include "container/cursor.h"
#include "container/safetensors/write.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A tensor's entry, before it is checked. */
typedef struct {
    StoredTensor tensor;
    bool has_shape;
    uint64_t range[2];
    size_t range_length;
} SafetensorsEntry;

static bool refuse_syntax(const Header *header, const JsonScan *scan, GError **error)
{
    return header_corrupt(header->input, error,
                          "the header cannot be read as JSON in UTF-8 at byte %zu: %s",
                          sizeof(uint64_t) + scan->position, scan->problem);
}

static bool add_entry(Header *header, SafetensorsEntry *entry, GError **error)
{
    StoredTensor *tensor = &entry->tensor;
    if (!tensor->type || !entry->has_shape)
        return header_corrupt(header->input, error, "tensor %s has no %s", tensor->name,
                              tensor->type ? "shape" : "dtype");
    if (entry->range_length != 2 || entry->range[1] < entry->range[0])
        return header_corrupt(header->input, error, "the data_offsets of tensor %s are not a range",
                              tensor->name);
    tensor->offset = entry->range[0];
    if (!header_add(header, tensor, error))
        return false;

    uint64_t given = entry->range[1] - entry->range[0];
    uint64_t needed = stored_tensor_bytes(tensor);
    if (given != needed)
        return header_corrupt(header->input, error,
                              "tensor %s has a range of %" PRIu64 " bytes, %s than the %" PRIu64
                              " of its shape (%s in %s)",
                              tensor->name, given, given < needed ? "smaller" : "larger", needed,
                              shape_text(&tensor->shape).text, tensor->type->name);
    return true;
}

/* `word` is scratch space. */
static bool read_entry(Header *header, JsonScan *scan, const char *name, GString *word,
                       GError **error)
{
    SafetensorsEntry entry = {.tensor.name = name};
    for (bool first = true; !*scan->problem && json_scan_key(scan, first, word); first = false) {
        if (strcmp(word->str, "dtype") == 0) {
            if (!json_scan_string(scan, word))
                continue;
            entry.tensor.type = type_from_safetensors(word->str);
            if (!entry.tensor.type)
                return status_fail(error,
                                   "%s: tensor %s has the unknown dtype %s; start from the model "
                                   "in F32, F16 or BF16",
                                   header->input->path, name, word->str);
        } else if (strcmp(word->str, "shape") == 0) {
            size_t rank;
            if (!json_scan_sizes(scan, entry.tensor.shape.dims, SHAPE_MAX_RANK, &rank))
                return header_corrupt(header->input, error,
                                      "the shape of tensor %s is not a list of up to %d sizes",
                                      name, SHAPE_MAX_RANK);
            entry.tensor.shape.rank = (unsigned)rank;
            entry.has_shape = true;
        } else if (strcmp(word->str, "data_offsets") == 0) {
            json_scan_sizes(scan, entry.range, 2, &entry.range_length);
        } else {
            json_scan_skip(scan, LIMIT_SAFETENSORS_NOTE_BYTES);
        }
    }
    return *scan->problem ? refuse_syntax(header, scan, error) : add_entry(header, &entry, error);
}

/* Other libraries refuse values that are not strings, so those are kept as their JSON text. */
static void read_notes(Header *header, JsonScan *scan)
{
    g_autoptr(json_t) notes = json_scan_short_value(scan, LIMIT_SAFETENSORS_NOTE_BYTES);
    if (!json_is_object(notes) || header->notes)
        return;
    header->notes = json_object();
    for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at)) {
        json_t *value = json_object_iter_value(at);
        char *text = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
        json_object_set_new(header->notes, json_object_iter_key(at),
                            text ? json_string(text) : json_incref(value));
        free(text);
    }
}

static bool read_entries(Header *header, JsonScan *scan, GError **error)
{
    g_autoptr(GString) word = g_string_new(NULL);
    bool has_notes = memmem(scan->text, scan->size, SAFETENSORS_NOTES, strlen(SAFETENSORS_NOTES));
    json_scan_count_ahead(scan, "tensors", LIMIT_TENSORS, has_notes);
    for (bool first = true; !*scan->problem && json_scan_key(scan, first, word); first = false) {
        const char *name = header_keep_name(header, word->str, word->len, error);
        if (!name)
            return false;
        if (strcmp(name, SAFETENSORS_NOTES) == 0)
            read_notes(header, scan);
        else if (!read_entry(header, scan, name, word, error))
            return false;
    }
    return json_scan_finish(scan) || refuse_syntax(header, scan, error);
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

    JsonScan scan = json_scan_start(text);
    g_autoptr(Header) header = header_new(input);
    if (!read_entries(header, &scan, error) ||
        !header_finish(header, cursor->position, HEADER_PACKED, error))
        return NULL;
    return g_steal_pointer(&header);
}
