#include "session/source_list.h"

#include "base/input.h"
#include "base/path.h"
#include "base/text.h"
#include "hub/environment.h"
#include "hub/hub_id.h"
#include "model/model.h"
#include "session/autosave.h"

#include <limits.h>
#include <string.h>

enum { MAX_RECENT = 10 };

static char *recent_path(void)
{
    return g_build_filename(g_get_user_state_dir(), PACKAGE, "recent", NULL);
}

/* Newest first, and only those that still exist. */
static GStrv recent_manifests(void)
{
    g_autofree char *path = recent_path();
    g_autoptr(GBytes) contents = input_read_all(path, (uint64_t)MAX_RECENT * PATH_MAX, NULL);
    g_autoptr(GStrvBuilder) existing = g_strv_builder_new();
    g_auto(GStrv) lines = contents ? g_strsplit(g_bytes_get_data(contents, NULL), "\n", -1) : NULL;
    for (char **line = lines; line && *line; line++)
        if (g_file_test(*line, G_FILE_TEST_IS_REGULAR))
            g_strv_builder_add(existing, *line);
    return g_strv_builder_end(existing);
}

void recent_note(const char *path)
{
    g_autofree char *absolute = path_absolute(path);
    g_auto(GStrv) earlier = recent_manifests();
    g_autoptr(GString) text = g_string_new(absolute);
    for (size_t i = 0; i + 1 < MAX_RECENT && earlier[i]; i++)
        if (!g_str_equal(earlier[i], absolute))
            g_string_append_printf(text, "\n%s", earlier[i]);
    g_autofree char *list = recent_path();
    /* The list is a convenience, and not worth interrupting anyone for. */
    path_store(list, text->str, text->len, NULL);
}

static int compare_names(const void *a, const void *b)
{
    return text_compare_naturally(*(char *const *)a, *(char *const *)b);
}

GPtrArray *folder_names(const char *path, const char **typed_name)
{
    const char *slash = strrchr(path, '/');
    *typed_name = slash ? slash + 1 : path;
    g_autofree char *typed_folder = g_strndup(path, (size_t)(*typed_name - path));
    g_autofree char *folder = path_expand_home(slash ? typed_folder : ".");
    g_autoptr(GDir) entries = g_dir_open(folder, 0, NULL);
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        if (name[0] == '.' && (*typed_name)[0] != '.')
            continue;
        g_autofree char *entry = g_build_filename(folder, name, NULL);
        g_ptr_array_add(names,
                        g_strconcat(name, g_file_test(entry, G_FILE_TEST_IS_DIR) ? "/" : "", NULL));
    }
    g_ptr_array_sort(names, compare_names);
    return names;
}

typedef struct {
    GArray *found;
    const char *name; /* as typed */
} SourceSearch;

static void found_clear(void *pointer)
{
    SourceEntry *found = pointer;
    g_free(found->label);
    g_free(found->path);
}

static void add_match(SourceSearch *search, const char *label, const char *path, const char *kind,
                      bool opens)
{
    if (!strcasestr(label, search->name))
        return;
    SourceEntry found = {g_strdup(label), g_strdup(path), kind, opens};
    size_t typed = strlen(search->name);
    bool exact = typed > 0 && g_str_has_prefix(label, search->name) &&
                 (!label[typed] || g_str_equal(label + typed, "/"));
    g_array_insert_val(search->found, exact ? 0 : search->found->len, found);
}

static bool has_file(const char *folder, const char *name)
{
    g_autofree char *expanded = path_expand_home(folder);
    g_autofree char *path = g_build_filename(expanded, name, NULL);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

static bool is_model_folder(const char *folder)
{
    return has_file(folder, "model.safetensors") ||
           has_file(folder, "model.safetensors.index.json");
}

static const char *kind_of_file(const char *name)
{
    static const char *const kinds[][2] = {
        {".gguf", "GGUF"}, {".safetensors", "safetensors"}, {".yaml", "plan"}, {".yml", "plan"}};
    g_autofree char *lower = g_ascii_strdown(name, -1);
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (g_str_has_suffix(lower, kinds[i][0]))
            return kinds[i][1];
    return NULL;
}

static void add_folder(SourceSearch *search, const char *folder, const GPtrArray *names,
                       bool openable)
{
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autofree char *path = g_strconcat(folder, name, NULL);
        const char *kind = kind_of_file(name);
        if (g_str_has_suffix(name, "/"))
            kind = is_model_folder(path) ? "model" : "folder";
        if (kind && openable != g_str_equal(kind, "folder"))
            add_match(search, name, path, kind, openable);
    }
}

static void add_snapshot(SourceSearch *search, const char *repository, const char *snapshot)
{
    const char *unused;
    g_autoptr(GPtrArray) names = folder_names(snapshot, &unused);
    bool has_weights = false;
    for (guint i = 0; i < names->len; i++)
        has_weights |= g_str_has_suffix(names->pdata[i], ".safetensors");
    /* A model that was only planned has left its small files. */
    g_autofree char *on_hub = g_strconcat("hf://", repository, NULL);
    if (has_weights && is_model_folder(snapshot))
        add_match(search, repository, snapshot, "Hugging Face cache", true);
    else if (!has_weights && has_file(snapshot, "config.json"))
        add_match(search, repository, on_hub, "on the hub", true);
    for (guint i = 0; i < names->len; i++) {
        g_autofree char *label = g_strconcat(repository, "/", names->pdata[i], NULL);
        g_autofree char *path = g_strconcat(snapshot, names->pdata[i], NULL);
        if (g_str_has_suffix(path, ".gguf"))
            add_match(search, label, path, "Hugging Face cache", true);
    }
}

static void add_hub_cache(SourceSearch *search)
{
    const char *unused;
    g_autofree char *folder = hub_cache_folder(), *cache = g_strconcat(folder, "/", NULL);
    g_autoptr(GPtrArray) names = folder_names(cache, &unused);
    for (guint i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autofree char *reference = g_build_filename(cache, name, "refs", "main", NULL);
        g_autoptr(GBytes) contents =
            g_str_has_prefix(name, "models--") ? input_read_all(reference, NAME_MAX, NULL) : NULL;
        if (!contents)
            continue;
        g_autofree char *commit = g_strdup(g_bytes_get_data(contents, NULL));
        g_autofree char *snapshot =
            g_build_filename(cache, name, "snapshots", g_strstrip(commit), "/", NULL);
        g_autoptr(GString) repository = g_string_new(name + strlen("models--"));
        g_string_replace(g_string_truncate(repository, repository->len - 1), "--", "/", 1);
        add_snapshot(search, repository->str, snapshot);
    }
}

GArray *sources_find(const char *typed)
{
    SourceSearch search = {g_array_new(FALSE, FALSE, sizeof(SourceEntry)), NULL};
    g_array_set_clear_func(search.found, found_clear);
    g_autoptr(GPtrArray) names = folder_names(typed, &search.name);
    g_autofree char *folder = g_strndup(typed, (size_t)(search.name - typed));

    g_autoptr(GPtrArray) autosaved = *folder ? NULL : autosave_orphaned_models();
    for (guint i = 0; autosaved && i < autosaved->len; i++)
        add_match(&search, autosaved->pdata[i], autosaved->pdata[i], "has an unsaved plan", true);
    g_auto(GStrv) recent = *folder ? NULL : recent_manifests();
    for (char **path = recent; path && *path; path++)
        add_match(&search, *path, *path, "recent plan", true);
    const char *here = *folder ? folder : ".";
    if (!*search.name && is_model_folder(here))
        add_match(&search, "./", here, "model", true);
    add_folder(&search, folder, names, true);
    /* A repository's name has a slash that leads to no folder. */
    add_hub_cache(&(SourceSearch){search.found, typed});
    if (hub_is_id(typed))
        add_match(&(SourceSearch){search.found, ""}, typed, typed, "on the hub", true);
    if (!*folder)
        add_match(&search, MODEL_DEMO, MODEL_DEMO, "built in, synthetic", true);
    add_folder(&search, folder, names, false);
    g_autofree char *parent = g_strconcat(folder, "../", NULL);
    if (names->len > 0 || !*search.name)
        add_match(&search, "../", parent, "folder", false);
    return search.found;
}
