#include "model/layer_roles.h"

#include "base/embedded.h"
#include "base/json.h"

#include <string.h>

static const struct {
    const char *name, *reason;
} kinds[LAYER_KIND_COUNT] = {
    [LAYER_LINEAR] = {"linear", "linear"},          [LAYER_TRANSPOSED] = {"transposed", "Conv1D"},
    [LAYER_EMBEDDING] = {"embedding", "embedding"}, [LAYER_TABLE] = {"table", "embedding"},
    [LAYER_OUTPUT] = {"output", "output"},          [LAYER_HEAD] = {"head", "output"},
    [LAYER_ROUTER] = {"router", "router"},          [LAYER_RAW] = {"raw", "read directly"},
};

struct LayerRoles {
    json_t *knowledge;
    GPtrArray *rules; /* the entries of "kinds" that apply to this model */
    GHashTable *seen; /* stem to LayerRole */
    GString *stem;
};

LayerRoles *layer_roles_new(const json_t *config, const Format *format)
{
    LayerRoles *roles = g_new(LayerRoles, 1);
    *roles = (LayerRoles){embedded_json("layers.json"), g_ptr_array_new(),
                          g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                          g_string_new(NULL)};
    size_t i;
    json_t *rule;
    json_array_foreach (json_object_get(roles->knowledge, "kinds"), i, rule) {
        const json_t *models = json_object_get(rule, "models");
        const json_t *formats = json_object_get(rule, "formats");
        if ((!models || format_lists_model_within(models, config)) &&
            (!formats || list_has_text(formats, format->name)))
            g_ptr_array_add(roles->rules, rule);
    }
    return roles;
}

void layer_roles_free(LayerRoles *roles)
{
    json_decref(roles->knowledge);
    g_ptr_array_unref(roles->rules);
    g_hash_table_unref(roles->seen);
    g_string_free(roles->stem, TRUE);
    g_free(roles);
}

const json_t *layer_roles_data(const LayerRoles *roles)
{
    return roles->knowledge;
}

/* Whether one dot-separated part of a name matches one part of a pattern, in which * is any
 * text. */
static bool part_fits(const char *pattern, const char *part)
{
    const char *star = NULL, *resume = NULL;
    while (*part && *part != '.') {
        if (*pattern == '*') {
            star = ++pattern;
            resume = part;
        } else if (*pattern == *part) {
            pattern++;
            part++;
        } else if (star) {
            pattern = star;
            part = ++resume;
        } else {
            return false;
        }
    }
    pattern += *pattern == '*';
    return !*pattern || *pattern == '.';
}

static const char *next_part(const char *text)
{
    const char *dot = strchr(text, '.');
    return dot ? dot + 1 : NULL;
}

/* Whether a pattern matches a whole stem. A last part of "*" stands for any number of parts. */
static bool fits_from(const char *pattern, const char *stem)
{
    for (; pattern && stem; pattern = next_part(pattern), stem = next_part(stem)) {
        if (strcmp(pattern, "*") == 0)
            return true;
        if (!part_fits(pattern, stem))
            return false;
    }
    return !pattern && !stem;
}

/* A pattern describes the last parts of a stem, or all of them if it starts with "^". */
static bool fits_any(const json_t *patterns, const char *stem)
{
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const char *pattern = json_string_value(json_array_get(patterns, i));
        bool whole = *pattern == '^';
        for (const char *start = stem; start; start = whole ? NULL : next_part(start))
            if (fits_from(pattern + whole, start))
                return true;
    }
    return false;
}

static LayerKind kind_named(const char *name)
{
    LayerKind kind = 0;
    while (kind < LAYER_KIND_COUNT && strcmp(kinds[kind].name, name) != 0)
        kind++;
    g_assert(kind < LAYER_KIND_COUNT);
    return kind;
}

static LayerRole *role_new(const LayerRoles *roles, const char *stem)
{
    LayerRole *role = g_new(LayerRole, 1);
    *role = (LayerRole){.kind = LAYER_LINEAR, .fused_set = LAYER_UNFUSED};
    for (guint i = 0; i < roles->rules->len; i++) {
        const json_t *rule = roles->rules->pdata[i];
        if (fits_any(json_object_get(rule, "names"), stem)) {
            role->kind = kind_named(member_text(rule, "kind"));
            role->reason = g_intern_string(member_text(rule, "reason"));
            break;
        }
    }
    if (!role->reason)
        role->reason = kinds[role->kind].reason;

    const char *section;
    json_t *patterns;
    json_object_foreach (json_object_get(roles->knowledge, "sections"), section, patterns)
        if (!role->section && fits_any(patterns, stem))
            role->section = g_intern_string(section);

    size_t set;
    json_array_foreach (json_object_get(roles->knowledge, "fused"), set, patterns)
        if (fits_any(patterns, stem))
            role->fused_set = (int)set;
    return role;
}

/* "layers.12.mlp.up_proj.weight" has the stem "layers.#.mlp.up_proj". */
static void set_stem(GString *stem, const char *name)
{
    g_string_assign(stem, name);
    char *end = stem->str;
    for (const char *part = name; strchr(part, '.'); part = next_part(part)) {
        const char *dot = strchr(part, '.');
        const char *digits_end = part;
        while (g_ascii_isdigit(*digits_end))
            digits_end++;
        bool number = digits_end == dot && dot > part;
        size_t length = number ? 1 : (size_t)(dot - part);
        memcpy(end, number ? "#" : part, length);
        end += length;
        *end++ = '.';
    }
    g_string_truncate(stem, end > stem->str ? (size_t)(end - stem->str) - 1 : 0);
}

const LayerRole *layer_role(LayerRoles *roles, const char *tensor_name)
{
    set_stem(roles->stem, tensor_name);
    LayerRole *role = g_hash_table_lookup(roles->seen, roles->stem->str);
    if (!role) {
        role = role_new(roles, roles->stem->str);
        g_hash_table_insert(roles->seen, g_strdup(roles->stem->str), role);
    }
    return role;
}
