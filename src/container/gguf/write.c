#include "container/gguf/write.h"

#include "container/container.h"
#include "container/gguf/put.h"
#include "container/gguf/read.h"

#include <string.h>

/* The terms here and below follow the order in which gguf_header writes the fields. */
uint64_t gguf_entry_bytes(const char *name, const Shape *shape)
{
    return 8 + strlen(name) + 4 + 8 * shape->rank + 4 + 8;
}

uint64_t gguf_data_start(const GgufMetadata *metadata, uint64_t table_bytes)
{
    uint64_t size = 4 + 4 + 8 + 8;
    for (size_t i = 0; i < metadata->fields->len; i++) {
        const GgufField *field = metadata->fields->pdata[i];
        size += 8 + strlen(field->key) + 4 + g_bytes_get_size(field->value);
    }
    return gguf_padded(size + table_bytes);
}

GBytes *gguf_header(const GgufMetadata *metadata, const StoredTensor *tensors, size_t count)
{
    uint64_t data_start = count > 0 ? tensors[0].offset : gguf_data_start(metadata, 0);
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

static bool holds(const Type *type)
{
    return type->gguf_id >= 0;
}

static bool recognises(const char *start, size_t size G_GNUC_UNUSED)
{
    return memcmp(start, "GGUF", 4) == 0;
}

static size_t entry_bytes(const Part *part)
{
    size_t replaced = part->naming == PART_REPLACES_WEIGHT ? strlen("weight") : 0;
    return gguf_entry_bytes(part->tail, &part->shape) - replaced;
}

static uint64_t data_start(HeaderMetadata metadata, HeaderTotals totals)
{
    return gguf_data_start(metadata.gguf, totals.entry_bytes);
}

static GBytes *write_header(HeaderMetadata metadata, StoredTensor *tensors, size_t count,
                            uint64_t offset)
{
    for (size_t i = 0; i < count; i++) {
        tensors[i].offset = offset;
        offset += gguf_padded(stored_tensor_bytes(&tensors[i]));
    }
    return gguf_header(metadata.gguf, tensors, count);
}

static char *shard_path(const char *file, const char *numbers)
{
    if (!*numbers)
        return g_strdup(file);
    const char *dot = strrchr(file, '.');
    size_t stem =
        dot && g_ascii_strcasecmp(dot, ".gguf") == 0 ? (size_t)(dot - file) : strlen(file);
    return g_strdup_printf("%.*s%s.gguf", (int)stem, file, numbers);
}

const Container container_gguf = {
    .name = "GGUF",
    .suffix = ".gguf",
    .padding = GGUF_ALIGNMENT,
    .describes_model = true,
    .self_indexed = true,
    .holds = holds,
    .recognises = recognises,
    .read_header = gguf_read,
    .name_bytes = strlen,
    .entry_bytes = entry_bytes,
    .data_start = data_start,
    .write_header = write_header,
    .shard_path = shard_path,
};
