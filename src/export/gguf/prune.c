#include "export/gguf/prune.h"

#include "export/gguf/architecture.h"
#include "export/gguf/block_attention.h"
#include "export/gguf/tensor_table.h"
#include "model/architecture.h"

#include <inttypes.h>
#include <string.h>

#define IN_HEAD "nextn_predict_layers"
#define OWN_INDEXERS "attention.indexer.types"
#define WHOLE_PERIODS "prune whole runs of blocks, each ending in one with full attention"

static guint count_below(const GArray *pruned, uint64_t block)
{
    guint count = 0;
    while (count < pruned->len && g_array_index(pruned, unsigned, count) < block)
        count++;
    return count;
}

/* How many blocks below this one are kept, which is the block's new number. */
static uint64_t count_kept(const GArray *pruned, uint64_t block)
{
    return block - count_below(pruned, block);
}

static bool is_pruned(const GArray *pruned, uint64_t block)
{
    guint below = count_below(pruned, block);
    return below < pruned->len && g_array_index(pruned, unsigned, below) == block;
}

char *prune_name(const char *name, const GArray *pruned)
{
    uint64_t block = 0;
    const char *rest = gguf_split_block_name(name, &block);
    if (!rest)
        return g_strdup(name);
    return is_pruned(pruned, block)
               ? NULL
               : g_strdup_printf(GGUF_BLOCK "%" PRIu64 "%s", count_kept(pruned, block), rest);
}

/* Removes the pruned blocks' entries from a key that has one for each block, such as its heads. */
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

typedef struct {
    Export *export;
    const GArray *pruned;
    const char *architecture;
    uint64_t blocks, in_head; /* the last `in_head` blocks are an MTP head's */
} Pruning;

static void prune_settings(const Pruning *pruning)
{
    GgufMetadata *metadata = pruning->export->metadata;
    const char *prefix = export_arch_key(pruning->export, "");
    for (guint i = 0; i < metadata->fields->len; i++) {
        const GgufField *field = metadata->fields->pdata[i];
        if (field->type == GGUF_ARRAY && g_str_has_prefix(field->key, prefix) &&
            !g_str_has_suffix(field->key, "_sections")) {
            /* That list has no entry for a multi-token head. */
            uint64_t unlisted = g_str_has_suffix(field->key, OWN_INDEXERS) ? pruning->in_head : 0;
            prune_array(metadata, field, pruning->pruned, pruning->blocks - unlisted);
        }
    }
    uint64_t left = count_kept(pruning->pruned, pruning->blocks);
    gguf_set_u32(metadata, export_arch_key(pruning->export, "block_count"), (uint32_t)left);
    /* These keys count the first blocks, which are of a kind of their own. */
    static const char *const leading[] = {"leading_dense_block_count", "hash_layer_count"};
    for (size_t i = 0; i < G_N_ELEMENTS(leading); i++) {
        uint64_t count = gguf_arch_count(metadata, leading[i], 0, 0);
        if (count > 0 && count <= pruning->blocks)
            gguf_set_u32(metadata, export_arch_key(pruning->export, leading[i]),
                         (uint32_t)count_kept(pruning->pruned, count));
    }
    uint64_t in_head = left - count_kept(pruning->pruned, pruning->blocks - pruning->in_head);
    if (in_head > 0)
        gguf_set_u32(metadata, export_arch_key(pruning->export, IN_HEAD), (uint32_t)in_head);
    else if (pruning->in_head > 0)
        gguf_remove(metadata, export_arch_key(pruning->export, IN_HEAD));
}

/* llama.cpp knows some things about a block by its number alone, which pruning changes. */
static bool check_kinds(const Pruning *pruning, const BlockAttention *before, size_t count,
                        const BlockAttention *after, GError **error)
{
    const char *path = pruning->export->model->path;
    for (size_t block = 0; block < count; block++) {
        if (is_pruned(pruning->pruned, block))
            continue;
        const BlockAttention *was = &before[block],
                             *is = &after[count_kept(pruning->pruned, block)];
        if ((is->attention == ATTENTION_LINEAR) != (was->attention == ATTENTION_LINEAR))
            return status_fail(error,
                               "%s: llama.cpp tells recurrent blocks by their numbers, and would "
                               "mistake block %zu; " WHOLE_PERIODS ", or the last blocks",
                               path, block);
        if (is_pruned(pruning->pruned, was->kv_block) ||
            is->kv_block != count_kept(pruning->pruned, was->kv_block))
            return status_fail(error,
                               "%s: block %zu would attend to another block's keys; prune only "
                               "before the blocks that share theirs",
                               path, block);
        if (is->window != was->window)
            return status_fail(error,
                               "%s: llama.cpp tells sliding windows by the blocks' numbers, and "
                               "would mistake block %zu; " WHOLE_PERIODS ", or the last blocks",
                               path, block);
    }
    return true;
}

/* A block may need an earlier one's indexer, or a number at which the residual starts again. */
static bool check_dependencies(const Pruning *pruning, const BlockAttention *types, size_t count,
                               GError **error)
{
    const GgufMetadata *metadata = pruning->export->metadata;
    const char *path = pruning->export->model->path;
    g_autofree uint8_t *own = gguf_get_numbers(
        metadata, export_arch_key(pruning->export, OWN_INDEXERS), GGUF_BOOL, count);
    uint64_t period = gguf_arch_count(metadata, "attn_res.block_size", 0, 0);
    for (size_t block = 0, selecting = 0; block < count; block++) {
        bool attends = types[block].attention != ATTENTION_LINEAR;
        if (own && own[block] && attends)
            selecting = block;
        if (is_pruned(pruning->pruned, block))
            continue;
        if (own && attends && is_pruned(pruning->pruned, selecting))
            return status_fail(
                error, "%s: block %zu shares the indexer of block %zu; prune both, or neither",
                path, block, selecting);
        if (period && (block % period == 0) != (count_kept(pruning->pruned, block) % period == 0))
            return status_fail(
                error,
                "%s: llama.cpp starts the residual again by the blocks' numbers, and "
                "would mistake block %zu; prune whole runs of %" PRIu64
                " blocks, or the last blocks",
                path, block, period);
    }
    return true;
}

/* The last block of each period differs from the others in `what`. A period may be 0, for none. */
static bool check_period(const Pruning *pruning, uint64_t period, const char *what, GError **error)
{
    for (uint64_t block = 0; period > 0 && block < pruning->blocks - pruning->in_head; block++) {
        bool ended = (block + 1) % period == 0;
        bool ends = (count_kept(pruning->pruned, block) + 1) % period == 0;
        if (!is_pruned(pruning->pruned, block) && ended != ends)
            return status_fail(error,
                               "%s: llama.cpp tells %s by the blocks' numbers, and would mistake "
                               "block %" PRIu64 "; prune whole runs of %" PRIu64
                               " blocks, or the last blocks",
                               pruning->export->model->path, what, block, period);
    }
    return true;
}

static bool mixes_windows(const BlockAttention *blocks, size_t count)
{
    bool slides = false, is_full = false;
    for (size_t i = 0; i < count; i++) {
        slides |= blocks[i].window > 0;
        is_full |= blocks[i].attention == ATTENTION_FULL;
    }
    return slides && is_full;
}

static bool is_hybrid(const BlockAttention *blocks, size_t count)
{
    bool recurs = false, attends = false;
    for (size_t i = 0; i < count; i++) {
        recurs |= blocks[i].attention == ATTENTION_LINEAR;
        attends |= blocks[i].attention == ATTENTION_FULL || blocks[i].window > 0;
    }
    return recurs && attends;
}

/* llama.cpp aborts on these, in most architectures as it runs the first token. */
static bool check_enough_left(const Export *export, const BlockAttention *before, size_t count,
                              const BlockAttention *after, size_t left, GError **error)
{
    const char *path = export->model->path;
    if (is_hybrid(before, count) && !is_hybrid(after, left))
        return status_fail(
            error,
            "%s: llama.cpp needs both a recurrent block and one that attends; keep one of each",
            path);
    if (mixes_windows(before, count) && !mixes_windows(after, left))
        return status_fail(error,
                           "%s: llama.cpp needs both a block with a sliding window and one with "
                           "full attention; keep one of each",
                           path);
    uint64_t deepstack = gguf_arch_count(export->metadata, "n_deepstack_layers", 0, 0);
    if (left < count && left <= deepstack)
        return status_fail(error,
                           "%s: llama.cpp adds an image's features after the first %" PRIu64
                           " blocks, and needs one more; prune fewer",
                           path, deepstack);
    return true;
}

static bool update_settings(const Pruning *pruning, GError **error)
{
    const Export *export = pruning->export;
    if (gguf_arch_count(export->metadata, "embedding_length_per_layer_input", 0, 0) > 0)
        return status_fail(error,
                           "%s: its embedding has columns for every block, so it cannot be pruned; "
                           "for a smaller file, name a --size",
                           export->model->path);
    g_autoptr(json_t) description = architecture_describe(export->model, pruning->architecture);
    const json_t *options = json_object_get(description, "runtime");
    /* A tensor's name can claim any block number, and the types take memory for each block. */
    if (!options || pruning->blocks > export->tensor_count) {
        prune_settings(pruning);
        return true;
    }
    size_t count = pruning->blocks, left = count_kept(pruning->pruned, pruning->blocks);
    g_autofree BlockAttention *before = block_attention_read(export->metadata, options, &count);
    if (!check_dependencies(pruning, before, count, error))
        return false;
    prune_settings(pruning);
    g_autofree BlockAttention *after = block_attention_read(export->metadata, options, &left);
    uint64_t no_rope = (uint64_t)json_integer_value(json_object_get(options, "no_rope_period"));
    uint64_t experts = gguf_arch_count(export->metadata, "interleave_moe_layer_step", 0, 0);
    return check_kinds(pruning, before, count, after, error) &&
           check_period(pruning, no_rope, "where to leave RoPE out", error) &&
           check_period(pruning, experts, "where the experts are", error) &&
           check_enough_left(export, before, count, after, left, error);
}

static uint64_t count_blocks(const Export *export)
{
    uint64_t blocks = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        uint64_t block = 0;
        if (gguf_split_block_name(export->tensors[i].name, &block) && block < UINT32_MAX)
            blocks = MAX(blocks, block + 1);
    }
    return blocks;
}

bool prune_export(Export *export, const GArray *pruned, GError **error)
{
    const char *path = export->model->path;
    g_autofree char *architecture = gguf_get_string(export->metadata, "general.architecture");
    Pruning pruning = {export, pruned, architecture, count_blocks(export), 0};
    uint64_t in_head = gguf_arch_count(export->metadata, IN_HEAD, 0, 0);
    if (in_head < pruning.blocks)
        pruning.in_head = in_head;
    uint64_t ordinary = pruning.blocks - pruning.in_head;
    if (count_kept(pruned, ordinary) == 0)
        return status_fail(error,
                           "%s: has %" PRIu64 " block%s, and pruning would leave none; name fewer",
                           path, ordinary, text_plural(ordinary));
    guint present = count_below(pruned, pruning.blocks);
    if (present < pruned->len)
        warnings_add(export->warnings, "no-such-block",
                     "%s: has no block %u to prune; they run from 0 to %" PRIu64, path,
                     g_array_index(pruned, unsigned, present), pruning.blocks - 1);
    if (architecture && !update_settings(&pruning, error))
        return false;

    size_t kept = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        char *name = prune_name(export->tensors[i].name, pruned);
        if (!name)
            continue;
        export->tensors[kept] = export->tensors[i];
        export->tensors[kept++].name = export_keep(export, name);
    }
    export->tensor_count = kept;
    return true;
}
