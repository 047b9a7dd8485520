#include "container/tensor_name.h"

#include <glib.h>
#include <string.h>

char *part_name(const char *layer, const char *tail, PartNaming naming)
{
    size_t kept = strlen(layer);
    if (naming == PART_REPLACES_WEIGHT && g_str_has_suffix(layer, "weight"))
        kept -= strlen("weight");
    return g_strdup_printf("%.*s%s", (int)kept, layer, tail);
}

const char *name_last_word(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

size_t name_block_length(const char *name)
{
    size_t length = 0;
    const char *word = name;
    for (const char *dot = strchr(word, '.'); dot; dot = strchr(word, '.')) {
        if (dot > word && word + strspn(word, G_CSET_DIGITS) == dot)
            length = (size_t)(dot + 1 - name);
        word = dot + 1;
    }
    return length;
}

bool name_is_expert_stack(const char *name)
{
    return strstr(name, "_exps.") || strstr(name, "_chexps.");
}

bool name_stays_in_system_memory(const char *name)
{
    return name_is_expert_stack(name) || g_str_equal(name, "per_layer_token_embd.weight");
}

bool name_is_parameter(const char *name, unsigned rank)
{
    static const char *const signs[] = {"weight", "proj",  "embed", "token", "gamma",
                                        "beta",   "scale", "sinks", "A_log", "ssm_"};
    if (!name)
        return true;
    const char *word = name_last_word(name);
    for (size_t i = 0; i < G_N_ELEMENTS(signs); i++)
        if (strstr(word, signs[i]))
            return true;
    if (strstr(word, "mask"))
        return false;
    if (strstr(name, "experts.") || strstr(name, "_exps."))
        return true;
    return g_str_has_suffix(word, "bias") && rank == 1;
}
