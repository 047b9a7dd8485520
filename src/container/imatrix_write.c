#include "container/imatrix_write.h"

#include "container/gguf/write.h"
#include "container/imatrix.h"

#include <string.h>

GBytes *imatrix_file(const ImatrixSums *entries, size_t count, const char *dataset, uint32_t chunks,
                     uint32_t chunk_size)
{
    g_autoptr(GgufMetadata) metadata = gguf_metadata_new();
    gguf_set_string(metadata, "general.type", "imatrix");
    gguf_set_strings(metadata, "imatrix.datasets", &(GgufString){dataset, strlen(dataset)}, 1);
    gguf_set_u32(metadata, "imatrix.chunk_count", chunks);
    gguf_set_u32(metadata, "imatrix.chunk_size", chunk_size);

    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    g_autofree StoredTensor *tensors = g_new(StoredTensor, 2 * count);
    uint64_t table_bytes = 0;
    for (size_t i = 0; i < 2 * count; i++) {
        const ImatrixSums *entry = &entries[i / 2];
        g_ptr_array_add(
            names,
            g_strconcat(entry->name, i % 2 ? IMATRIX_COUNTS_SUFFIX : IMATRIX_SUMS_SUFFIX, NULL));
        uint64_t columns = i % 2 ? 1 : entry->columns;
        Shape shape =
            entry->experts ? (Shape){2, {entry->experts, columns}} : (Shape){1, {columns}};
        tensors[i] = (StoredTensor){names->pdata[i], type_get(TYPE_F32), shape, 0};
        table_bytes += gguf_entry_bytes(tensors[i].name, &tensors[i].shape);
    }
    uint64_t size = gguf_data_start(metadata, table_bytes);
    for (size_t i = 0; i < 2 * count; i++) {
        tensors[i].offset = size;
        size += gguf_padded(shape_elements(&tensors[i].shape) * sizeof(float));
    }

    g_autoptr(GBytes) header = gguf_header(metadata, tensors, 2 * count);
    char *file = g_malloc0(size);
    memcpy(file, g_bytes_get_data(header, NULL), g_bytes_get_size(header));
    float tokens = (float)chunks * (float)chunk_size;
    for (size_t i = 0; i < 2 * count; i++) {
        const ImatrixSums *entry = &entries[i / 2];
        const float *counts = entry->experts ? entry->counts : &tokens;
        memcpy(file + tensors[i].offset, i % 2 ? counts : entry->sums,
               shape_elements(&tensors[i].shape) * sizeof(float));
    }
    return g_bytes_new_take(file, size);
}
