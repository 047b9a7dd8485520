/* The {{ name }} templates of entrenar's manifests, and their older spelling, ${name}. */
#include "plan/config/forms.h"

#include <string.h>

#define TEMPLATE "(?|\\{\\{\\s*([^{}\\s]*)\\s*\\}\\}|\\$\\{([^{}]*)\\})"
#define ENVIRONMENT "env."

typedef struct {
    const YamlNode *node, *root;
    GError *problem;
} TemplateExpansion;

static bool append_time(GString *out, const char *format)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *text = g_date_time_format(now, format);
    g_string_append(out, text);
    return true;
}

static bool append_value(TemplateExpansion *expansion, const char *name, GString *out)
{
    static const char *const names[] = {"name", "version", "seed", "timestamp",
                                        "date", "env.VAR", NULL};
    GError **error = &expansion->problem;
    if (g_str_has_prefix(name, ENVIRONMENT)) {
        const char *variable = name + strlen(ENVIRONMENT), *value = g_getenv(variable);
        if (!value || !*value)
            return node_fail(expansion->node, error,
                             "the variable %s is not set; set it, or write its value here",
                             variable);
        g_string_append(out, value);
        return true;
    }
    YamlNode word = *expansion->node;
    word.text = (char *)name;
    size_t index = 0;
    if (!field_word(&word, "a template of entrenar's", names, &index, error))
        return false;
    /* ISO 8601's basic form, since some file systems refuse colons. */
    if (g_str_equal(names[index], "timestamp"))
        return append_time(out, "%Y%m%dT%H%M%SZ");
    if (g_str_equal(names[index], "date"))
        return append_time(out, "%F");

    const YamlNode *field = node_get(expansion->root, names[index]);
    if (!field)
        return node_fail(expansion->node, error, "{{ %s }} has no value; add the line '%s: ...'",
                         name, names[index]);
    if (!field_is_text(field, "a name or a number", error))
        return false;
    g_string_append(out, field->text);
    return true;
}

static gboolean replace(const GMatchInfo *match, GString *out, void *expansion)
{
    g_autofree char *name = g_match_info_fetch(match, 1);
    return !append_value(expansion, name, out);
}

char *entrenar_expand(const YamlNode *node, const YamlNode *root, GError **error)
{
    if (!field_is_text(node, "a path", error))
        return NULL;
    TemplateExpansion expansion = {node, root, NULL};
    g_autoptr(GRegex) regex = g_regex_new(TEMPLATE, 0, 0, NULL);
    g_autofree char *text =
        g_regex_replace_eval(regex, node->text, -1, 0, 0, replace, &expansion, NULL);
    if (!expansion.problem)
        return g_steal_pointer(&text);
    g_propagate_error(error, expansion.problem);
    return NULL;
}
