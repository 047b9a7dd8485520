#include "job/output/file_map.h"

enum { NAMES_CHUNK = 1 << 16 };

static void list_parts(FileMap *map, size_t tensor)
{
    const char *layer = map->layout->catalog->tensors[tensor].name;
    const Parts *parts = &map->layout->tensors[tensor].form->storage.parts;
    for (const Part *part = parts->parts; part < parts->parts + parts->count; part++) {
        g_autofree char *name = part_name(layer, part->tail, part->naming);
        StoredTensor stored = {g_string_chunk_insert(map->names, name), part->type, part->shape, 0};
        g_array_append_val(map->parts, stored);
    }
    map->first_parts[tensor + 1] = map->parts->len;
}

static void place_shard(FileMap *map, guint number)
{
    const Shard *shard = &g_array_index(map->layout->shards, Shard, number);
    guint first = map->parts->len;
    for (size_t i = shard->first; i < shard->end; i++) {
        map->shards[i] = number;
        list_parts(map, i);
    }
    g_autoptr(GgufMetadata) keys = layout_shard_metadata(map->layout, number);
    HeaderMetadata metadata = {keys, map->layout->catalog->export->notes};
    StoredTensor *parts = &g_array_index(map->parts, StoredTensor, first);
    GBytes *header =
        layout_container(map->layout)
            ->write_header(metadata, parts, map->parts->len - first, shard->data_start);
    g_ptr_array_add(map->headers, header);
}

FileMap *file_map_new(const Layout *layout)
{
    FileMap *map = g_new(FileMap, 1);
    *map = (FileMap){layout,
                     g_array_new(FALSE, FALSE, sizeof(StoredTensor)),
                     g_new0(guint, layout->count + 1),
                     g_new(guint, layout->count),
                     g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref),
                     g_string_chunk_new(NAMES_CHUNK)};
    for (guint i = 0; i < layout->shards->len; i++)
        place_shard(map, i);
    return map;
}

void file_map_free(FileMap *map)
{
    if (!map)
        return;
    g_array_unref(map->parts);
    g_free(map->first_parts);
    g_free(map->shards);
    g_ptr_array_unref(map->headers);
    g_string_chunk_free(map->names);
    g_free(map);
}
