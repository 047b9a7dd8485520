#include "plan/tensor_tree.h"

#include <string.h>

/* Stands for a number in the text that identifies a role; valid UTF-8 never holds this byte. */
#define NUMBER_MARK '\xff'

const char *tensor_tree_without_prefix(const char *name)
{
    static const char *const prefixes[] = {"language_model.", "model.", "language_model.",
                                           "transformer."};
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(name, prefixes[i]))
            name += strlen(prefixes[i]);
    return name;
}

static char *without_suffix(const char *name)
{
    return g_strndup(name,
                     strlen(name) - (g_str_has_suffix(name, ".weight") ? strlen(".weight") : 0));
}

static bool read_number(const char *part, size_t length, uint16_t *number)
{
    if (length == 0 || length > 4 || (part[0] == '0' && length > 1))
        return false;
    unsigned value = 0;
    for (size_t i = 0; i < length; i++) {
        if (!g_ascii_isdigit(part[i]))
            return false;
        value = value * 10 + (unsigned)(part[i] - '0');
    }
    *number = (uint16_t)value;
    return true;
}

/* Fills the place's numbers and the role's key. Returns the end of the first number, or NULL. */
static const char *split_name(const char *name, TreePosition *place, GString *key)
{
    const char *block_end = NULL;
    unsigned count = 0;
    g_string_truncate(key, 0);
    for (const char *part = name, *end = name;; part = ++end) {
        while (*end && *end != '.')
            end++;
        if (count < TENSOR_TREE_MAX_NUMBERS &&
            read_number(part, (size_t)(end - part), &place->numbers[count])) {
            g_string_append_c(key, NUMBER_MARK);
            if (count++ == 0)
                block_end = end;
        } else {
            g_string_append_len(key, part, end - part);
        }
        if (!*end)
            return block_end;
        g_string_append_c(key, '.');
    }
}

bool tensor_tree_is_in_block(const char *name)
{
    g_autoptr(GString) key = g_string_new(NULL);
    return split_name(name, &(TreePosition){0}, key) != NULL;
}

static TreeRole role_from_key(const char *key, bool several_stacks)
{
    TreeRole role = {.parts = g_strsplit(key, ".", -1)};
    role.part_count = g_strv_length(role.parts);
    for (unsigned i = 0; i < role.part_count; i++)
        if (role.parts[i][0] == NUMBER_MARK)
            g_clear_pointer(&role.parts[i], g_free);

    const char *mark = strchr(key, NUMBER_MARK);
    role.label = without_suffix(
        mark && mark[1] && !several_stacks ? mark + 2 : tensor_tree_without_prefix(key));
    g_strdelimit(role.label, (const char[]){NUMBER_MARK, '\0'}, '*');
    return role;
}

static void role_clear(void *pointer)
{
    TreeRole *role = pointer;
    for (unsigned i = 0; i < role->part_count; i++)
        g_free(role->parts[i]);
    g_free(role->parts);
    g_free(role->label);
}

/* The text's position among the distinct texts seen so far. */
static uint32_t intern(GHashTable *positions, GPtrArray *texts, const char *text)
{
    void *position;
    if (g_hash_table_lookup_extended(positions, text, NULL, &position))
        return GPOINTER_TO_UINT(position);
    g_ptr_array_add(texts, g_strdup(text));
    g_hash_table_insert(positions, texts->pdata[texts->len - 1], GUINT_TO_POINTER(texts->len - 1));
    return texts->len - 1;
}

/* Whether blocks have more than one name, as an encoder's and a decoder's do. */
static bool has_several_stacks(const GPtrArray *keys)
{
    const char *first = NULL;
    for (guint i = 0; i < keys->len; i++) {
        const char *key = keys->pdata[i], *mark = strchr(key, NUMBER_MARK);
        if (mark && first && strncmp(first, key, (size_t)(mark - key) + 1) != 0)
            return true;
        first = mark ? key : first;
    }
    return false;
}

TensorTree *tensor_tree_new(const Export *export)
{
    TensorTree *tree = g_new(TensorTree, 1);
    *tree = (TensorTree){export, g_new0(TreePosition, export->tensor_count),
                         g_array_new(FALSE, FALSE, sizeof(TreeRole)),
                         g_ptr_array_new_with_free_func(g_free), 0};
    g_array_set_clear_func(tree->roles, role_clear);

    g_autoptr(GHashTable) role_positions = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) block_positions = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < export->tensor_count; i++) {
        const char *name = export->tensors[i].source_name;
        TreePosition *place = &tree->places[i];
        const char *block_end = split_name(name, place, text);
        place->role = intern(role_positions, keys, text->str);
        place->block = TENSOR_TREE_NO_BLOCK;
        if (block_end) {
            const char *start = tensor_tree_without_prefix(name);
            g_string_append_len(g_string_truncate(text, 0), start, block_end - start);
            place->block = (int32_t)intern(block_positions, tree->blocks, text->str);
        }
        for (int n = 0; n < TENSOR_TREE_MAX_NUMBERS; n++)
            tree->largest_number = MAX(tree->largest_number, place->numbers[n]);
    }

    bool several_stacks = has_several_stacks(keys);
    for (guint i = 0; i < keys->len; i++) {
        TreeRole role = role_from_key(keys->pdata[i], several_stacks);
        g_array_append_val(tree->roles, role);
    }
    return tree;
}

void tensor_tree_free(TensorTree *tree)
{
    if (!tree)
        return;
    g_free(tree->places);
    g_array_unref(tree->roles);
    g_ptr_array_unref(tree->blocks);
    g_free(tree);
}

char *tensor_tree_name(const TensorTree *tree, size_t tensor)
{
    return without_suffix(tensor_tree_without_prefix(tree->export->tensors[tensor].source_name));
}

char *tensor_tree_name_in_block(const TensorTree *tree, size_t tensor)
{
    const char *name = tensor_tree_without_prefix(tree->export->tensors[tensor].source_name);
    int32_t block = tree->places[tensor].block;
    const char *rest =
        block == TENSOR_TREE_NO_BLOCK ? "" : name + strlen(tree->blocks->pdata[block]);
    return without_suffix(*rest ? rest + 1 : name);
}
