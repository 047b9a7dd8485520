#include "model/export/prune.h"

#include "model/export/tensor_table.h"

#include <inttypes.h>
#include <string.h>

static guint count_below(const GArray *pruned, uint64_t block)
{
    guint count = 0;
    while (count < pruned->len && g_array_index(pruned, unsigned, count) < block)
        count++;
    return count;
}

static bool is_pruned(const GArray *pruned, uint64_t block)
{
    guint below = count_below(pruned, block);
    return below < pruned->len && g_array_index(pruned, unsigned, below) == block;
}

char *prune_name(const char *name, const GArray *pruned)
{
    uint64_t block = 0;
    const char *rest = tensor_table_split_name(name, &block);
    if (!rest)
        return g_strdup(name);
    return is_pruned(pruned, block) ? NULL
                                    : g_strdup_printf(GGUF_BLOCK "%" PRIu64 "%s",
                                                      block - count_below(pruned, block), rest);
}

/* Some architectures have a setting for each block, such as its heads. */
static void prune_array(GgufMetadata *metadata, const GgufField *field, const GArray *pruned,
                        uint64_t blocks)
{
    for (GgufValueType type = GGUF_U8; type <= GGUF_F64; type++) {
        size_t width = gguf_value_width(type), kept = 0;
        g_autofree char *values =
            width ? gguf_get_numbers(metadata, field->key, type, blocks) : NULL;
        if (!values)
            continue;
        for (uint64_t block = 0; block < blocks; block++)
            if (!is_pruned(pruned, block))
                memmove(values + kept++ * width, values + block * width, width);
        gguf_set_numbers(metadata, field->key, type, values, kept);
    }
}

static void prune_settings(GgufMetadata *metadata, const GArray *pruned, uint64_t blocks)
{
    g_autofree char *architecture = gguf_get_string(metadata, "general.architecture");
    if (!architecture)
        return;
    g_autofree char *prefix = g_strconcat(architecture, ".", NULL);
    for (guint i = 0; i < metadata->fields->len; i++) {
        const GgufField *field = metadata->fields->pdata[i];
        if (field->type == GGUF_ARRAY && g_str_has_prefix(field->key, prefix) &&
            !g_str_has_suffix(field->key, "_sections"))
            prune_array(metadata, field, pruned, blocks);
    }
    g_autofree char *key = g_strconcat(prefix, "block_count", NULL);
    gguf_set_u32(metadata, key, (uint32_t)(blocks - count_below(pruned, blocks)));
}

bool prune_export(Export *export, const GArray *pruned, GError **error)
{
    const char *path = export->model->path;
    uint64_t blocks = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        uint64_t block = 0;
        if (tensor_table_split_name(export->tensors[i].name, &block) && block < UINT32_MAX)
            blocks = MAX(blocks, block + 1);
    }
    guint present = count_below(pruned, blocks);
    if (present == blocks)
        return status_fail(error,
                           "%s: has %" PRIu64 " block%s, and pruning would leave none; name fewer",
                           path, blocks, text_plural(blocks));
    if (present < pruned->len)
        warnings_add(export->warnings, "%s: has no block %u to prune; they run from 0 to %" PRIu64,
                     path, g_array_index(pruned, unsigned, present), blocks - 1);

    size_t kept = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        char *name = prune_name(export->tensors[i].name, pruned);
        if (!name)
            continue;
        export->tensors[kept] = export->tensors[i];
        export->tensors[kept++].name = tensor_table_keep(export, name);
    }
    export->tensor_count = kept;
    prune_settings(export->metadata, pruned, blocks);
    return true;
}
