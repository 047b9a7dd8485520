#include "export/comfyui/family_file.h"

#include "base/embedded.h"
#include "base/input.h"
#include "base/text.h"
#include "model/companion.h"

#include <string.h>

/* Every pattern is looked for in every name. */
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

/* Adds to `patterns` how many it has. */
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

json_t *family_file_builtin(void)
{
    g_autoptr(json_t) document = embedded_json("comfyui_families.json");
    return json_incref(json_object_get(document, "families"));
}

json_t *family_file_read(const char *path, GError **error)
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
