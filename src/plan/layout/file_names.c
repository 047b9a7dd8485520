/* The names that a layout gives its output and the files beside it. */
#include "plan/layout/layout.h"

#include <string.h>

static char *name_pattern(const Layout *layout, const char *suffix)
{
    /* The name may come from a file's metadata, so it must not lead to another folder. */
    g_autofree char *name = g_strndup(layout->catalog->model->name, 128);
    g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-", '-');
    ShortText manner = layout->budget ? text_short("-%.2fbpw", layout_bits_per_weight(layout))
                                      : text_short("%s", plan_is_pure(layout->plan) ? "-pure" : "");
    return g_strconcat(name + strspn(name, ".-"), "-" LAYOUT_TYPE_MARK, manner.text, suffix, NULL);
}

char *layout_fill_path(const Layout *layout, const char *pattern)
{
    GString *path = g_string_new(pattern);
    bool is_off = plan_is_off(layout->plan);
    g_string_replace(path, LAYOUT_TYPE_MARK, is_off ? PRESET_COPY : layout->preset->name, 0);
    return g_string_free(path, FALSE);
}

char *layout_file_name(const Layout *layout, const char *suffix)
{
    g_autofree char *pattern = name_pattern(layout, suffix);
    return layout_fill_path(layout, pattern);
}

char *layout_output_pattern(const Layout *layout)
{
    const char *stated = plan_text(layout->plan, OPTION_OUTPUT);
    const Format *format = layout->target.format;
    /* Other tools name a folder whatever the format, and this is oumi's name for a file in it. */
    if (format->single_file && stated && g_str_has_suffix(stated, "/"))
        return g_strconcat(stated, "model-" LAYOUT_TYPE_MARK, format->suffix, NULL);
    if (stated)
        return g_strdup(stated);
    const char *plain = layout->one_file ? ".safetensors" : "";
    return name_pattern(layout, format->suffix ? format->suffix : plain);
}

char *layout_output(const Layout *layout)
{
    g_autofree char *pattern = layout_output_pattern(layout);
    return layout_fill_path(layout, pattern);
}
