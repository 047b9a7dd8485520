#include "container/imatrix.h"

#include "base/input_limits.h"
#include "container/container.h"
#include "container/cursor.h"
#include "container/gguf/read.h"
#include "container/gguf/write.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Importance is a sum divided by a count. GGUF stores a count for each expert, and the legacy
 * layout one for the whole entry. */
typedef struct {
    ImatrixEntry public;
    uint64_t sums_offset;
    uint64_t counts_offset;
    uint64_t count_total; /* 0 in the legacy layout */
    float legacy_count;
    char name[];
} StoredImatrixEntry;

static bool is_usable(float value)
{
    return isfinite(value) && value >= 0;
}

static bool refuse_value(const Imatrix *imatrix, const char *name, float value, uint64_t position,
                         GError **error)
{
    const char *kind = isinf(value) ? "an infinite" : "a negative";
    return status_fail(error,
                       "%s: entry %s holds %s value at position %" PRIu64
                       "; make the importance matrix again",
                       imatrix->input->path, name, isnan(value) ? "a NaN" : kind, position);
}

static bool check_values(const Imatrix *imatrix, const char *name, uint64_t offset, uint64_t count,
                         uint64_t *zeros, GError **error)
{
    float values[8192];
    *zeros = 0;
    for (uint64_t done = 0; done < count; done += G_N_ELEMENTS(values)) {
        size_t piece = MIN(count - done, G_N_ELEMENTS(values));
        if (!input_read(imatrix->input, offset + done * sizeof(float), values,
                        piece * sizeof(float), error))
            return false;
        for (size_t i = 0; i < piece; i++) {
            if (!is_usable(values[i]))
                return refuse_value(imatrix, name, values[i], done + i, error);
            *zeros += values[i] == 0;
        }
    }
    return true;
}

static StoredImatrixEntry *copy_entry(const StoredImatrixEntry *original, const char *name,
                                      size_t name_length)
{
    StoredImatrixEntry *entry = g_malloc0(sizeof *entry + name_length + 1);
    *entry = *original;
    entry->public.name = memcpy(entry->name, name, name_length);
    entry->name[name_length] = '\0'; /* a short name ends within the padding that was copied */
    return entry;
}

/* Checks the values that `found` locates, and adds a copy of it under the name. */
static bool add_entry(Imatrix *imatrix, const char *name, size_t name_length,
                      const StoredImatrixEntry *found, GError **error)
{
    StoredImatrixEntry *entry = copy_entry(found, name, name_length);
    if (!g_hash_table_replace(imatrix->entries, entry->name, entry))
        return header_corrupt(imatrix->input, error, "entry %s comes twice", entry->name);
    uint64_t zero_sums;
    return check_values(imatrix, entry->name, entry->sums_offset, entry->public.length, &zero_sums,
                        error) &&
           check_values(imatrix, entry->name, entry->counts_offset, entry->count_total,
                        &entry->public.unreached, error);
}

static bool add_gguf_entry(Imatrix *imatrix, const StoredTensor *sums, GHashTable *tensors,
                           GError **error)
{
    g_autofree char *name = g_strndup(sums->name, strlen(sums->name) - strlen(IMATRIX_SUMS_SUFFIX));
    g_autofree char *counts_name = g_strconcat(name, IMATRIX_COUNTS_SUFFIX, NULL);
    const StoredTensor *counts = g_hash_table_lookup(tensors, counts_name);
    if (!counts)
        return header_corrupt(imatrix->input, error, "entry %s has sums but no counts", name);
    if (sums->type != type_get(TYPE_F32) || counts->type != type_get(TYPE_F32))
        return header_corrupt(imatrix->input, error, "entry %s is not stored as F32", name);

    StoredImatrixEntry entry = {.public.length = shape_elements(&sums->shape),
                                .sums_offset = sums->offset,
                                .counts_offset = counts->offset,
                                .count_total = shape_elements(&counts->shape)};
    if (entry.public.length == 0 || entry.count_total == 0 ||
        entry.public.length % entry.count_total != 0)
        return header_corrupt(imatrix->input, error,
                              "entry %s has %" PRIu64 " sums for %" PRIu64 " counts", name,
                              entry.public.length, entry.count_total);
    return add_entry(imatrix, name, strlen(name), &entry, error);
}

static bool refuse_other_file(const Imatrix *imatrix, GError **error)
{
    return status_fail(
        error,
        "%s: is not an importance matrix; make one with quantplan calibrate or llama-imatrix",
        imatrix->input->path);
}

static bool read_gguf_layout(Imatrix *imatrix, GError **error)
{
    g_autoptr(Header) header = gguf_read(imatrix->input, error);
    if (!header)
        return false;
    g_autoptr(GHashTable) tensors = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < header->tensors->len; i++) {
        const StoredTensor *tensor = header_tensor(header, i);
        g_hash_table_insert(tensors, (void *)tensor->name, (void *)tensor);
    }
    for (size_t i = 0; i < header->tensors->len; i++) {
        const StoredTensor *tensor = header_tensor(header, i);
        if (g_str_has_suffix(tensor->name, IMATRIX_SUMS_SUFFIX) &&
            !add_gguf_entry(imatrix, tensor, tensors, error))
            return false;
    }
    size_t paired = 2 * (size_t)g_hash_table_size(imatrix->entries);
    if (paired == 0)
        return refuse_other_file(imatrix, error);
    if (paired != header->tensors->len)
        return header_corrupt(imatrix->input, error,
                              "only %zu of its %u tensors are pairs of sums and counts", paired,
                              header->tensors->len);

    uint64_t chunk_count = gguf_get_count(header->metadata, "imatrix.chunk_count", 0);
    imatrix->chunk_count = (uint32_t)MIN(chunk_count, UINT32_MAX);
    imatrix->dataset = gguf_get_string(header->metadata, "imatrix.datasets");
    return true;
}

/* The legacy layout has no magic number, so an implausible field means another kind of file. */
static bool read_legacy_number(const Imatrix *imatrix, Cursor *cursor, uint32_t least,
                               uint32_t most, uint32_t *number, GError **error)
{
    return cursor_u32(cursor, number, error) &&
           ((*number >= least && *number <= most) || refuse_other_file(imatrix, error));
}

static char *read_legacy_text(const Imatrix *imatrix, Cursor *cursor, uint32_t least, uint32_t most,
                              GError **error)
{
    uint32_t length;
    if (!read_legacy_number(imatrix, cursor, least, most, &length, error))
        return NULL;
    const char *text = cursor_take(cursor, length, error);
    return text ? g_strndup(text, length) : NULL;
}

static bool read_legacy_entry(Imatrix *imatrix, Cursor *cursor, GError **error)
{
    g_autofree char *name = read_legacy_text(imatrix, cursor, 1, LIMIT_NAME_BYTES, error);
    uint32_t calls, length;
    if (!name || !read_legacy_number(imatrix, cursor, 0, INT32_MAX, &calls, error) ||
        !read_legacy_number(imatrix, cursor, 1, INT32_MAX, &length, error))
        return false;
    StoredImatrixEntry entry = {.public.length = length,
                                .sums_offset = cursor->position,
                                .legacy_count = (float)MAX(calls, 1)};
    return cursor_skip(cursor, length, sizeof(float), error) &&
           add_entry(imatrix, name, strlen(name), &entry, error);
}

static bool read_legacy_layout(Imatrix *imatrix, GError **error)
{
    g_autofree Cursor *cursor = cursor_new(imatrix->input, UINT64_MAX);
    uint32_t entry_count;
    if (!read_legacy_number(imatrix, cursor, 1, LIMIT_TENSORS, &entry_count, error))
        return false;
    for (uint32_t i = 0; i < entry_count; i++)
        if (!read_legacy_entry(imatrix, cursor, error))
            return false;
    if (cursor->position == imatrix->input->size)
        return true;
    if (!read_legacy_number(imatrix, cursor, 0, INT32_MAX, &imatrix->chunk_count, error))
        return false;
    imatrix->dataset = read_legacy_text(imatrix, cursor, 0, sizeof cursor->buffer, error);
    return imatrix->dataset != NULL;
}

static bool read_layout(Imatrix *imatrix, GError **error)
{
    char start[64] = {0};
    size_t size = MIN(imatrix->input->size, sizeof start);
    if (!input_read(imatrix->input, 0, start, size, error) ||
        !identify_refuse_placeholder(imatrix->input->path, start, size, error))
        return false;
    return memcmp(start, "GGUF", 4) == 0 ? read_gguf_layout(imatrix, error)
                                         : read_legacy_layout(imatrix, error);
}

Imatrix *imatrix_open(const char *path, GError **error)
{
    g_autoptr(Imatrix) imatrix = g_new0(Imatrix, 1);
    imatrix->entries = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    imatrix->input = input_open(path, error);
    if (!imatrix->input || !read_layout(imatrix, error))
        return NULL;
    if (imatrix->dataset && !*imatrix->dataset)
        g_clear_pointer(&imatrix->dataset, g_free);
    return g_steal_pointer(&imatrix);
}

void imatrix_close(Imatrix *imatrix)
{
    if (!imatrix)
        return;
    input_close(imatrix->input);
    g_hash_table_unref(imatrix->entries);
    g_free(imatrix->dataset);
    g_free(imatrix);
}

const ImatrixEntry *imatrix_find(const Imatrix *imatrix, const char *name)
{
    return g_hash_table_lookup(imatrix->entries, name);
}

void imatrix_rename(Imatrix *imatrix, char *(*rename)(const char *name, const void *context),
                    const void *context)
{
    g_autoptr(GHashTable) former = imatrix->entries;
    imatrix->entries = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, former);
    for (void *former_name, *original; g_hash_table_iter_next(&entries, &former_name, &original);) {
        g_autofree char *name = rename(former_name, context);
        StoredImatrixEntry *entry = name ? copy_entry(original, name, strlen(name)) : NULL;
        if (entry)
            g_hash_table_replace(imatrix->entries, entry->name, entry);
    }
}

bool imatrix_read(const Imatrix *imatrix, const ImatrixEntry *entry, uint64_t expert,
                  size_t columns, float *importance, GError **error)
{
    const StoredImatrixEntry *stored = (const StoredImatrixEntry *)entry;
    uint64_t first = expert * columns;
    if (columns == 0 || entry->length % columns != 0 || first >= entry->length)
        return status_fail(error,
                           "%s: entry %s has %" PRIu64 " values, where the rows have %zu; use an "
                           "importance matrix made for this model",
                           imatrix->input->path, entry->name, entry->length, columns);

    float count = stored->legacy_count;
    if (stored->count_total > 0) {
        uint64_t index = first / (entry->length / stored->count_total);
        if (!input_read(imatrix->input, stored->counts_offset + index * sizeof count, &count,
                        sizeof count, error))
            return false;
    }
    if (!input_read(imatrix->input, stored->sums_offset + first * sizeof(float), importance,
                    columns * sizeof(float), error))
        return false;
    for (size_t i = 0; i < columns; i++) {
        importance[i] = count == 0 ? 1 : importance[i] / count;
        if (!is_usable(importance[i]))
            return refuse_value(imatrix, entry->name, importance[i], first + i, error);
    }
    return true;
}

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
