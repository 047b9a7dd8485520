#include "container/header.h"

#include "base/input_limits.h"

#include <inttypes.h>

Header *header_new(const Input *input)
{
    Header *header = g_new0(Header, 1);
    header->input = input;
    header->tensors = g_array_new(FALSE, FALSE, sizeof(StoredTensor));
    header->names = g_string_chunk_new(16 << 10);
    return header;
}

void header_free(Header *header)
{
    if (!header)
        return;
    g_array_unref(header->tensors);
    g_string_chunk_free(header->names);
    gguf_metadata_free(header->metadata);
    json_decref(header->notes);
    g_free(header);
}

bool header_check_limit(const Input *input, const char *what, uint64_t amount, uint64_t limit,
                        GError **error)
{
    if (amount <= limit)
        return true;
    return status_fail(error,
                       "%s: has %" PRIu64 " %s, past the limit of %" PRIu64
                       "; check that it is the right file",
                       input->path, amount, what, limit);
}

const char *header_keep_name(Header *header, const char *name, size_t length, GError **error)
{
    if (!header_check_limit(header->input, "bytes in a tensor's name", length, LIMIT_NAME_BYTES,
                            error))
        return NULL;
    const char *kept = g_string_chunk_insert_len(header->names, name, (gssize)length);
    const char *fault;
    if (g_utf8_validate_len(kept, length, &fault))
        return kept;
    header_corrupt(header->input, error, "a tensor's name holds %s after \"%.*s\"",
                   *fault ? "invalid UTF-8" : "a NUL", (int)(fault - kept), kept);
    return NULL;
}

bool header_add(Header *header, const StoredTensor *tensor, GError **error)
{
    if (!shape_is_sane(&tensor->shape))
        return header_corrupt(header->input, error, "tensor %s has the impossible shape %s",
                              tensor->name, shape_text(&tensor->shape).text);
    if (!type_fits(tensor->type, shape_columns(&tensor->shape)))
        return header_corrupt(header->input, error,
                              "tensor %s has rows of %" PRIu64
                              ", which are not whole %s blocks of %" PRIu32,
                              tensor->name, shape_columns(&tensor->shape), tensor->type->name,
                              tensor->type->block_length);
    if (tensor->offset > INT64_MAX)
        return header_corrupt(header->input, error, "tensor %s has the impossible offset %" PRIu64,
                              tensor->name, tensor->offset);
    g_array_append_vals(header->tensors, tensor, 1);
    return header_check_limit(header->input, "tensors", header->tensors->len, LIMIT_TENSORS, error);
}

static int compare_offsets(const void *a, const void *b)
{
    uint64_t first = (*(const StoredTensor *const *)a)->offset;
    uint64_t second = (*(const StoredTensor *const *)b)->offset;
    return (first > second) - (first < second);
}

bool header_finish(Header *header, uint64_t data_start, HeaderSpacing spacing, GError **error)
{
    const Input *input = header->input;
    g_autoptr(GPtrArray) in_file_order = g_ptr_array_sized_new(header->tensors->len);
    for (size_t i = 0; i < header->tensors->len; i++) {
        StoredTensor *tensor = &g_array_index(header->tensors, StoredTensor, i);
        tensor->offset += data_start;
        if (stored_tensor_bytes(tensor) > 0)
            g_ptr_array_add(in_file_order, tensor);
    }
    g_ptr_array_sort(in_file_order, compare_offsets);

    const char *previous = "the header";
    uint64_t end = data_start;
    for (size_t i = 0; i < in_file_order->len; i++) {
        const StoredTensor *tensor = in_file_order->pdata[i];
        if (tensor->offset < end)
            return header_corrupt(input, error, "tensor %s overlaps %s", tensor->name, previous);
        if (spacing == HEADER_PACKED && tensor->offset > end)
            return header_corrupt(input, error, "a gap of %s lies between %s and %s",
                                  text_bytes(tensor->offset - end).text, previous, tensor->name);
        previous = tensor->name;
        end = tensor->offset + stored_tensor_bytes(tensor);
    }
    if (in_file_order->len > 0 && end > input->size)
        return status_fail(error,
                           "%s: the file is cut short: it has %" PRIu64 " of its %" PRIu64
                           " bytes; copy or download it again",
                           input->path, input->size, end);
    if (spacing == HEADER_PACKED && end < input->size)
        return header_corrupt(input, error, "%s of stray data follows the last tensor",
                              text_bytes(input->size - end).text);
    return true;
}
