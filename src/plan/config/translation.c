#include "plan/config/translator.h"

#include <string.h>

const Dialect dialects[DIALECT_COUNT] = {
    {"entrenar", ".entrenar.yaml", entrenar_write},
    {"oumi", ".oumi.yaml", oumi_write},
    {"llama-quantize", ".sh", llama_quantize_write},
};

const Dialect *dialect_named(const char *name, GError **error)
{
    const char *names[DIALECT_COUNT + 1] = {0};
    for (size_t i = 0; i < DIALECT_COUNT; i++) {
        if (text_same_word(name, dialects[i].name))
            return &dialects[i];
        names[i] = dialects[i].name;
    }
    option_refuse_choice(name, "a form that quantplan exports", names, error);
    return NULL;
}

/* Matrices whose rows need shorter groups get those again from the longest. */
static char *longest_group(const Layout *layout)
{
    uint32_t longest = 0;
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        if (form->users > 0 && form->storage.type == layout->preset->base)
            longest = MAX(longest, form->storage.scheme.group);
    }
    return longest ? g_strdup_printf("%u", longest) : g_strdup("none");
}

char *translator_value(const Translator *translator, OptionId option)
{
    const Layout *layout = translator->layout;
    const char *stated = plan_text(layout->plan, option);
    if (option == OPTION_GROUP_SIZE && layout_main_scheme(layout))
        return longest_group(layout);
    if (option == OPTION_FORMAT)
        return g_strdup(layout->target.format->name);
    if (option == OPTION_METHOD)
        return g_strdup(layout_method(layout));
    if (option == OPTION_TYPE)
        return g_strdup(layout->preset->name);
    /* The format may have granted something else than was asked. */
    bool is_granted =
        option >= OPTION_SCHEME && option <= OPTION_DOUBLE_QUANT && layout_main_scheme(layout);
    return stated && !is_granted ? g_strdup(stated) : layout_default(layout, option);
}

const char *translator_carry(Translator *translator, OptionId option)
{
    translator->accounted[option] = true;
    return plan_text(translator->layout->plan, option);
}

void translator_assume(Translator *translator, OptionId option, const char *theirs)
{
    g_autofree char *ours = translator_value(translator, option);
    translator->accounted[option] = true;
    if (!g_str_equal(ours, theirs) && !g_str_equal(ours, "none"))
        translator_lose(translator, "%s %s, which becomes %s", options[option].name, ours, theirs);
}

void translator_lose(Translator *translator, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_ptr_array_add(translator->losses, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

bool translator_set_path(json_t *map, const char *key, const char *path, GError **error)
{
    return json_object_set_new(map, key, json_string(path)) == 0 ||
           status_fail(error, "%s: the path is not UTF-8, so YAML cannot hold it; rename it", path);
}

static json_t *module_name(const ExportTensor *tensor)
{
    const char *name = tensor->source_name;
    return json_stringn(name,
                        strlen(name) - (g_str_has_suffix(name, ".weight") ? strlen(".weight") : 0));
}

static bool is_plain_glob(const char *pattern)
{
    return !g_str_has_prefix(pattern, "re:") && !strchr(pattern, '[');
}

json_t *translator_spared(Translator *translator, char *(*spell)(const char *glob, size_t matches))
{
    static const OptionId covered[] = {OPTION_EXCLUDE,  OPTION_SET,          OPTION_MIX_RATIO,
                                       OPTION_MIX_TYPE, OPTION_MIX_PRIORITY, OPTION_MIX_ORDER};
    const Layout *layout = translator->layout;
    for (size_t i = 0; i < G_N_ELEMENTS(covered); i++)
        translator->accounted[covered[i]] = true;

    json_t *spared = json_array();
    g_autoptr(GHashTable) spelled = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < plan_count(layout->plan, OPTION_EXCLUDE); i++) {
        char *glob = plan_value(layout->plan, OPTION_EXCLUDE, i)->text;
        g_autofree char *spelling =
            is_plain_glob(glob) ? spell(glob, catalog_match(layout->catalog, glob)->count) : NULL;
        if (spelling && g_hash_table_add(spelled, glob))
            json_array_append_new(spared, json_string(spelling));
    }

    size_t by_rule = 0, by_ratio = 0;
    for (size_t i = 0; i < layout->count; i++) {
        const TypeChoice *choice = &layout->choices[i];
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        const Type *type = layout->tensors[i].type;
        if (choice->reason == REASON_EXCLUDED) {
            if (!choice->rule || !g_hash_table_contains(spelled, choice->rule->text))
                json_array_append_new(spared, module_name(tensor));
        } else if (choice->reason == REASON_RULE || choice->reason == REASON_RATIO) {
            bool is_base = type == layout->preset->base && !tensor->spared_reason &&
                           layout->preset->rules->len == 0;
            if (!type_is_quantized(type))
                json_array_append_new(spared, module_name(tensor));
            if (!is_base &&
                type != (layout->float_type ? layout->float_type : tensor->view->type)) {
                by_rule += choice->reason == REASON_RULE;
                by_ratio += choice->reason == REASON_RATIO;
            }
        }
    }
    if (by_rule > 0)
        translator_lose(translator, "the types that rules give to %zu tensor%s", by_rule,
                        text_plural(by_rule));
    if (by_ratio > 0)
        translator_lose(translator, "the mixed ratio, which raises %zu tensor%s to %s", by_ratio,
                        text_plural(by_ratio), layout->mix_type->name);
    return spared;
}

static void lose_the_rest(Translator *translator)
{
    const Layout *layout = translator->layout;
    for (OptionId option = 0; option < OPTION_COUNT; option++) {
        size_t count = plan_count(layout->plan, option);
        if (count == 0 || translator->accounted[option] || layout_ignores(layout, option))
            continue;
        g_autofree char *unstated = layout_default(layout, option);
        for (size_t i = 0; i < count; i++) {
            const char *text = plan_value(layout->plan, option, i)->text;
            if (!g_str_equal(text, unstated))
                translator_lose(translator, "%s %s", options[option].name, text);
        }
    }
}

Translation *translation_new(const Layout *layout, const Dialect *dialect, GError **error)
{
    g_autoptr(GPtrArray) losses = g_ptr_array_new_with_free_func(g_free);
    Translator translator = {.layout = layout, .losses = losses};
    g_autofree char *body = dialect->write(&translator, error);
    if (!body)
        return NULL;
    lose_the_rest(&translator);

    GString *text = g_string_new(NULL);
    for (guint i = 0; i < losses->len; i++) {
        g_autofree char *line = text_printable(losses->pdata[i]);
        g_string_append_printf(text, "# Not carried: %s\n", line);
    }
    Translation *translation = g_new(Translation, 1);
    *translation =
        (Translation){g_string_free(g_string_append(text, body), FALSE), g_steal_pointer(&losses)};
    return translation;
}

void translation_free(Translation *translation)
{
    if (!translation)
        return;
    g_free(translation->text);
    g_ptr_array_unref(translation->losses);
    g_free(translation);
}
