/* What entrenar's and oumi's fields have in common. */
#include "base/path.h"
#include "plan/config/forms.h"
#include "plan/resolved_target.h"

#include <string.h>

bool foreign_set_path(ConfigReader *reader, OptionId option, const YamlNode *node, const char *text,
                      GError **error)
{
    g_autofree char *path = path_expand_home(text);
    return reader_set(reader, option, node, path, error);
}

bool foreign_set_output(ConfigReader *reader, const YamlNode *node, const char *path,
                        GError **error)
{
    bool is_folder = *path && !path_ends_in(path, ".gguf") && !path_ends_in(path, ".safetensors");
    g_autofree char *output = is_folder ? g_build_filename(path, "/", NULL) : g_strdup(path);
    reader_put(reader, OPTION_PARENTS, node, "true");
    return foreign_set_path(reader, OPTION_OUTPUT, node, output, error);
}

bool foreign_take_dtype(ConfigReader *reader, const YamlNode *node, GError **error)
{
    if (!node || !field_is_text(node, "auto, float32, float16 or bfloat16", error))
        return !node;
    g_autofree char *lower = g_strstrip(g_ascii_strdown(node->text, -1));
    const char *name = lower + (g_str_has_prefix(lower, "torch.") ? strlen("torch.") : 0);
    return g_str_equal(name, "auto") ||
           reader_set(reader, OPTION_DTYPE, node, g_str_equal(name, "float") ? "F32" : name, error);
}
