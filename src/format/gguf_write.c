#include "format/gguf_write.h"

#include "format/gguf_put.h"
#include "format/header.h"

#include <string.h>

static uint64_t aligned(uint64_t size)
{
    return (size + GGUF_ALIGNMENT - 1) / GGUF_ALIGNMENT * GGUF_ALIGNMENT;
}

/* The terms follow the order in which gguf_header writes the fields. */
static uint64_t padded_header_size(const GgufMetadata *metadata, const StoredTensor *tensors,
                                   size_t count)
{
    uint64_t size = 4 + 4 + 8 + 8;
    for (size_t i = 0; i < metadata->fields->len; i++) {
        const GgufField *field = metadata->fields->pdata[i];
        size += 8 + strlen(field->key) + 4 + g_bytes_get_size(field->value);
    }
    for (size_t i = 0; i < count; i++)
        size += 8 + strlen(tensors[i].name) + 4 + 8 * tensors[i].shape.rank + 4 + 8;
    return aligned(size);
}

uint64_t gguf_place(const GgufMetadata *metadata, StoredTensor *tensors, size_t count)
{
    uint64_t end = padded_header_size(metadata, tensors, count);
    for (size_t i = 0; i < count; i++) {
        tensors[i].offset = end;
        end += aligned(stored_tensor_bytes(&tensors[i]));
    }
    return end;
}

GBytes *gguf_header(const GgufMetadata *metadata, const StoredTensor *tensors, size_t count)
{
    uint64_t data_start = padded_header_size(metadata, tensors, count);
    GString *out = g_string_sized_new(data_start);
    g_string_append(out, "GGUF");
    gguf_put_u32(out, 3);
    gguf_put_u64(out, count);
    gguf_put_u64(out, metadata->fields->len);
    for (size_t i = 0; i < metadata->fields->len; i++) {
        const GgufField *field = metadata->fields->pdata[i];
        gguf_put_string(out, field->key, strlen(field->key));
        gguf_put_u32(out, field->type);
        g_string_append_len(out, g_bytes_get_data(field->value, NULL),
                            (gssize)g_bytes_get_size(field->value));
    }
    for (const StoredTensor *tensor = tensors; tensor != tensors + count; tensor++) {
        gguf_put_string(out, tensor->name, strlen(tensor->name));
        gguf_put_u32(out, tensor->shape.rank);
        for (unsigned i = tensor->shape.rank; i-- > 0;)
            gguf_put_u64(out, tensor->shape.dims[i]);
        gguf_put_u32(out, (uint32_t)tensor->type->gguf_id);
        gguf_put_u64(out, tensor->offset - data_start);
    }
    while (out->len < data_start)
        g_string_append_c(out, '\0');
    return g_string_free_to_bytes(out);
}
