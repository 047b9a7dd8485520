#include "job/output/model_files.h"

#include "model/companion.h"

#include <string.h>
#include <sys/stat.h>

typedef struct {
    const char *folder;
    GPtrArray *names;
    GHashTable *seen; /* the same strings */
} FileListing;

static FileListing listing_start(const char *folder)
{
    return (FileListing){folder, g_ptr_array_new_with_free_func(g_free),
                         g_hash_table_new(g_str_hash, g_str_equal)};
}

static GPtrArray *listing_finish(FileListing *listing)
{
    g_hash_table_unref(listing->seen);
    return listing->names;
}

/* Adds SUBFOLDER/NAME if it is there. Names come from the model's files, so one that is hidden or
 * leads out of the folder is passed over. A dangling link is listed, since it is a broken download
 * and not an absent file. */
static void add_file(FileListing *listing, const char *subfolder, const char *name)
{
    g_autofree char *relative = g_build_filename(subfolder, name, NULL);
    g_autofree char *path = g_build_filename(listing->folder, relative, NULL);
    struct stat file;
    if (strchr("./", *relative) || strstr(relative, "/.") || lstat(path, &file) != 0 ||
        g_file_test(path, G_FILE_TEST_IS_DIR) || g_hash_table_contains(listing->seen, relative))
        return;
    g_hash_table_add(listing->seen, relative);
    g_ptr_array_add(listing->names, g_steal_pointer(&relative));
}

/* A pattern is a regular expression for a name, after a plain folder and a slash if it has one. */
static void add_matches(FileListing *listing, const char *subfolder, const char *pattern)
{
    g_auto(GStrv) parts = g_strsplit(pattern, "/", 2);
    g_autofree char *inside = g_build_filename(subfolder, parts[1] ? parts[0] : "", NULL);
    g_autofree char *whole = g_strdup_printf("^(?:%s)$", parts[1] ? parts[1] : parts[0]);
    g_autoptr(GRegex) regex = g_regex_new(whole, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0, NULL);
    g_autofree char *path = g_build_filename(listing->folder, inside, NULL);
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    for (const char *name; entries && (name = g_dir_read_name(entries));)
        if (g_regex_match(regex, name, 0, NULL))
            add_file(listing, inside, name);
}

/* `group` is one of data/model_files.json. */
static void add_known(FileListing *listing, const char *subfolder, const char *group)
{
    g_autoptr(json_t) names = companion_group(group, "names");
    g_autoptr(json_t) patterns = companion_group(group, "patterns");
    size_t i;
    const json_t *item;
    json_array_foreach (names, i, item)
        add_file(listing, subfolder, json_string_value(item));
    json_array_foreach (patterns, i, item)
        add_matches(listing, subfolder, json_string_value(item));
}

/* NULL for a file that is missing or too large, and so names no other. */
static GBytes *read_file(const FileListing *listing, const char *name)
{
    g_autofree char *path = g_build_filename(listing->folder, name, NULL);
    GBytes *contents;
    companion_read(path, &contents, NULL);
    return contents;
}

static json_t *read_json(const FileListing *listing, const char *name)
{
    g_autoptr(GBytes) contents = read_file(listing, name);
    return contents ? json_scan_file(name, contents, NULL) : NULL;
}

/* `module` is dotted, as Python has it. */
static void add_python_module(FileListing *listing, const char *package, const char *module)
{
    g_autofree char *stem = g_strdelimit(g_strdup(module), ".", '/');
    g_autofree char *file = g_strconcat(stem, ".py", NULL);
    g_autofree char *initializer = g_build_filename(stem, "__init__.py", NULL);
    add_file(listing, package, file);
    add_file(listing, package, initializer);
}

/* A reference is "MODULE.CLASS", with "REPOSITORY--" before it if the code came from elsewhere. */
static void add_class(FileListing *listing, const char *reference)
{
    const char *separator = g_strrstr(reference, "--");
    const char *start = separator ? separator + strlen("--") : reference;
    const char *dot = strrchr(start, '.');
    if (!dot)
        return;
    g_autofree char *module = g_strndup(start, (size_t)(dot - start));
    add_python_module(listing, "", module);
}

/* `key` is the outermost of those around the value that name files, or NULL.
 * NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth. */
static void add_named_in_settings(FileListing *listing, json_t *value, const char *key)
{
    static const char *const naming_keys[] = {"auto_map", "custom_pipelines",
                                              "fast_tokenizer_files", NULL};
    if (key && json_is_string(value)) {
        if (g_str_equal(key, "fast_tokenizer_files"))
            add_file(listing, "", json_string_value(value));
        else
            add_class(listing, json_string_value(value));
    }
    size_t i;
    const char *name;
    json_t *inner;
    json_array_foreach (value, i, inner)
        add_named_in_settings(listing, inner, key);
    json_object_foreach (value, name, inner)
        add_named_in_settings(listing, inner,
                              !key && g_strv_contains(naming_keys, name) ? name : key);
}

static void add_module_folder(FileListing *listing, const char *subfolder)
{
    add_known(listing, subfolder, "module");
    add_known(listing, subfolder, "companions");
}

/* sentence-transformers lists its modules in modules.json, and a Router its own in "types". */
static void add_modules(FileListing *listing)
{
    g_autoptr(json_t) modules = read_json(listing, "modules.json");
    size_t i;
    const json_t *module;
    json_array_foreach (modules, i, module) {
        const char *type = member_text(module, "type"), *subfolder = member_text(module, "path");
        if (type)
            add_class(listing, type);
        if (!subfolder || !*subfolder)
            continue;
        add_module_folder(listing, subfolder);
        g_autofree char *name = g_build_filename(subfolder, "router_config.json", NULL);
        g_autoptr(json_t) router = read_json(listing, name);
        const char *route;
        const json_t *route_type;
        json_object_foreach (json_object_get(router, "types"), route, route_type) {
            g_autofree char *inside = g_build_filename(subfolder, route, NULL);
            add_module_folder(listing, inside);
        }
    }
}

/* A new array of what the pattern's groups capture, match after match. */
static GPtrArray *find_all(const char *pattern, const char *text)
{
    GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(regex, text, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL))
        for (int group = 1; group <= g_regex_get_capture_count(regex); group++)
            g_ptr_array_add(found, g_match_info_fetch(match, group));
    return found;
}

/* The file's relative imports, and the vocabularies that a tokenizer class declares. */
static void add_named_in_code(FileListing *listing, const char *name)
{
    g_autoptr(GBytes) contents = read_file(listing, name);
    const char *code = contents ? g_bytes_get_data(contents, NULL) : "";
    g_autoptr(GPtrArray) imports =
        find_all("^[ \\t]*from[ \\t]+(\\.+)([\\w.]*)[ \\t]+import\\b\\s*(\\([^)]*|[^#\\n]*)", code);
    for (guint i = 0; i < imports->len; i += 3) {
        const char *dots = imports->pdata[i], *module = imports->pdata[i + 1];
        g_autofree char *package = g_strdup(name);
        for (const char *dot = dots; *dot; dot++) {
            char *slash = strrchr(package, '/');
            *(slash ? slash : package) = '\0';
        }
        add_python_module(listing, package, module);
        /* What is imported from a package may be a module too. */
        g_autoptr(GPtrArray) members = find_all("(?:^|[(,])\\s*(\\w+)", imports->pdata[i + 2]);
        for (guint k = 0; k < members->len; k++) {
            g_autofree char *member = g_build_filename(module, members->pdata[k], NULL);
            add_python_module(listing, package, member);
        }
    }
    g_autoptr(GPtrArray) tables = find_all("(?i)vocab_files_names[^=\\n]*=\\s*\\{([^}]*)", code);
    for (guint i = 0; i < tables->len; i++) {
        g_autoptr(GPtrArray) files = find_all(":\\s*[\"'](?:\\./)?([^\"']+)", tables->pdata[i]);
        for (guint k = 0; k < files->len; k++)
            add_file(listing, "", files->pdata[k]);
    }
}

GPtrArray *model_files_companions(const char *folder)
{
    FileListing listing = listing_start(folder);
    add_known(&listing, "", "companions");
    add_modules(&listing);
    g_autoptr(json_t) config = read_json(&listing, "config.json");
    add_named_in_settings(&listing, config, NULL);
    /* The list grows as it is read. */
    for (guint i = 0; i < listing.names->len; i++) {
        const char *name = listing.names->pdata[i];
        if (g_str_has_suffix(name, ".py")) {
            add_named_in_code(&listing, name);
        } else if (g_str_has_suffix(name, "_config.json")) {
            g_autoptr(json_t) settings = read_json(&listing, name);
            add_named_in_settings(&listing, settings, NULL);
        }
    }
    return listing_finish(&listing);
}

GPtrArray *model_files_weights(const char *folder)
{
    FileListing listing = listing_start(folder);
    add_known(&listing, "", "weights");
    /* An index may give its shards any names. */
    for (guint i = 0; i < listing.names->len; i++) {
        const char *name = listing.names->pdata[i];
        g_autoptr(json_t) index =
            g_str_has_suffix(name, ".json") ? read_json(&listing, name) : NULL;
        const char *tensor;
        const json_t *shard;
        json_object_foreach (json_object_get(index, "weight_map"), tensor, shard) {
            const char *file = json_string_value(shard);
            if (file && !g_hash_table_contains(listing.seen, file) &&
                (g_str_has_suffix(file, ".safetensors") || g_str_has_suffix(file, ".bin")))
                add_file(&listing, "", file);
        }
    }
    return listing_finish(&listing);
}

static GPtrArray *list_known(const char *folder, const char *kind)
{
    FileListing listing = listing_start(folder);
    add_known(&listing, "", kind);
    return listing_finish(&listing);
}

GPtrArray *model_files_licences(const char *folder)
{
    return list_known(folder, "licences");
}

GPtrArray *model_files_settings(const char *folder)
{
    return list_known(folder, "settings");
}

bool model_files_may_include(const char *name)
{
    return g_str_has_suffix(name, ".py") || strchr(name, '/') ||
           companion_in_group(name, "companions") || companion_in_group(name, "licences");
}
