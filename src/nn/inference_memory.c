#include "nn/inference_memory.h"

#include "base/integers.h"
#include "export/gguf/block_shapes.h"
#include "export/gguf/tensor_table.h"
#include "model/architecture.h"
#include "nn/delta_net.h"

#include <inttypes.h>
#include <string.h>

enum { USUAL_CONTEXT = 4096 };
/* llama.cpp's: the tokens that it computes together, and the multiple of a cache's cells. */
enum { MICRO_BATCH = 512, CELL_MULTIPLE = 256 };
/* They keep every product below within 64 bits. */
enum { MAX_BLOCKS = 4096, MAX_HEADS = 2048, MAX_WIDTH = 1 << 24, MAX_HEAD_WIDTH = 8192 };
enum { MAX_CONVOLUTION = 64 };
/* The margin is an eighth of the memory, up to the 1 GiB that llama-server keeps free by default.
 */
enum { MARGIN_DIVISOR = 8, MAX_MARGIN = 1 << 30 };

typedef struct {
    const Catalog *catalog;
    char *architecture;
    uint64_t width;
    size_t blocks;
    BlockShape *shapes;
} Geometry;

static uint64_t setting(const Geometry *geometry, const char *name, uint64_t absent, uint64_t most)
{
    g_autofree char *key = g_strjoin(".", geometry->architecture, name, NULL);
    uint64_t count = gguf_get_count(geometry->catalog->export->metadata, key, absent);
    return MIN(count, most);
}

static char *architecture_of(const Catalog *catalog)
{
    const GgufMetadata *metadata = catalog->export->metadata;
    char *name = metadata ? gguf_get_string(metadata, "general.architecture") : NULL;
    return name ? name : g_strdup("");
}

uint64_t inference_memory_context(const Catalog *catalog, const Plan *plan)
{
    if (plan_text(plan, OPTION_CONTEXT))
        return g_ascii_strtoull(plan_text(plan, OPTION_CONTEXT), NULL, 10);
    g_autofree char *architecture = architecture_of(catalog);
    uint64_t own = *architecture ? setting(&(Geometry){catalog, .architecture = architecture},
                                           "context_length", 0, USUAL_CONTEXT)
                                 : 0;
    return own ? own : USUAL_CONTEXT;
}

static void geometry_clear(Geometry *geometry)
{
    g_free(geometry->architecture);
    g_free(geometry->shapes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Geometry, geometry_clear)

/* Which blocks slide or recur is llama.cpp's own knowledge, by architecture. It runs phi3, whose
 * period is 0, without a window. */
static void read_shapes(Geometry *geometry, const json_t *manners)
{
    bool slides = json_number_value(json_object_get(manners, "window_period")) > 0;
    geometry->shapes = block_shapes_read(geometry->catalog->export->metadata,
                                         geometry->architecture, manners, &geometry->blocks);
    for (BlockShape *shape = geometry->shapes; shape < geometry->shapes + geometry->blocks;
         shape++) {
        shape->window = slides ? shape->window : 0;
        shape->heads = MIN(shape->heads, MAX_HEADS);
        shape->kv_heads = MIN(shape->kv_heads, MAX_HEADS);
        shape->head_width = MIN(shape->head_width, MAX_HEAD_WIDTH);
        shape->value_width = MIN(shape->value_width, MAX_HEAD_WIDTH);
        shape->feed_width = MIN(shape->feed_width, MAX_WIDTH);
        shape->convolution = CLAMP(shape->convolution, 1, MAX_CONVOLUTION);
    }
}

/* By the tensors, since llama.cpp's converter writes ssm keys for every model of a hybrid family,
 * even for one whose blocks all attend. */
static bool has_recurrent_blocks(const Catalog *catalog)
{
    static const char *const parts[] = {".ssm_", ".time_mix_", ".shortconv."};
    for (size_t i = 0; i < catalog->count; i++)
        for (size_t part = 0; part < G_N_ELEMENTS(parts); part++)
            if (strstr(catalog->tensors[i].name, parts[part]))
                return true;
    return false;
}

static bool read_geometry(Geometry *geometry, GPtrArray *warnings, GError **error)
{
    const char *path = geometry->catalog->model->path;
    g_autoptr(GString) known = g_string_new(NULL);
    json_auto_t *description = architecture_describe(geometry->architecture, known);
    const json_t *manners = json_object_get(description, "runtime");
    geometry->blocks = setting(geometry, "block_count", 0, MAX_BLOCKS);
    geometry->width = setting(geometry, "embedding_length", 0, MAX_WIDTH);
    if (!json_object_get(manners, "attention_period") && has_recurrent_blocks(geometry->catalog))
        return status_fail(error,
                           "%s: --fit cannot count the state of recurrent blocks in the "
                           "architecture '%s'; use --size",
                           path, geometry->architecture);
    if (geometry->blocks == 0 || geometry->width == 0 ||
        !setting(geometry, "attention.head_count", 0, 1))
        return status_fail(error,
                           "%s: --fit needs the numbers of a language model's blocks, heads and "
                           "width, which this lacks; use --size",
                           path);
    if (!description)
        warnings_add(warnings,
                     "--fit does not know the architecture '%s', so it counts full attention in "
                     "every block; llama.cpp may need less",
                     geometry->architecture);
    read_shapes(geometry, manners);
    return true;
}

static uint64_t vocabulary_of(const Catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++)
        if (g_str_equal(catalog->tensors[i].name, GGUF_EMBEDDING))
            return MIN(catalog->tensors[i].view->rows, UINT32_MAX);
    return 0;
}

/* The floats for each token that a block's experts hold at once. */
static uint64_t expert_floats(const Geometry *geometry)
{
    uint64_t feed_width = setting(geometry, "feed_forward_length", 0, MAX_WIDTH);
    uint64_t inner = setting(geometry, "expert_feed_forward_length", feed_width, MAX_WIDTH);
    return setting(geometry, "expert_used_count", 0, MAX_HEADS) *
           MAX(3 * inner + geometry->width, inner + 2 * geometry->width);
}

/* Every head's state and the convolution's last inputs, whatever the context and the cache type. */
static uint64_t state_bytes(const BlockShape *shape)
{
    return sizeof(float) * (shape->heads * shape->head_width * shape->head_width +
                            (shape->convolution - 1) * delta_net_channels(shape));
}

static uint64_t cached_values(const BlockShape *shape)
{
    return shape->recurrent ? 0 : shape->kv_heads * (shape->head_width + shape->value_width);
}

static uint64_t cells_of(const InferenceMemory *footprint, uint64_t window)
{
    uint64_t cells = round_up(footprint->context, CELL_MULTIPLE);
    return window
               ? round_up(MIN(cells, window + MIN(footprint->context, MICRO_BATCH)), CELL_MULTIPLE)
               : cells;
}

static void count_cache(const Geometry *geometry, InferenceMemory *footprint)
{
    for (const BlockShape *shape = geometry->shapes; shape < geometry->shapes + geometry->blocks;
         shape++) {
        if (shape->recurrent) {
            footprint->state += state_bytes(shape);
        } else if (!shape->borrows) {
            footprint->caching_blocks++;
            footprint->sliding_blocks += shape->window > 0;
            footprint->cache += cells_of(footprint, shape->window) *
                                type_bytes(footprint->cache_type, cached_values(shape));
        }
    }
}

/* The compute buffer peaks either in a block, beside the attention masks, or at the logits. What
 * lies around the peak depends on ggml's allocator, and the multiples of widths cover that. */
static void count_compute(const Geometry *geometry, InferenceMemory *footprint)
{
    uint64_t batch = MIN(footprint->context, MICRO_BATCH), cells = cells_of(footprint, 0);
    uint64_t most_queries = 0, most_cached = 0, most_inner = expert_floats(geometry), window = 0,
             most_state = 0;
    for (const BlockShape *shape = geometry->shapes; shape < geometry->shapes + geometry->blocks;
         shape++) {
        most_queries = MAX(most_queries, shape->heads * shape->head_width);
        most_cached = MAX(most_cached, cached_values(shape));
        most_inner = MAX(most_inner, 3 * shape->feed_width);
        window = MAX(window, shape->window);
        if (shape->recurrent) {
            most_inner = MAX(most_inner, 3 * delta_net_channels(shape));
            most_state = MAX(most_state, state_bytes(shape));
        }
    }
    uint64_t vocabulary = vocabulary_of(geometry->catalog);
    uint64_t own_inputs =
        geometry->blocks * setting(geometry, "embedding_length_per_layer_input", 0, MAX_HEAD_WIDTH);
    uint64_t around = 3 * geometry->width + 2 * most_queries + most_cached + own_inputs;
    /* A mask is made in F32 and then copied to F16, as is a block's cache if that is F32. */
    uint64_t masks = 6 * batch * (cells + (window ? cells_of(footprint, window) : 0));
    uint64_t copy = footprint->cache_type == type_get(TYPE_F32) ? 2 * cells * most_cached : 0;
    uint64_t in_block = masks + copy + 2 * most_state + 4 * batch * MAX(most_inner, 3 * own_inputs);
    uint64_t at_logits = 4 * batch * (vocabulary + 2 * geometry->width);
    footprint->compute = 4 * batch * around + MAX(in_block, at_logits) + 4 * vocabulary;
}

bool inference_memory_find(const Catalog *catalog, const Plan *plan, InferenceMemory *footprint,
                           GPtrArray *warnings, GError **error)
{
    g_auto(Geometry) geometry = {catalog, .architecture = architecture_of(catalog)};
    if (!read_geometry(&geometry, warnings, error))
        return false;
    const char *stated = plan_text(plan, OPTION_CACHE_TYPE);
    const Type *type = stated ? type_named(stated) : type_get(TYPE_F16);
    for (const BlockShape *shape = geometry.shapes; shape < geometry.shapes + geometry.blocks;
         shape++)
        if (!shape->recurrent &&
            (!type_fits(type, shape->head_width) || !type_fits(type, shape->value_width)))
            return status_fail(error,
                               "%s: llama.cpp cannot cache heads of %zu as %s, whose blocks "
                               "have %u; use --cache-type f16",
                               catalog->model->path, shape->head_width, stated, type->block_length);
    *footprint =
        (InferenceMemory){inference_memory_context(catalog, plan), type, .blocks = geometry.blocks,
                          .experts_apart = plan_text(plan, OPTION_RAM) != NULL};
    uint64_t trained = setting(&geometry, "context_length", 0, UINT64_MAX);
    if (trained && footprint->context > trained)
        warnings_add(warnings, "--context %" PRIu64 " is more than the model's own %" PRIu64,
                     footprint->context, trained);
    count_cache(&geometry, footprint);
    count_compute(&geometry, footprint);
    return true;
}

uint64_t inference_memory_margin(uint64_t memory)
{
    return MIN(memory / MARGIN_DIVISOR, MAX_MARGIN);
}

uint64_t inference_memory_memory_for(uint64_t bytes)
{
    return bytes + MIN((bytes - 1) / (MARGIN_DIVISOR - 1), MAX_MARGIN);
}

bool inference_memory_is_of_experts(const ExportTensor *tensor)
{
    return strstr(tensor->name, ".ffn_") && strstr(tensor->name, "_exps.");
}

/* Without the last, experts are copied to the GPU for a long prompt, and need room there. */
#define EXPERTS_APART " --cpu-moe --no-op-offload"

char *inference_memory_flags(const InferenceMemory *footprint)
{
    g_autofree char *type = g_ascii_strdown(footprint->cache_type->name, -1);
    /* Left alone, the server moves layers to the CPU until a margin of its own is free, and keeps
     * gigabytes of earlier prompts, and copies of windows and states. */
    return g_strdup_printf("--ctx-size %" PRIu64 " --n-gpu-layers all --fit off --parallel 1 "
                           "--flash-attn on --cache-type-k %s --cache-type-v %s --cache-ram 0%s%s",
                           footprint->context, type, type,
                           footprint->sliding_blocks || footprint->state ? " --ctx-checkpoints 0"
                                                                         : "",
                           footprint->experts_apart ? EXPERTS_APART : "");
}
