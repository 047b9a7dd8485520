#include "model/export/chat_template.h"

#include "model/export/architecture.h"

#include <string.h>

#define SETTING "chat_template"
#define KEY "tokenizer.chat_template"
#define JINJA_FILE "chat_template.jinja"

static void set_named(GgufMetadata *metadata, Settings *settings, const json_t *list)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    g_autofree GgufString *names = g_new(GgufString, json_array_size(list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = member_text(json_array_get(list, i), "name");
        const char *text = member_text(json_array_get(list, i), "template");
        if (!name || !text) {
            settings_refuse(settings, SETTING,
                            "each entry needs a name and a template; correct it");
        } else if (strcmp(name, "default") == 0) {
            gguf_set_string(metadata, KEY, text);
        } else {
            char *key = g_strconcat(KEY ".", name, NULL);
            name = g_strcanon(key + strlen(KEY "."), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
            gguf_set_string(metadata, key, text);
            names[keys->len] = (GgufString){name, strlen(name)};
            g_ptr_array_add(keys, key);
        }
    }
    if (keys->len > 0)
        gguf_set_strings(metadata, "tokenizer.chat_templates", names, keys->len);
}

static bool set_from_settings(GgufMetadata *metadata, Settings *settings, GError **error)
{
    const json_t *value = settings_get(settings, SETTING);
    if (json_is_array(value))
        set_named(metadata, settings, value);
    else if (value)
        gguf_set_string(metadata, KEY, settings_text(settings, SETTING, ""));
    return settings_ok(settings, error);
}

/* The text as Python reads it, whatever the line endings; NULL if there is no such file. */
static bool read_jinja(const Model *model, char **text, GError **error)
{
    g_autoptr(GBytes) file = NULL;
    if (!model_read_file(model, JINJA_FILE, &file, error))
        return false;
    if (!file)
        return true;
    g_autoptr(GString) lines =
        g_string_new_len(g_bytes_get_data(file, NULL), (gssize)g_bytes_get_size(file));
    g_autofree char *path = settings_path(model, JINJA_FILE);
    if (!g_utf8_validate_len(lines->str, lines->len, NULL))
        return status_fail(error, "%s: is not UTF-8 text; save it as UTF-8", path);
    g_string_replace(lines, "\r\n", "\n", 0);
    *text = g_strdup(lines->str);
    return true;
}

bool chat_template_export(Export *export, Settings *tokenizer_config, GError **error)
{
    g_autofree char *jinja = NULL;
    if (!set_from_settings(export->metadata, tokenizer_config, error) ||
        !read_jinja(export->model, &jinja, error))
        return false;
    g_autofree char *chosen = gguf_get_string(export->metadata, KEY);
    if (chosen && jinja && strcmp(g_strchomp(chosen), g_strchomp(jinja)) != 0)
        warnings_add(export->warnings,
                     "%s: its chat_template is used, and differs from " JINJA_FILE
                     "; remove the one that is out of date",
                     tokenizer_config->path);
    if (chosen)
        return true;
    if (jinja) {
        gguf_set_string(export->metadata, KEY, jinja);
        return true;
    }
    g_autoptr(Settings) oldest = settings_read(export->model, "chat_template.json", error);
    return oldest && set_from_settings(export->metadata, oldest, error);
}
