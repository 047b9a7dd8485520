#include "job/companions.h"

#include "format/json_scan.h"
#include "format/reader_limits.h"
#include "format/safetensors_write.h"
#include "job/output.h"
#include "model/companion.h"

#include <inttypes.h>
#include <string.h>

/* What would describe other weights than ours. */
#define UNWANTED                                                                                   \
    "^\\.|^(config|(hf_)?quant\\w*_config|trainer_state|adapter_config)\\.json$|\\.index\\.json$"

static bool store(const char *folder, const char *name, const void *bytes, size_t size,
                  GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    return (g_mkdir_with_parents(parent, 0777) == 0 ||
            status_errno(error, "%s: cannot create", parent)) &&
           output_store(path, bytes, size, false, error);
}

static bool store_bytes(const char *folder, const char *name, GBytes *bytes, GError **error)
{
    return store(folder, name, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), error);
}

static bool store_json(const char *folder, const char *name, const json_t *value, GError **error)
{
    g_autofree char *text = json_file_text(value);
    return store(folder, name, text, strlen(text), error);
}

static bool copy_file(const Model *model, const char *name, const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(model->folder, name, NULL);
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode))
        return true;
    if (exists && status.st_size > LIMIT_COMPANION_BYTES)
        return status_fail(error,
                           "%s: is %s, past the limit of %s for a file that is copied with the "
                           "model; move it out of the model's folder",
                           path, text_bytes((uint64_t)status.st_size).text,
                           text_bytes(LIMIT_COMPANION_BYTES).text);
    g_autoptr(GBytes) bytes = input_read_all(path, LIMIT_COMPANION_BYTES, error);
    return bytes && store_bytes(folder, name, bytes, error);
}

static bool copy_subfolder(const Model *model, const char *name, const char *folder, GError **error)
{
    g_autofree char *path = g_build_filename(model->folder, name, NULL);
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    for (const char *file; entries && (file = g_dir_read_name(entries));) {
        g_autofree char *inside = g_build_filename(name, file, NULL);
        if (!copy_file(model, inside, folder, error))
            return false;
    }
    return true;
}

static bool is_wanted(const char *name)
{
    return g_regex_match_simple(COMPANION_FILES, name, G_REGEX_RAW, 0) &&
           !g_regex_match_simple(UNWANTED, name, G_REGEX_RAW, 0);
}

static bool copy_from_folder(const Model *model, const char *folder, GError **error)
{
    g_autoptr(GDir) entries = g_dir_open(model->folder, 0, error);
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        if (is_wanted(name) ? !copy_file(model, name, folder, error)
                            : g_regex_match_simple(COMPANION_FOLDERS, name, G_REGEX_RAW, 0) &&
                                  !copy_subfolder(model, name, folder, error))
            return false;
    }
    return entries != NULL;
}

static bool copy_builtin(const Model *model, const char *folder, GError **error)
{
    GHashTableIter files;
    g_hash_table_iter_init(&files, model->builtin_files);
    for (void *name, *bytes; g_hash_table_iter_next(&files, &name, &bytes);)
        if (is_wanted(name) && !store_bytes(folder, name, bytes, error))
            return false;
    return true;
}

/* transformers has renamed the key, and nests it in the parts of a composite model. */
static void set_dtype(json_t *config, const Type *type, bool is_top)
{
    const char *name = format_torch_dtype(type);
    if (json_object_get(config, "dtype"))
        json_object_set_new(config, "dtype", json_string(name));
    if (json_object_get(config, "torch_dtype") || (is_top && !json_object_get(config, "dtype")))
        json_object_set_new(config, "torch_dtype", json_string(name));
}

static bool write_config(const Layout *layout, const char *folder, GError **error)
{
    g_autoptr(json_t) config = json_deep_copy(layout->catalog->export->config);
    if (!config)
        return true;
    const Type *dtype =
        layout->quantized > 0 ? layout->target.request.float_type : layout->float_type;
    if (dtype && (layout->float_type || dtype != layout->catalog->float_type)) {
        const char *key;
        json_t *part;
        json_object_foreach (config, key, part)
            set_dtype(part, dtype, false);
        set_dtype(config, dtype, true);
    }
    if (layout->quantized > 0 && layout->target.format->describe) {
        g_autoptr(GArray) modules = layout_modules(layout);
        layout->target.format->describe(config, &g_array_index(modules, Module, 0), modules->len);
    }
    return store_json(folder, "config.json", config, error);
}

static void list_shard(GString *index, const Placing *placing, guint number, const char *path)
{
    const Shard *shard = &g_array_index(placing->layout->shards, Shard, number);
    g_autofree char *name = g_filename_display_basename(path);
    g_autoptr(GString) value = g_string_new(": ");
    safetensors_append_name(value, name);
    for (guint i = placing->first_parts[shard->first]; i < placing->first_parts[shard->end]; i++) {
        g_string_append(index, i > 0 ? ",\n    " : "\n    ");
        safetensors_append_name(index, g_array_index(placing->parts, StoredTensor, i).name);
        g_string_append(index, value->str);
    }
}

/* It is written as text, since a tree of JSON would take several times the memory. */
static bool write_index(const Placing *placing, const GPtrArray *files, const char *folder,
                        GError **error)
{
    uint64_t data = 0;
    for (size_t i = 0; i < placing->layout->count; i++)
        data += placing->layout->tensors[i].bytes;
    g_autoptr(GString) index = g_string_new(NULL);
    g_string_printf(
        index, "{\n  \"metadata\": {\n    \"total_size\": %" PRIu64 "\n  },\n  \"weight_map\": {",
        data);
    for (guint i = 0; i < files->len; i++)
        list_shard(index, placing, i, files->pdata[i]);
    g_string_append(index, "\n  }\n}\n");
    return store(folder, "model.safetensors.index.json", index->str, index->len, error);
}

bool companions_write(const Placing *placing, const GPtrArray *files, const char *folder,
                      GError **error)
{
    const Layout *layout = placing->layout;
    const Model *model = layout->catalog->model;
    return write_config(layout, folder, error) &&
           (layout->shards->len == 1 || write_index(placing, files, folder, error)) &&
           (!model->folder || copy_from_folder(model, folder, error)) &&
           (!model->builtin_files || copy_builtin(model, folder, error));
}
