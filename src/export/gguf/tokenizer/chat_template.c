#include "export/gguf/tokenizer/chat_template.h"

#include <string.h>

#define SETTING "chat_template"
#define DEFAULT "default"
#define NAMES_KEY "tokenizer.chat_templates"
#define FOLDER "additional_chat_templates"
#define SUFFIX ".jinja"

enum { MAX_TEMPLATES = 256 };

void chat_template_set(GgufMetadata *metadata, const char *name, const char *text)
{
    if (strcmp(name, DEFAULT) == 0) {
        gguf_set_string(metadata, GGUF_CHAT_TEMPLATE, text);
        return;
    }
    g_autofree char *word = g_strdup(text_short("%s", name).text);
    g_strcanon(word, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
    g_autofree char *key = g_strconcat(GGUF_CHAT_TEMPLATE ".", word, NULL);
    bool listed = gguf_find(metadata, key) != NULL;
    gguf_set_string(metadata, key, text);
    if (listed)
        return;
    g_autoptr(GArray) names = gguf_get_strings(metadata, NAMES_KEY);
    GgufString added = {word, strlen(word)};
    g_array_append_val(names, added);
    gguf_set_strings(metadata, NAMES_KEY, (const GgufString *)(void *)names->data, names->len);
}

/* The setting is one template, a list of named ones, or an object of them. */
static bool add_from_settings(json_t *templates, JsonSettings *settings, GError **error)
{
    json_t *value = settings_get(settings, SETTING);
    if (json_is_object(value)) {
        json_object_update(templates, value);
    } else if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            const json_t *entry = json_array_get(value, i);
            const char *name = member_text(entry, "name");
            json_t *text = json_object_get(entry, "template");
            if (name && text)
                json_object_set(templates, name, text);
            else
                json_object_set(templates, "", json_null()); /* refused below */
        }
    } else if (value) {
        json_object_set(templates, DEFAULT, settings_get_typed(settings, SETTING, JSON_STRING));
    }
    const char *name;
    json_object_foreach (templates, name, value)
        if (!json_is_string(value))
            settings_refuse(settings, SETTING,
                            "each entry needs a name and a template; correct it");
    return settings_ok(settings, error);
}

/* Adds a template from a .jinja file, with its line endings unified as Python reads them. */
static bool add_from_file(json_t *templates, const char *name, const Model *model, const char *file,
                          GError **error)
{
    g_autoptr(GBytes) contents = NULL;
    if (!model_read_file(model, file, &contents, error))
        return false;
    if (!contents)
        return true;
    g_autoptr(GString) text =
        g_string_new_len(g_bytes_get_data(contents, NULL), (gssize)g_bytes_get_size(contents));
    g_autofree char *path = model_file_path(model, file);
    if (!g_utf8_validate_len(text->str, text->len, NULL))
        return status_fail(error, "%s: is not UTF-8 text; save it as UTF-8", path);
    text_unify_line_ends(text);
    json_object_set_new(templates, name, json_string(text->str));
    return true;
}

static bool add_from_files(json_t *templates, const Model *model, GError **error)
{
    if (!add_from_file(templates, DEFAULT, model, SETTING SUFFIX, error))
        return false;
    g_autoptr(GPtrArray) files = model_list_files(model, FOLDER, SUFFIX);
    for (guint i = 0; i < files->len; i++) {
        const char *file = files->pdata[i];
        g_autofree char *name = g_utf8_make_valid(
            file + strlen(FOLDER "/"), (gssize)(strlen(file) - strlen(FOLDER "/" SUFFIX)));
        if (!add_from_file(templates, name, model, file, error))
            return false;
    }
    return true;
}

static bool add_from_processor(json_t *templates, const Model *model, GError **error)
{
    static const char *const files[] = {"processor_config.json", "chat_template.json"};
    for (size_t i = 0; i < G_N_ELEMENTS(files) && json_object_size(templates) == 0; i++) {
        g_autoptr(JsonSettings) settings = settings_read(model, files[i], error);
        if (!settings || !add_from_settings(templates, settings, error))
            return false;
    }
    return true;
}

/* Starts a template with a {% set %} for each of the variables that it uses. Jinja drops the line
 * break after a statement, so the output is unchanged. */
static char *with_variables(const char *template, json_t *variables)
{
    GString *text = g_string_new(NULL);
    const char *name;
    json_t *value;
    json_object_foreach (variables, name, value) {
        if (!strstr(template, name))
            continue;
        char *literal = json_dumps(value, JSON_ENCODE_ANY);
        g_string_append_printf(text, "{%% set %s = %s %%}\n", name, literal);
        free(literal);
    }
    return g_string_free(g_string_append(text, template), FALSE);
}

bool chat_template_export(Export *export, JsonSettings *tokenizer_config, json_t *variables,
                          GError **error)
{
    g_autoptr(json_t) templates = json_object();
    if (!add_from_files(templates, export->model, error))
        return false;
    /* Templates in files replace all others, but a chat needs a default one. */
    if (!json_object_get(templates, DEFAULT)) {
        /* transformers chats with a multimodal model through its processor, and with any other
         * through its tokenizer. The first file that has a template counts. */
        bool multimodal = json_is_object(json_object_get(export->model->config, "text_config"));
        g_autoptr(json_t) older = json_object();
        if ((multimodal && !add_from_processor(older, export->model, error)) ||
            (json_object_size(older) == 0 && !add_from_settings(older, tokenizer_config, error)) ||
            (!multimodal && !add_from_processor(older, export->model, error)))
            return false;
        if (json_object_size(templates) == 0)
            json_object_update(templates, older);
        else if (json_object_get(older, DEFAULT))
            json_object_set(templates, DEFAULT, json_object_get(older, DEFAULT));
    }
    if (json_object_size(templates) > MAX_TEMPLATES)
        return status_fail(error, "%s: has %zu chat templates, past the limit of %d; remove some",
                           export->model->path, json_object_size(templates), MAX_TEMPLATES);

    const char *name;
    json_t *template;
    json_object_foreach (templates, name, template) {
        g_autofree char *text = with_variables(json_string_value(template), variables);
        chat_template_set(export->metadata, name, text);
    }
    return true;
}
