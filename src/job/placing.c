#include "job/placing.h"

#include "format/gguf_write.h"
#include "format/header.h"
#include "format/json_scan.h"
#include "format/safetensors_write.h"

static bool list_parts(Placing *placing, size_t tensor, json_t *file, GError **error)
{
    const Catalog *catalog = placing->layout->catalog;
    const Parts *parts = &placing->layout->tensors[tensor].form->storage.parts;
    for (const Part *part = parts->parts; part < parts->parts + parts->count; part++) {
        g_autofree char *name = part_name(catalog->tensors[tensor].name, part->tail, part->naming);
        if (!placing->layout->metadata && g_str_equal(name, SAFETENSORS_NOTES))
            return status_fail(
                error, "%s: safetensors cannot hold a tensor named %s; rename it in the source",
                catalog->model->path, name);
        if (json_object_get(placing->weight_map, name))
            return status_fail(error,
                               "%s: the result would hold two tensors named %s; rename that one "
                               "in the source, or --exclude the layer beside it",
                               catalog->model->path, name);
        json_object_set(placing->weight_map, name, file);
        StoredTensor stored = {json_object_iter_key(json_object_iter_at(placing->weight_map, name)),
                               part->type, part->shape, 0};
        g_array_append_val(placing->parts, stored);
    }
    placing->first_parts[tensor + 1] = placing->parts->len;
    return true;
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

static bool place_shard(Placing *placing, guint number, const char *path, GError **error)
{
    const Shard *shard = &g_array_index(placing->layout->shards, Shard, number);
    g_autofree char *name = g_filename_display_basename(path);
    g_autoptr(json_t) file = json_string(name);
    guint first = placing->parts->len;
    for (size_t i = shard->first; i < shard->end; i++) {
        placing->shards[i] = number;
        if (!list_parts(placing, i, file, error))
            return false;
    }
    g_ptr_array_add(placing->headers,
                    place_parts(placing->layout, number,
                                &g_array_index(placing->parts, StoredTensor, first),
                                placing->parts->len - first));
    return true;
}

Placing *placing_new(const Layout *layout, const GPtrArray *files, GError **error)
{
    g_autoptr(Placing) placing = g_new(Placing, 1);
    *placing = (Placing){layout,
                         g_array_new(FALSE, FALSE, sizeof(StoredTensor)),
                         g_new0(guint, layout->count + 1),
                         g_new(guint, layout->count),
                         g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref),
                         json_object()};
    for (guint i = 0; i < layout->shards->len; i++)
        if (!place_shard(placing, i, files->pdata[i], error))
            return NULL;
    return g_steal_pointer(&placing);
}

void placing_free(Placing *placing)
{
    if (!placing)
        return;
    g_array_unref(placing->parts);
    g_free(placing->first_parts);
    g_free(placing->shards);
    g_ptr_array_unref(placing->headers);
    json_decref(placing->weight_map);
    g_free(placing);
}
