#include "job/output/file_map.h"

#include "container/gguf/write.h"
#include "container/header.h"
#include "container/safetensors/write.h"

enum { NAMES_CHUNK = 1 << 16 };

static void list_parts(Placing *placing, size_t tensor)
{
    const char *layer = placing->layout->catalog->tensors[tensor].name;
    const Parts *parts = &placing->layout->tensors[tensor].form->storage.parts;
    for (const Part *part = parts->parts; part < parts->parts + parts->count; part++) {
        g_autofree char *name = part_name(layer, part->tail, part->naming);
        StoredTensor stored = {g_string_chunk_insert(placing->names, name), part->type, part->shape,
                               0};
        g_array_append_val(placing->parts, stored);
    }
    placing->first_parts[tensor + 1] = placing->parts->len;
}

static GBytes *place_parts(const Layout *layout, guint number, StoredTensor *parts, size_t count)
{
    uint64_t offset = g_array_index(layout->shards, Shard, number).data_start;
    if (!layout->metadata) {
        safetensors_place(parts, count, offset);
        return safetensors_header(layout->catalog->export->notes, parts, count, offset);
    }
    for (size_t i = 0; i < count; i++) {
        parts[i].offset = offset;
        offset += gguf_padded(stored_tensor_bytes(&parts[i]));
    }
    g_autoptr(GgufMetadata) metadata = layout_shard_metadata(layout, number);
    return gguf_header(metadata, parts, count);
}

static void place_shard(Placing *placing, guint number)
{
    const Shard *shard = &g_array_index(placing->layout->shards, Shard, number);
    guint first = placing->parts->len;
    for (size_t i = shard->first; i < shard->end; i++) {
        placing->shards[i] = number;
        list_parts(placing, i);
    }
    g_ptr_array_add(placing->headers,
                    place_parts(placing->layout, number,
                                &g_array_index(placing->parts, StoredTensor, first),
                                placing->parts->len - first));
}

Placing *placing_new(const Layout *layout)
{
    Placing *placing = g_new(Placing, 1);
    *placing = (Placing){layout,
                         g_array_new(FALSE, FALSE, sizeof(StoredTensor)),
                         g_new0(guint, layout->count + 1),
                         g_new(guint, layout->count),
                         g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref),
                         g_string_chunk_new(NAMES_CHUNK)};
    for (guint i = 0; i < layout->shards->len; i++)
        place_shard(placing, i);
    return placing;
}

void placing_free(Placing *placing)
{
    if (!placing)
        return;
    g_array_unref(placing->parts);
    g_free(placing->first_parts);
    g_free(placing->shards);
    g_ptr_array_unref(placing->headers);
    g_string_chunk_free(placing->names);
    g_free(placing);
}
