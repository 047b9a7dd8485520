#include "formats/awq_config.h"

#include "formats/module_names.h"

#include <string.h>

#define ALL_EXPERTS ".experts"

/* The dot before the first part of a name that is a number, or NULL. */
static const char *block_number(const char *module)
{
    for (const char *dot = strchr(module, '.'); dot; dot = strchr(dot + 1, '.')) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (digits > 0 && dot[1 + digits] == '.')
            return dot;
    }
    return NULL;
}

static const char *name_in_block(const char *number)
{
    return strchr(number + 1, '.') + 1;
}

static gboolean contains(void *name, void *value G_GNUC_UNUSED, void *part)
{
    return strstr(name, part) != NULL;
}

static bool quantizes_experts(const HfModule *modules, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (modules[i].scheme && module_is_expert(modules[i].module))
            return true;
    return false;
}

/* Adds the names within a block of the layers that are float in every block. Returns whether those
 * are all the float layers of the blocks. A tower that is all float has no blocks in this sense. */
static bool add_names_in_blocks(json_t *entries, const HfModule *modules, size_t count)
{
    g_autoptr(GHashTable) stacks = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) quantized = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < count; i++) {
        const char *number = block_number(modules[i].module);
        if (!number || !modules[i].scheme)
            continue;
        g_hash_table_add(stacks,
                         g_strndup(modules[i].module, (size_t)(number - modules[i].module)));
        g_hash_table_add(quantized, (char *)name_in_block(number));
    }

    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    bool some_experts = quantizes_experts(modules, count);
    bool complete = true;
    for (size_t i = 0; i < count; i++) {
        const char *number = block_number(modules[i].module);
        if (!number || modules[i].scheme)
            continue;
        g_autofree char *stack = g_strndup(modules[i].module, (size_t)(number - modules[i].module));
        const char *name = name_in_block(number);
        if (!g_hash_table_contains(stacks, stack) || !g_hash_table_add(seen, (char *)name))
            continue;
        if (module_is_expert(modules[i].module))
            complete &= !some_experts;
        else if (g_hash_table_find(quantized, contains, (char *)name))
            complete = false;
        else
            json_array_append_new(entries, json_string(name));
    }
    return complete;
}

/* vLLM asks about a block's experts by their parent's name, which it may have changed. */
static void add_float_experts(json_t *entries, const HfModule *modules, size_t count)
{
    bool some_experts = quantizes_experts(modules, count);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < count; i++) {
        const char *module = modules[i].module;
        const char *number = module_expert_number(module);
        if (!number || modules[i].scheme)
            continue;
        char *parent =
            some_experts ? g_strndup(module, (size_t)(number - 1 - module)) : g_strdup(ALL_EXPERTS);
        if (g_hash_table_add(seen, parent))
            json_array_append_new(entries, json_string(parent));
    }
}

json_t *awq_float_modules(const json_t *config, const HfModule *modules, size_t count)
{
    json_t *entries = format_float_modules(modules, count);
    add_float_experts(entries, modules, count);
    module_names_add_vllm_aliases(config, entries);
    add_names_in_blocks(entries, modules, count);
    return entries;
}

bool awq_suits_autoawq(const HfModule *modules, size_t count)
{
    json_t *entries = json_array();
    bool suits = add_names_in_blocks(entries, modules, count);
    json_decref(entries);
    return suits;
}
