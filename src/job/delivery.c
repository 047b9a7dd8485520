#include "job/delivery.h"

#include "format/gguf_write.h"
#include "format/header.h"
#include "format/json_scan.h"
#include "format/safetensors_write.h"
#include "job/companions.h"
#include "job/job.h"
#include "job/output.h"

typedef struct {
    Output *output;
    guint first_part;
} Place;

struct Delivery {
    const Layout *layout;
    Folder *folder;     /* or NULL */
    GPtrArray *outputs; /* for each shard */
    Place *places;      /* for each tensor */
    GArray *parts;      /* of StoredTensor, tensor after tensor */
    json_t *weight_map; /* which also keeps the parts' names */
};

static StoredTensor *part_at(const Delivery *delivery, size_t index)
{
    return &g_array_index(delivery->parts, StoredTensor, index);
}

static bool list_parts(Delivery *delivery, size_t tensor, const char *file, GError **error)
{
    const Catalog *catalog = delivery->layout->catalog;
    const Parts *parts = &delivery->layout->tensors[tensor].form->storage.parts;
    delivery->places[tensor].first_part = delivery->parts->len;
    for (const Part *part = parts->parts; part < parts->parts + parts->count; part++) {
        g_autofree char *name = part_name(catalog->tensors[tensor].name, part->tail, part->naming);
        if (!delivery->layout->metadata && g_str_equal(name, SAFETENSORS_NOTES))
            return status_fail(
                error, "%s: safetensors cannot hold a tensor named %s; rename it in the source",
                catalog->model->path, name);
        if (json_object_get(delivery->weight_map, name))
            return status_fail(error,
                               "%s: the result would hold two tensors named %s; rename that one "
                               "in the source, or --exclude the layer beside it",
                               catalog->model->path, name);
        json_object_set_new(delivery->weight_map, name, json_string(file));
        StoredTensor stored = {
            json_object_iter_key(json_object_iter_at(delivery->weight_map, name)), part->type,
            part->shape, 0};
        g_array_append_val(delivery->parts, stored);
    }
    return true;
}

static GBytes *place_parts(const Layout *layout, const Shard *shard, StoredTensor *parts,
                           size_t count)
{
    if (!layout->metadata) {
        safetensors_place(parts, count, shard->data_start);
        return safetensors_header(layout->catalog->export->notes, parts, count, shard->data_start);
    }
    uint64_t offset = shard->data_start;
    for (size_t i = 0; i < count; i++) {
        parts[i].offset = offset;
        offset += gguf_padded(stored_tensor_bytes(&parts[i]));
    }
    return gguf_header(layout->metadata, parts, count);
}

static bool start_shard(Delivery *delivery, guint number, const char *path, bool replace,
                        GError **error)
{
    const Layout *layout = delivery->layout;
    const Shard *shard = &g_array_index(layout->shards, Shard, number);
    ShortText name = layout->shards->len == 1 ? text_short("model.safetensors")
                                              : text_short("model-%05u-of-%05u.safetensors",
                                                           number + 1, layout->shards->len);
    g_autofree char *file =
        delivery->folder ? folder_file(delivery->folder, name.text, error) : g_strdup(path);
    Output *output = file ? output_open(file, shard->bytes, replace, error) : NULL;
    if (!output)
        return false;
    g_ptr_array_add(delivery->outputs, output);

    guint first = delivery->parts->len;
    for (size_t i = shard->first; i < shard->end; i++) {
        delivery->places[i].output = output;
        if (!list_parts(delivery, i, name.text, error))
            return false;
    }
    g_autoptr(GBytes) header =
        place_parts(layout, shard, part_at(delivery, first), delivery->parts->len - first);
    return output_write(output, 0, g_bytes_get_data(header, NULL), g_bytes_get_size(header), error);
}

static bool make_parents(const char *path, GError **error)
{
    g_autofree char *whole = g_canonicalize_filename(path, NULL);
    g_autofree char *parent = g_path_get_dirname(whole);
    return g_mkdir_with_parents(parent, 0777) == 0 ||
           status_errno(error, "%s: cannot create the folder %s", path, parent);
}

Delivery *delivery_open(const Layout *layout, const char *path, bool replace, GError **error)
{
    g_autoptr(Delivery) delivery = g_new(Delivery, 1);
    *delivery = (Delivery){
        .layout = layout,
        .outputs = g_ptr_array_new_with_free_func((GDestroyNotify)output_free),
        .places = g_new(Place, layout->count),
        .parts = g_array_new(FALSE, FALSE, sizeof(StoredTensor)),
        .weight_map = json_object(),
    };
    if (plan_says(layout->plan, OPTION_PARENTS, "true") && !make_parents(path, error))
        return NULL;
    if (job_writes_folder(layout, path) &&
        !(delivery->folder = folder_open(path, layout->bytes, replace, error)))
        return NULL;
    for (guint i = 0; i < layout->shards->len; i++)
        if (!start_shard(delivery, i, path, replace, error))
            return NULL;
    return g_steal_pointer(&delivery);
}

bool delivery_add_companions(const Delivery *delivery, GError **error)
{
    return !delivery->folder ||
           (companions_write(delivery->layout, delivery->weight_map, delivery->folder, error) &&
            folder_check_strays(delivery->folder, error));
}

bool delivery_write(const Delivery *delivery, size_t tensor, size_t part, uint64_t offset,
                    const void *bytes, size_t size, GError **error)
{
    const Place *place = &delivery->places[tensor];
    const StoredTensor *stored = part_at(delivery, place->first_part + part);
    g_assert(offset + size <= stored_tensor_bytes(stored));
    return output_write(place->output, stored->offset + offset, bytes, size, error);
}

bool delivery_commit(Delivery *delivery, GError **error)
{
    for (guint i = 0; i < delivery->outputs->len; i++)
        if (!output_commit(delivery->outputs->pdata[i], error))
            return false;
    return !delivery->folder || folder_commit(delivery->folder, error);
}

void delivery_free(Delivery *delivery)
{
    if (!delivery)
        return;
    g_ptr_array_unref(delivery->outputs);
    folder_free(delivery->folder);
    g_free(delivery->places);
    g_array_unref(delivery->parts);
    json_decref(delivery->weight_map);
    g_free(delivery);
}
