#include "model/user_description.h"

#include "base/input_limits.h"
#include "base/path.h"
#include "model/architecture.h"
#include "model/companion.h"
#include "model/description_schema.h"

#include <string.h>

/* A model_type comes from a stranger's config.json, and must not lead out of the folder. */
#define PLAIN_NAME "[A-Za-z0-9_][A-Za-z0-9_.+-]{0,99}"

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0);
}

/* `file` is named as in "extends". */
static char *path_of(const char *file)
{
    return g_build_filename(g_get_user_config_dir(), PACKAGE, file, NULL);
}

char *user_description_path(const char *model_type)
{
    bool is_plain = matches("^" PLAIN_NAME "$", model_type);
    g_autofree char *file = description_file(is_plain ? model_type : "MODEL_TYPE");
    return path_of(file);
}

/* A link that leads nowhere counts, so that it is reported. */
static bool user_has(const char *file)
{
    if (!matches("^" DESCRIPTION_FOLDER PLAIN_NAME "\\.json$", file))
        return false;
    g_autofree char *path = path_of(file);
    return g_file_test(path, G_FILE_TEST_EXISTS | G_FILE_TEST_IS_SYMLINK);
}

static json_t *read_json(const char *path, GError **error)
{
    g_autoptr(GBytes) contents = NULL;
    if (!companion_read(path, &contents, error))
        return NULL;
    size_t size = 0;
    const char *text = contents ? g_bytes_get_data(contents, &size) : "";
    if (size > LIMIT_DESCRIPTION_BYTES) {
        status_fail(error, "%s: is %s, past the limit of %s for a description; shorten it", path,
                    text_bytes(size).text, text_bytes(LIMIT_DESCRIPTION_BYTES).text);
        return NULL;
    }
    json_error_t outcome;
    json_t *document = json_load_limited(text, size, JSON_REJECT_DUPLICATES, &outcome);
    if (!document)
        status_fail(error, "%s:%d:%d: %s; correct it, as JSON in UTF-8 with no comments", path,
                    MAX(outcome.line, 1), MAX(outcome.column, 1), outcome.text);
    return document;
}

/* The user's files that are being loaded, each of which inherits from the next. */
typedef struct {
    const char *files[LIMIT_DESCRIPTION_CHAIN];
    size_t length;
} Chain;

static json_t *load(const char *file, bool inherits, Chain chain, GError **error);

/* The built-in file that "extends" or "with" names. */
static json_t *load_built_in(const char *path, const char *member, const char *file, GError **error)
{
    bool is_family = g_str_has_prefix(file, DESCRIPTION_FOLDER) && description_is_built_in(file);
    g_auto(GStrv) bases = is_family ? NULL : description_bases();
    if (is_family || g_strv_contains((const char *const *)bases, file))
        return description_load(file, g_str_equal(member, "extends"));
    g_autofree char *stem = g_strndup(file, strcspn(file, "."));
    g_autofree char *in_folder = description_file(stem);
    const char *nearest =
        text_nearest(strchr(file, '/') ? file : in_folder, (const char *const *)bases);
    if (nearest)
        status_fail(error, "%s: %s: there is no file '%s'; did you mean '%s'?", path, member, file,
                    nearest);
    else
        status_fail(error,
                    "%s: %s: there is no file '%s'; name a description, as in "
                    "\"" DESCRIPTION_FOLDER "llama.json\"",
                    path, member, file);
    return NULL;
}

/* What the last file of the chain inherits through a member. Its own name means the built-in file
 * that it replaces. */
// NOLINTNEXTLINE(misc-no-recursion): the chain has a limit
static json_t *load_base(const json_t *own, const char *member, Chain chain, GError **error)
{
    const char *file = member_text(own, member), *heir = chain.files[chain.length - 1];
    if (!file)
        return json_object();
    g_autofree char *path = path_of(heir);
    bool is_self = g_str_equal(file, heir);
    if (!user_has(file) || (is_self && description_is_built_in(file)))
        return load_built_in(path, member, file, error);
    for (size_t i = 0; i < chain.length; i++) {
        if (g_str_equal(chain.files[i], file)) {
            status_fail(error, "%s: %s: '%s' leads back to this file; name another description",
                        path, member, file);
            return NULL;
        }
    }
    if (chain.length == LIMIT_DESCRIPTION_CHAIN) {
        status_fail(error, "%s: %s: more than %d of your files inherit in a row; join some of them",
                    path, member, LIMIT_DESCRIPTION_CHAIN);
        return NULL;
    }
    return load(file, g_str_equal(member, "extends"), chain, error);
}

/* A null under a misspelt name would remove nothing, and say nothing. */
static bool check_removals(const char *path, json_t *own, const json_t *inherited, GError **error)
{
    const char *part, *key;
    json_t *members, *value;
    json_object_foreach (own, part, members) {
        json_t *before = json_object_get(inherited, part);
        g_autofree const char **names = g_new0(const char *, json_object_size(before) + 1);
        size_t count = 0;
        json_object_foreach (before, key, value)
            names[count++] = key;
        json_object_foreach (members, key, value) {
            bool misses = json_is_null(value) && !json_object_get(before, key);
            const char *nearest = misses ? text_nearest(key, names) : NULL;
            if (nearest)
                return status_fail(error, "%s: %s: inherits no '%s' to remove; did you mean '%s'?",
                                   path, part, key, nearest);
        }
    }
    return true;
}

/* One of the user's files; if it `inherits`, over what "extends" and "with" bring. Each file's
 * members are checked by themselves, so that a message names the file that has the mistake. */
// NOLINTNEXTLINE(misc-no-recursion): the chain has a limit
static json_t *load(const char *file, bool inherits, Chain chain, GError **error)
{
    g_autofree char *path = path_of(file);
    g_autoptr(json_t) own = read_json(path, error);
    if (!own || !description_check_part(path, own, error))
        return NULL;
    if (!inherits)
        return g_steal_pointer(&own);
    chain.files[chain.length++] = file;
    g_autoptr(json_t) merged = load_base(own, "extends", chain, error);
    g_autoptr(json_t) with = merged ? load_base(own, "with", chain, error) : NULL;
    if (!with)
        return NULL;
    description_lay_over(merged, with);
    if (!check_removals(path, own, merged, error))
        return NULL;
    description_lay_over(merged, own);
    return g_steal_pointer(&merged);
}

bool user_description_check_runtime(const char *path, const json_t *description, GError **error)
{
    const char *name = member_text(description, "architecture");
    g_autoptr(json_t) built_in = architecture_built_in(name);
    if (!built_in ||
        json_equal(json_object_get(built_in, "runtime"), json_object_get(description, "runtime")))
        return true;
    return status_fail(error,
                       "%s: runtime: is not how llama.cpp runs the architecture '%s'; inherit it "
                       "unchanged from a description of that architecture, or name another",
                       path, name);
}

static bool take(Model *model, const char *file, GError **error)
{
    g_autofree char *path = path_of(file);
    g_autoptr(json_t) description = load(file, true, (Chain){0}, error);
    if (!description || !description_check_whole(path, description, error) ||
        !user_description_check_runtime(path, description, error))
        return false;

    warnings_add(model->warnings, "user-description", "%s: is read by your description %s%s",
                 model->path, path,
                 description_is_built_in(file) ? ", in place of the built-in one" : "");
    model->description = g_steal_pointer(&description);
    model->description_path = g_steal_pointer(&path);
    return true;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* A GGUF has no model_type, so the first file counts that states its architecture. A file that
 * cannot be read may be another model's, and so only gets a warning. */
static bool find_by_architecture(Model *model, GError **error)
{
    g_autofree char *folder = path_of(DESCRIPTION_FOLDER);
    g_autoptr(GPtrArray) paths = path_list(folder);
    g_autoptr(json_t) built_in = paths->len > 0 ? architecture_built_in(model->architecture) : NULL;
    g_ptr_array_sort(paths, compare_paths);
    for (guint i = 0; !built_in && i < paths->len; i++) {
        g_autofree char *name = g_path_get_basename(paths->pdata[i]);
        g_autofree char *file = g_strconcat(DESCRIPTION_FOLDER, name, NULL);
        g_autoptr(GError) problem = NULL;
        g_autoptr(json_t) own = user_has(file) ? read_json(paths->pdata[i], &problem) : NULL;
        if (problem)
            warnings_add(model->warnings, "bad-description", "%s", problem->message);
        if (description_names(own, model->architecture))
            return take(model, file, error);
    }
    return true;
}

bool user_description_find(Model *model, GError **error)
{
    if (!model->architecture)
        return true;
    if (model->metadata)
        return find_by_architecture(model, error);
    g_autofree char *file = description_file(model->architecture);
    return !user_has(file) || take(model, file, error);
}

bool user_description_cite(const Model *model, GError **error)
{
    if (!model->description || !error || !*error)
        return false;
    g_autofree char *message = (*error)->message;
    (*error)->message =
        g_strdup_printf("%s (or correct your description %s)", message, model->description_path);
    return false;
}
