#include "export/comfyui/family.h"

#include "base/embedded.h"
#include "base/input.h"
#include "base/json.h"
#include "base/text.h"
#include "export/export.h"
#include "model/companion.h"

#include <string.h>

/* A family is detected if the model's names have this many of its markers and gates. */
enum { MIN_SCORE = 2 };

/* A limit on a user's file, since every pattern is looked for in every name. */
enum { MAX_PATTERNS = 1024 };

static const char *const file_keys[] = {"families", "about", NULL};
static const char *const family_keys[] = {"keep_float", "priority", "gates", "markers",
                                          "signature",  "about",    NULL};
static const char *const signature_keys[] = {"prefix", "inputs", NULL};
enum { PATTERN_LISTS = 4 }; /* the first of family_keys */

static bool check_keys(const char *place, json_t *object, const char *const *keys, GError **error)
{
    g_autofree char *known = g_strjoinv(", ", (char **)keys);
    if (!json_is_object(object))
        return status_fail(error, "%s: must be an object, whose keys are %s", place, known);
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (g_strv_contains(keys, key))
            continue;
        const char *nearest = text_nearest(key, keys);
        if (nearest)
            return status_fail(error, "%s: has no key '%s'; did you mean '%s'?", place, key,
                               nearest);
        return status_fail(error, "%s: has no key '%s'; the keys are %s", place, key, known);
    }
    return true;
}

static bool is_pattern(const json_t *value)
{
    return json_is_string(value) && *json_string_value(value) != '\0';
}

static bool is_count(const json_t *value)
{
    return json_integer_value(value) > 0;
}

static bool is_list_of(const json_t *list, bool (*is_item)(const json_t *))
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!is_item(json_array_get(list, i)))
            return false;
    return json_is_array(list);
}

static bool check_signature(const char *family, json_t *signature, GError **error)
{
    g_autofree char *place = g_strconcat(family, ".signature", NULL);
    if (!check_keys(place, signature, signature_keys, error))
        return false;
    const json_t *inputs = json_object_get(signature, "inputs");
    if (!is_pattern(json_object_get(signature, "prefix")) ||
        (inputs && !is_list_of(inputs, is_count)) || json_array_size(inputs) > MAX_PATTERNS)
        return status_fail(
            error,
            "%s: needs a prefix, which is a text, and may have inputs, a list of up to %d "
            "row lengths",
            place, MAX_PATTERNS);
    return true;
}

/* Validates a family, and adds its number of patterns to `patterns`. */
static bool check_family(const char *path, const char *name, json_t *family, size_t *patterns,
                         GError **error)
{
    g_autofree char *place = g_strdup_printf("%s: families.%s", path, name);
    if (!check_keys(place, family, family_keys, error))
        return false;
    for (size_t i = 0; i < PATTERN_LISTS; i++) {
        const json_t *list = json_object_get(family, family_keys[i]);
        if (list && !is_list_of(list, is_pattern))
            return status_fail(error,
                               "%s.%s: must be a list of texts that are not empty, as in "
                               "[\"img_in\"]",
                               place, family_keys[i]);
        *patterns += json_array_size(list);
    }
    json_t *signature = json_object_get(family, "signature");
    *patterns += signature != NULL;
    return !signature || check_signature(place, signature, error);
}

static bool check_file(const char *path, json_t *document, GError **error)
{
    json_t *families = json_object_get(document, "families");
    if (json_object_size(families) == 0)
        return status_fail(error,
                           "%s: has no families; write them as "
                           "{\"families\": {\"NAME\": {\"keep_float\": [\"img_in\"]}}}",
                           path);
    if (!check_keys(path, document, file_keys, error))
        return false;
    size_t patterns = 0;
    const char *name;
    json_t *family;
    json_object_foreach (families, name, family)
        if (!check_family(path, name, family, &patterns, error))
            return false;
    if (patterns > MAX_PATTERNS)
        return status_fail(error, "%s: has %zu patterns, past the limit of %d; split the file",
                           path, patterns, MAX_PATTERNS);
    return true;
}

/* The built-in families, as a new reference to an object from name to family. */
static json_t *family_file_builtin(void)
{
    g_autoptr(json_t) document = embedded_json("comfyui_families.json");
    return json_incref(json_object_get(document, "families"));
}

/* The same for a user's file, which is validated. */
static json_t *family_file_read(const char *path, GError **error)
{
    g_autoptr(GBytes) contents = NULL;
    if (!companion_read(path, &contents, error))
        return NULL;
    if (!contents) {
        status_fail(error, "%s: there is no such file of families; correct the path", path);
        return NULL;
    }
    g_autoptr(json_t) document = json_scan_file(path, contents, error);
    return document && check_file(path, document, error)
               ? json_incref(json_object_get(document, "families"))
               : NULL;
}

const char *const *export_families(void)
{
    static const char **names;
    if (g_once_init_enter(&names)) {
        g_autoptr(json_t) families = family_file_builtin();
        const char **list = g_new0(const char *, json_object_size(families) + 3), **next = list;
        *next++ = "auto";
        *next++ = "none";
        for (void *at = json_object_iter(families); at; at = json_object_iter_next(families, at))
            *next++ = g_intern_string(json_object_iter_key(at));
        g_once_init_leave(&names, list);
    }
    return names;
}

/* One family's list of patterns, or the union of all families' if `only` is NULL. */
static GStrv gather(json_t *families, const char *only, const char *key)
{
    GPtrArray *patterns = g_ptr_array_new();
    const char *name;
    json_t *family;
    json_object_foreach (families, name, family) {
        const json_t *list = !only || g_str_equal(name, only) ? json_object_get(family, key) : NULL;
        for (size_t i = 0; i < json_array_size(list); i++) {
            const char *pattern = json_string_value(json_array_get(list, i));
            if (!g_ptr_array_find_with_equal_func(patterns, pattern, g_str_equal, NULL))
                g_ptr_array_add(patterns, g_strdup(pattern));
        }
    }
    g_ptr_array_add(patterns, NULL);
    return (GStrv)g_ptr_array_free(patterns, false);
}

/* The family of that name, or the union of all if the name is NULL. Takes the evidence. */
static ComfyFamily *family_new(json_t *families, const char *name, char *evidence)
{
    ComfyFamily *family = g_new(ComfyFamily, 1);
    *family =
        (ComfyFamily){g_strdup(name ? name : "union"), evidence,
                      gather(families, name, "keep_float"), gather(families, name, "priority")};
    return family;
}

void family_free(ComfyFamily *family)
{
    g_free(family->name);
    g_free(family->evidence);
    g_strfreev(family->keep_float);
    g_strfreev(family->priority);
    g_free(family);
}

/* If the checkpoint has a layer with the signature's name and inputs, a new sentence that says so;
 * otherwise NULL. */
static char *match_signature(const ComfyCheckpoint *checkpoint, const json_t *signature)
{
    const char *prefix = member_text(signature, "prefix");
    const json_t *inputs = json_object_get(signature, "inputs");
    for (size_t i = 0; prefix && i < checkpoint->model->tensor_count; i++) {
        const ComfyTensor *info = &checkpoint->tensors[i];
        const Tensor *tensor = &checkpoint->model->tensors[i];
        if (info->companion || !g_str_has_prefix(info->bare, prefix) ||
            !checkpoint_is_matrix(tensor))
            continue;
        if (!inputs)
            return g_strdup_printf("It has the layer %s.", info->bare);
        for (size_t k = 0; k < json_array_size(inputs); k++)
            if ((size_t)json_integer_value(json_array_get(inputs, k)) == tensor->view->columns)
                return g_strdup_printf("Its layer %s has %zu inputs.", info->bare,
                                       tensor->view->columns);
    }
    return NULL;
}

/* The main model's modules as one text, a line each, so that a marker needs one search. */
static GString *list_modules(const ComfyCheckpoint *checkpoint)
{
    GString *modules = g_string_new(NULL);
    const char *previous = "";
    for (size_t i = 0; i < checkpoint->model->tensor_count; i++) {
        const ComfyTensor *info = &checkpoint->tensors[i];
        if (info->companion || strcmp(info->bare, previous) == 0)
            continue;
        g_string_append_c(g_string_append(modules, info->bare), '\n');
        previous = info->bare;
    }
    return modules;
}

static size_t count_found(const char *modules, const json_t *markers, GString *found)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(markers); i++) {
        const char *marker = json_string_value(json_array_get(markers, i));
        if (!strstr(modules, marker))
            continue;
        g_string_append_printf(found, "%s%s", found->len ? ", " : "", marker);
        count++;
    }
    return count;
}

/* How many of a family's gates and markers the modules contain; 0 if it does not qualify. */
static size_t score_of(const char *modules, const json_t *family, GString *found)
{
    const json_t *gates = json_object_get(family, "gates");
    size_t score = count_found(modules, gates, found);
    if (score == 0 && json_array_size(gates) > 0)
        return 0;
    score += count_found(modules, json_object_get(family, "markers"), found);
    return score >= MIN_SCORE ? score : 0;
}

static ComfyFamily *detect_by_markers(const ComfyCheckpoint *checkpoint, json_t *families)
{
    g_autoptr(GString) modules = list_modules(checkpoint);
    g_autoptr(GString) evidence = g_string_new(NULL);
    const char *name, *best = NULL, *tied = NULL;
    size_t best_score = 0;
    json_t *family;
    json_object_foreach (families, name, family) {
        g_autoptr(GString) found = g_string_new(NULL);
        size_t score = score_of(modules->str, family, found);
        if (score > best_score) {
            best = name;
            best_score = score;
            tied = NULL;
            g_string_assign(evidence, found->str);
        } else if (best && score == best_score) {
            tied = name;
        }
    }
    if (!best)
        return family_new(families, NULL,
                          g_strdup("Its names fit no family, so every family's patterns apply."));
    if (tied)
        return family_new(families, NULL,
                          g_strdup_printf("Its names fit %s and %s equally, so every family's "
                                          "patterns apply.",
                                          best, tied));
    return family_new(families, best, g_strdup_printf("Its names contain %s.", evidence->str));
}

static ComfyFamily *detect(const ComfyCheckpoint *checkpoint, json_t *families)
{
    const char *name;
    json_t *family;
    json_object_foreach (families, name, family) {
        char *evidence = match_signature(checkpoint, json_object_get(family, "signature"));
        if (evidence)
            return family_new(families, name, evidence);
    }
    return detect_by_markers(checkpoint, families);
}

static ComfyFamily *detect_builtin(const ComfyCheckpoint *checkpoint, json_t *builtin)
{
    if (!checkpoint->token_table)
        return detect(checkpoint, builtin);
    return family_new(NULL, "none",
                      g_strdup_printf("It is a text encoder: it has the token table %s, and no "
                                      "layer for timesteps.",
                                      checkpoint->token_table));
}

static ComfyFamily *choose_from_file(const ComfyCheckpoint *checkpoint, const char *path,
                                     json_t *builtin, GPtrArray *warnings, GError **error)
{
    g_autoptr(json_t) own = family_file_read(path, error);
    if (!own)
        return NULL;
    if (json_object_size(own) == 1)
        return family_new(own, json_object_iter_key(json_object_iter(own)),
                          g_strdup_printf("It is the only family in %s.", path));
    json_object_update_missing(own, builtin);
    ComfyFamily *family = detect(checkpoint, own);
    const json_t *chosen = json_object_get(own, family->name);
    if (chosen && chosen != json_object_get(builtin, family->name))
        return family;
    family_free(family);
    family = detect_builtin(checkpoint, own);
    warnings_add(warnings, "family-not-detected",
                 "%s: detection chose %s, and none of this file's families; one needs two of its "
                 "markers and gates in the model's names, or a file to itself",
                 path, family->name);
    return family;
}

static bool is_named(const char *choice, const char *name)
{
    g_autofree char *joined = g_strdelimit(g_strdup(choice), " ", '_');
    return text_same_word(joined, name);
}

ComfyFamily *family_choose(const ComfyCheckpoint *checkpoint, const char *choice,
                           GPtrArray *warnings, GError **error)
{
    g_autoptr(json_t) builtin = family_file_builtin();
    if (!choice || is_named(choice, "auto"))
        return detect_builtin(checkpoint, builtin);
    const char *const *names = export_families();
    for (size_t i = 0; names[i]; i++)
        if (is_named(choice, names[i]))
            return family_new(builtin, names[i], g_strdup("The plan names it."));
    if (strpbrk(choice, "./"))
        return choose_from_file(checkpoint, choice, builtin, warnings, error);
    g_autofree char *known = g_strjoinv(", ", (char **)names);
    status_usage(error, "there is no family '%s'; give a .json file of your own, or one of %s",
                 choice, known);
    return NULL;
}
