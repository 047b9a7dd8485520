#include "nn/inference_memory.h"

#include "base/integers.h"
#include "export/gguf/task.h"
#include "export/gguf/tensor_table.h"
#include "model/architecture.h"
#include "nn/ops/compression.h"
#include "nn/ops/op.h"
#include "nn/ops/stream_softmax.h"

#include <inttypes.h>

enum { DEFAULT_CONTEXT = 4096 };
/* llama.cpp's: the tokens that it computes together, and the multiple of a cache's cells. */
enum { MICRO_BATCH = 512, CELL_MULTIPLE = 256 };
/* The margin is an eighth of the memory, up to the 1 GiB that llama-server keeps free by default.
 */
enum { MARGIN_DIVISOR = 8, MAX_MARGIN = 1 << 30 };

uint64_t inference_memory_default_context(const Export *export)
{
    uint64_t own = export->metadata ? gguf_arch_count(export->metadata, "context_length", 0, 0) : 0;
    return own ? MIN(own, DEFAULT_CONTEXT) : DEFAULT_CONTEXT;
}

/* By the tensors, since llama.cpp's converter writes ssm keys for every model of a hybrid family,
 * even for one whose blocks all attend. */
static bool has_recurrent_blocks(const Export *export)
{
    static const char *const parts[] = {".ssm_", ".time_mix_", ".shortconv."};
    for (size_t i = 0; i < export->tensor_count; i++)
        for (size_t part = 0; part < G_N_ELEMENTS(parts); part++)
            if (strstr(export->tensors[i].name, parts[part]))
                return true;
    return false;
}

static uint64_t batch_of(const InferenceMemory *memory)
{
    return memory->whole_text ? memory->context : MIN(memory->context, MICRO_BATCH);
}

static uint64_t cells_of(const InferenceMemory *memory, uint64_t window)
{
    uint64_t cells = round_up(memory->context, CELL_MULTIPLE);
    if (window == 0 || memory->is_encoder)
        return cells;
    return round_up(MIN(cells, window + batch_of(memory)), CELL_MULTIPLE);
}

/* The greatest of each size over all blocks, which ggml's compute buffer must have room for. All
 * but the last two are floats for each token. */
typedef struct {
    uint64_t queries, cached, hidden, selected;
    uint64_t window, state_bytes;
    uint64_t rotations; /* the bytes of all blocks' Hadamard matrices */
} ComputePeaks;

/* Where keys are pooled, llama.cpp has no state for that, and caches the pool's inputs too. Returns
 * the floats of that state. */
static uint64_t count_indexer(const Node *selection, InferenceMemory *memory, ComputePeaks *peaks)
{
    const Node *keys = selection->inputs[1];
    uint64_t cached = keys->width;
    /* The pool may lie behind a norm and RoPE. */
    while (keys->op->forward_row)
        keys = keys->inputs[0];
    for (size_t i = 0; keys->cache.state > 0 && keys->inputs[i]; i++)
        cached += keys->inputs[i]->width;
    memory->cache += cells_of(memory, 0) * type_bytes(memory->cache_type, cached);
    peaks->queries = MAX(peaks->queries, selection->inputs[0]->width);
    peaks->selected = MAX(peaks->selected, selection->width);
    return keys->cache.state;
}

/* Compressed attention has a cache for its window, one with a cell for each pool, and another such
 * for its indexer. Each is rotated if it is quantized, and the indexer's always. */
static void count_compressed(const Node *node, InferenceMemory *memory, ComputePeaks *peaks)
{
    const CompressedAttentionOptions *options = node->options;
    const Type *type = memory->cache_type;
    uint64_t dim = node->cache.key_dim, rotation = type_is_quantized(type) ? 4 * dim * dim : 0;
    memory->caching_blocks++;
    memory->sliding_blocks += options->pool == 0;
    memory->cache += cells_of(memory, options->window) * type_bytes(type, dim);
    peaks->rotations += rotation;
    peaks->queries = MAX(peaks->queries, node->width);
    peaks->window = MAX(peaks->window, options->window);
    if (options->pool == 0)
        return;
    uint64_t cells = round_up(divide_up(cells_of(memory, 0), options->pool), CELL_MULTIPLE);
    memory->cache += cells * type_bytes(type, dim);
    peaks->rotations += rotation;
    const Node *selection = node->inputs[3];
    if (!selection)
        return;
    dim = selection->cache.key_dim;
    memory->cache += cells * type_bytes(type, dim);
    peaks->rotations += 4 * dim * dim;
}

/* `slides` is false for an architecture that llama.cpp runs without its window. */
static bool count_block(const Network *network, const Graph *graph, bool slides,
                        InferenceMemory *memory, ComputePeaks *peaks, GError **error)
{
    const Type *type = memory->cache_type;
    uint64_t state_bytes = 0, n_embd = network->n_embd;
    for (size_t i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        const CacheShape *cache = &node->cache;
        state_bytes += cache->state * sizeof(float);
        if (node->op == &OP_DELTA_RULE || node->op == &OP_SELECTIVE_SCAN)
            peaks->queries = MAX(peaks->queries, node->width);
        /* A convolution is held with its input, and a copy of that which starts with the state. */
        if (cache->state > 0 && node->parameter.weight)
            peaks->hidden = MAX(peaks->hidden, 3 * node->width);
        /* An activation is held with its two inputs and, among experts, the routed rows. */
        if (node->op == &OP_ACTIVATION || node->op == &OP_SOFT_CAP) {
            uint64_t routed = MAX(3 * node->width + n_embd, node->width + 2 * n_embd);
            peaks->hidden =
                MAX(peaks->hidden, node->router ? node->router->width * routed : 3 * node->width);
        }
        /* Earlier residuals are held with a normalized copy, and its products with the query. */
        if (node->op == &OP_STREAM_SOFTMAX)
            peaks->hidden = MAX(peaks->hidden, 3 * node->inputs[0]->width);
        if (node->op == &OP_SELECT_KEYS &&
            graph->nodes[node->last_use]->op != &OP_COMPRESSED_ATTENTION)
            state_bytes -= count_indexer(node, memory, peaks) * sizeof(float);
        if (node->op != &OP_ATTENTION && node->op != &OP_COMPRESSED_ATTENTION)
            continue;
        if (!memory->is_encoder &&
            (!type_fits(type, cache->key_dim) || !type_fits(type, cache->value_dim))) {
            g_autofree char *name = g_ascii_strdown(type->name, -1);
            return status_fail(error,
                               "%s: llama.cpp cannot cache heads of %zu as %s, whose blocks "
                               "have %u; use --cache-type f16",
                               network->export->model->path, cache->key_dim, name,
                               type->block_length);
        }
        if (node->op == &OP_COMPRESSED_ATTENTION) {
            count_compressed(node, memory, peaks);
            continue;
        }
        uint64_t window = slides ? cache->window : 0, cached = cache_floats(cache, 1);
        peaks->queries = MAX(peaks->queries, node->inputs[0]->width);
        peaks->cached = MAX(peaks->cached, cached);
        peaks->window = MAX(peaks->window, window);
        if (cache->owner || memory->is_encoder)
            continue;
        memory->caching_blocks++;
        memory->sliding_blocks += window > 0;
        memory->cache += cells_of(memory, window) * type_bytes(type, cached);
    }
    memory->state += state_bytes;
    peaks->state_bytes = MAX(peaks->state_bytes, state_bytes);
    return true;
}

/* The compute buffer peaks either in a block, beside the attention masks, or at the logits. What
 * lies around the peak depends on ggml's allocator, and the multiples of widths cover that. */
static uint64_t compute_bytes(const Network *network, const InferenceMemory *memory,
                              const ComputePeaks *peaks)
{
    uint64_t batch = batch_of(memory);
    uint64_t cells = cells_of(memory, 0);
    uint64_t n_vocab = MIN(network->n_vocab, UINT32_MAX), per_layer_inputs = 0;
    for (size_t i = 0; i < network->embedding.node_count; i++) {
        const Node *node = network->embedding.nodes[i];
        per_layer_inputs += node->is_result && node->slot != SLOT_RESIDUAL ? node->width : 0;
    }
    uint64_t around =
        3 * network_residual_width(network) + 2 * peaks->queries + peaks->cached + per_layer_inputs;
    /* A mask is made in F32 and then copied to F16, as is a block's cache if that is F32. */
    uint64_t masks = 6 * batch * (cells + (peaks->window ? cells_of(memory, peaks->window) : 0));
    /* An indexer also has scores, and the numbers of the cells that it selects. */
    if (peaks->selected)
        masks += batch * (4 * cells + 8 * MIN(peaks->selected, cells));
    uint64_t copy = memory->cache_type == type_get(TYPE_F32) ? 2 * cells * peaks->cached : 0;
    uint64_t in_block = masks + copy + 2 * peaks->state_bytes +
                        4 * batch * MAX(peaks->hidden, 3 * per_layer_inputs);
    uint64_t at_logits = memory->is_encoder ? 0 : 4 * batch * (n_vocab + 2 * network->n_embd);
    return 4 * batch * around + MAX(in_block, at_logits) + 4 * n_vocab + peaks->rotations;
}

bool inference_memory_find(const Export *export, InferenceMemory *memory, GPtrArray *warnings,
                           GError **error)
{
    const GgufMetadata *metadata = export->metadata;
    g_autofree char *stated = gguf_get_string(metadata, "general.architecture");
    const char *name = stated ? stated : "";
    g_autoptr(json_t) description = architecture_describe(export->model, name);
    const json_t *options = json_object_get(description, "runtime");
    if (!block_attention_knows_recurrence(options) && has_recurrent_blocks(export))
        return status_fail(error,
                           "%s: --fit cannot count the state of recurrent blocks in the "
                           "architecture '%s'; use --size",
                           export->model->path, name);
    if (!gguf_arch_count(metadata, "block_count", 0, 0) ||
        !gguf_arch_count(metadata, "embedding_length", 0, 0) ||
        !gguf_arch_count(metadata, "attention.head_count", 0, 0))
        return status_fail(error,
                           "%s: --fit needs the numbers of a language model's blocks, heads and "
                           "width, which this lacks; use --size",
                           export->model->path);
    if (!description)
        warnings_add(warnings, "fit-unknown-architecture",
                     "--fit does not know the architecture '%s', so it counts full attention in "
                     "every block; llama.cpp may need less",
                     name);

    /* llama.cpp runs phi3, whose period is 0, without a window. */
    bool slides = json_number_value(json_object_get(options, "window_period")) > 0;
    g_autoptr(Network) network = network_outline(export, options);
    memory->is_encoder = description && task_is_encoder(metadata);
    memory->lacks_output = memory->is_encoder &&
                           !json_object_get(json_object_get(description, "tensors"), GGUF_OUTPUT);
    g_autofree char *start_key = gguf_arch_key(metadata, "decoder_start_token_id");
    memory->has_two_stacks = gguf_find(metadata, start_key) && !task_is_encoder(metadata);
    memory->whole_text = task_is_bidirectional(metadata) || memory->has_two_stacks;
    if (task_is_bidirectional(metadata))
        memory->unused_logits = 4 * batch_of(memory) * MIN(network->n_vocab, UINT32_MAX);
    ComputePeaks peaks = {0};
    memory->blocks = network->block_count;
    for (size_t i = 0; i < network->block_count; i++)
        if (!count_block(network, &network->blocks[i], slides, memory, &peaks, error))
            return false;
    memory->compute = compute_bytes(network, memory, &peaks);

    uint64_t trained = gguf_arch_count(metadata, "context_length", 0, 0);
    if (trained && memory->context > trained)
        warnings_add(warnings, "context-too-long",
                     "--context %" PRIu64 " is more than the model's own %" PRIu64, memory->context,
                     trained);
    return true;
}

uint64_t inference_memory_margin(uint64_t memory)
{
    return MIN(memory / MARGIN_DIVISOR, MAX_MARGIN);
}

uint64_t inference_memory_with_margin(uint64_t bytes)
{
    return bytes + MIN((bytes - 1) / (MARGIN_DIVISOR - 1), MAX_MARGIN);
}

/* Without --no-op-offload, experts are copied to the GPU for a long prompt, and need room there. */
#define EXPERTS_APART " --cpu-moe --no-op-offload"

char *inference_memory_flags(const InferenceMemory *memory)
{
    g_autofree char *type = g_ascii_strdown(memory->cache_type->name, -1);
    /* Left alone, the server moves layers to the CPU until a margin of its own is free, and keeps
     * gigabytes of earlier prompts, and copies of windows and states. */
    const char *checkpoints = memory->sliding_blocks || memory->state ? " --ctx-checkpoints 0" : "";
    ShortText batch = {""};
    if (memory->whole_text)
        batch = text_short(" --batch-size %" PRIu64 " --ubatch-size %" PRIu64, memory->context,
                           memory->context);
    return g_strdup_printf("--ctx-size %" PRIu64 " --n-gpu-layers all --fit off --parallel 1 "
                           "--flash-attn on --cache-type-k %s --cache-type-v %s%s%s%s%s",
                           memory->context, type, type,
                           memory->has_two_stacks ? "" : " --cache-ram 0", batch.text, checkpoints,
                           memory->experts_apart ? EXPERTS_APART : "");
}
