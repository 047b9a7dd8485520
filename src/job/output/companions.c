#include "job/output/companions.h"

#include "base/input_limits.h"
#include "base/json_scan.h"
#include "container/container.h"
#include "container/local_paths.h"
#include "container/safetensors/write.h"
#include "job/output/atomic_file.h"
#include "job/output/folder.h"
#include "job/output/model_files.h"
#include "model/fetch.h"

#include <inttypes.h>
#include <string.h>

#define CONFIG "config.json"
#define INDEX "model.safetensors.index.json"

static bool store(const char *folder, const char *name, const void *bytes, size_t size,
                  GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    return (g_mkdir_with_parents(parent, 0777) == 0 ||
            status_errno(error, "%s: cannot create", parent)) &&
           output_store(path, bytes, size, false, error);
}

static bool store_json(const char *folder, const char *name, const json_t *value, GError **error)
{
    g_autofree char *text = json_file_text(value);
    return store(folder, name, text, strlen(text), error);
}

/* The source's own files but for its config and weights, with an adapter's where it has them. A
 * licence that is in the output folder already may be the user's own, and stays. */
static GPtrArray *list_copied(const Model *model, const char *output)
{
    GPtrArray *names = model->folder ? model_files_companions(model->folder)
                                     : g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) licences = model->folder ? model_files_licences(model->folder) : NULL;
    for (guint i = 0; licences && i < licences->len; i++) {
        g_autofree char *path = g_build_filename(output, licences->pdata[i], NULL);
        if (!g_file_test(path, G_FILE_TEST_EXISTS))
            g_ptr_array_add(names, g_strdup(licences->pdata[i]));
    }
    g_autoptr(GList) builtin =
        model->builtin_files ? g_hash_table_get_keys(model->builtin_files) : NULL;
    for (const GList *name = builtin; name; name = name->next)
        g_ptr_array_add(names, g_strdup(name->data));
    for (guint i = names->len; i-- > 0;)
        if (model_file_is_replaced(model, names->pdata[i]))
            g_ptr_array_remove_index(names, i);
    g_autoptr(GPtrArray) adapters = model_adapter_file_names(model);
    for (guint i = 0; i < adapters->len; i++)
        g_ptr_array_add(names, g_strdup(adapters->pdata[i]));
    return names;
}

static GBytes *read_copied(const Model *model, const char *name, GError **error)
{
    if (!model->folder || model_file_is_replaced(model, name)) {
        GBytes *contents = NULL;
        model_read_file(model, name, &contents, error);
        return contents;
    }
    g_autofree char *path = g_build_filename(model->folder, name, NULL);
    struct stat status;
    if (stat(path, &status) == 0 && status.st_size > LIMIT_COMPANION_BYTES) {
        status_fail(error,
                    "%s: is %s, past the limit of %s for a file that is copied with the model; "
                    "move it out of the model's folder, and copy it to the output afterwards",
                    path, text_bytes((uint64_t)status.st_size).text,
                    text_bytes(LIMIT_COMPANION_BYTES).text);
        return NULL;
    }
    g_autoptr(GBytes) contents = input_read_all(path, LIMIT_COMPANION_BYTES, error);
    if (!contents || !identify_refuse_placeholder(path, g_bytes_get_data(contents, NULL),
                                                  g_bytes_get_size(contents), error))
        return NULL;
    return g_steal_pointer(&contents);
}

/* Settings lose their local paths. A vocabulary has none, though a token may look like one. */
static bool copy_file(const Model *model, const char *name, const char *folder, GError **error)
{
    g_autoptr(GBytes) contents = read_copied(model, name, error);
    if (!contents)
        return false;
    g_autoptr(json_t) settings = NULL;
    if (g_regex_match_simple("config[^/]*\\.json$", name, G_REGEX_RAW, 0) &&
        !model_read_json(model, name, &settings, error))
        return false;
    if (local_paths_strip_json(settings))
        return store_json(folder, name, settings, error);
    return store(folder, name, g_bytes_get_data(contents, NULL), g_bytes_get_size(contents), error);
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
    local_paths_strip_json(config);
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
        layout->target.format->describe(config, &g_array_index(modules, HfModule, 0), modules->len);
    }
    return store_json(folder, CONFIG, config, error);
}

static void list_shard(GString *index, const FileMap *map, guint number, const char *path)
{
    const Shard *shard = &g_array_index(map->layout->shards, Shard, number);
    g_autofree char *name = g_filename_display_basename(path);
    g_autoptr(GString) value = g_string_new(": ");
    safetensors_append_name(value, name);
    for (guint i = map->first_parts[shard->first]; i < map->first_parts[shard->end]; i++) {
        g_string_append(index, i > 0 ? ",\n    " : "\n    ");
        safetensors_append_name(index, g_array_index(map->parts, StoredTensor, i).name);
        g_string_append(index, value->str);
    }
}

/* The index is written as text, since a tree of JSON would take several times the memory. */
static bool write_index(const FileMap *map, const GPtrArray *files, const char *folder,
                        GError **error)
{
    uint64_t data = 0;
    for (size_t i = 0; i < map->layout->count; i++)
        data += map->layout->tensors[i].bytes;
    g_autoptr(GString) index = g_string_new(NULL);
    g_string_printf(
        index, "{\n  \"metadata\": {\n    \"total_size\": %" PRIu64 "\n  },\n  \"weight_map\": {",
        data);
    for (guint i = 0; i < files->len; i++)
        list_shard(index, map, i, files->pdata[i]);
    g_string_append(index, "\n  }\n}\n");
    return store(folder, INDEX, index->str, index->len, error);
}

/* Without an index, vLLM reads every safetensors file in the folder, the user's too. */
static bool needs_index(const OutputPaths *paths)
{
    g_autofree char *other = folder_find_other_safetensors(paths->path, "");
    return paths->files->len > 1 || other;
}

GPtrArray *companions_folder_names(const OutputPaths *paths)
{
    const Catalog *catalog = paths->layout->catalog;
    GPtrArray *names = list_copied(catalog->model, paths->path);
    if (catalog->export->config)
        g_ptr_array_add(names, g_strdup(CONFIG));
    if (needs_index(paths))
        g_ptr_array_add(names, g_strdup(INDEX));
    for (guint i = 0; i < paths->files->len; i++)
        g_ptr_array_add(names, g_path_get_basename(paths->files->pdata[i]));
    return names;
}

bool companions_write(const FileMap *map, const OutputPaths *paths, const char *folder,
                      GError **error)
{
    const Model *model = map->layout->catalog->model;
    if (!model_check_cached(model, model_files_may_include, error) ||
        !write_config(map->layout, folder, error) ||
        (needs_index(paths) && !write_index(map, paths->files, folder, error)))
        return false;
    g_autoptr(GPtrArray) names = list_copied(model, paths->path);
    for (guint i = 0; i < names->len; i++)
        if (!copy_file(model, names->pdata[i], folder, error))
            return false;
    return true;
}
