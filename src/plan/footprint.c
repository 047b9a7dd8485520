#include "plan/footprint.h"

#include "base/integers.h"
#include "model/export/architecture.h"

#include <inttypes.h>
#include <string.h>

enum { USUAL_CONTEXT = 4096 };
/* llama.cpp's: the tokens that it computes together, and the multiple of a cache's cells. */
enum { MICRO_BATCH = 512, CELL_MULTIPLE = 256 };
/* They keep every product below within 64 bits. */
enum { MOST_BLOCKS = 4096, MOST_HEADS = 2048, MOST_WIDTH = 1 << 24, MOST_HEAD_WIDTH = 8192 };

typedef struct {
    const Catalog *catalog;
    char *architecture;
    uint64_t blocks, width, key_width, value_width;
    uint64_t window, period; /* the window is 0 where no block is known to slide */
} Geometry;

static uint64_t setting(const Geometry *geometry, const char *name, uint64_t absent, uint64_t most)
{
    g_autofree char *key = g_strjoin(".", geometry->architecture, name, NULL);
    uint64_t count = gguf_get_count(geometry->catalog->export->metadata, key, absent);
    return MIN(count, most);
}

/* A new array with a setting for each block; a file may hold one for all. */
static uint32_t *settings(const Geometry *geometry, const char *name, uint64_t absent,
                          uint32_t most)
{
    const GgufMetadata *metadata = geometry->catalog->export->metadata;
    g_autofree char *key = g_strjoin(".", geometry->architecture, name, NULL);
    uint32_t *listed = gguf_get_numbers(metadata, key, GGUF_U32, geometry->blocks);
    listed = listed ? listed : gguf_get_numbers(metadata, key, GGUF_I32, geometry->blocks);
    uint32_t *counts = listed ? listed : g_new(uint32_t, geometry->blocks);
    uint32_t shared = (uint32_t)setting(geometry, name, absent, most);
    for (size_t i = 0; i < geometry->blocks; i++)
        counts[i] = listed ? MIN(listed[i], most) : shared;
    return counts;
}

static char *architecture_of(const Catalog *catalog)
{
    const GgufMetadata *metadata = catalog->export->metadata;
    char *name = metadata ? gguf_get_string(metadata, "general.architecture") : NULL;
    return name ? name : g_strdup("");
}

uint64_t footprint_context(const Catalog *catalog, const Plan *plan)
{
    if (plan_text(plan, OPTION_CONTEXT))
        return g_ascii_strtoull(plan_text(plan, OPTION_CONTEXT), NULL, 10);
    g_autofree char *architecture = architecture_of(catalog);
    uint64_t own = *architecture ? setting(&(Geometry){catalog, .architecture = architecture},
                                           "context_length", 0, USUAL_CONTEXT)
                                 : 0;
    return own ? own : USUAL_CONTEXT;
}

/* Which blocks slide is llama.cpp's own knowledge, by architecture. It runs phi3, whose period is
 * 0, without a window. */
static void read_window(Geometry *geometry, GPtrArray *warnings)
{
    g_autoptr(GString) known = g_string_new(NULL);
    json_auto_t *description = architecture_describe(geometry->architecture, known);
    json_t *period = json_object_get(json_object_get(description, "runtime"), "window_period");
    if (!description)
        warnings_add(warnings,
                     "--fit does not know the architecture '%s', so it counts full attention in "
                     "every block; llama.cpp may need less",
                     geometry->architecture);
    if (json_number_value(period) == 0)
        return;
    geometry->window = setting(geometry, "attention.sliding_window", 0, UINT32_MAX);
    geometry->period = setting(geometry, "attention.sliding_window_pattern",
                               (uint64_t)json_number_value(period), UINT32_MAX);
}

static bool read_geometry(Geometry *geometry, GPtrArray *warnings, GError **error)
{
    const char *path = geometry->catalog->model->path;
    uint64_t heads = setting(geometry, "attention.head_count", 0, MOST_HEADS);
    geometry->blocks = setting(geometry, "block_count", 0, MOST_BLOCKS);
    geometry->width = setting(geometry, "embedding_length", 0, MOST_WIDTH);
    if (setting(geometry, "ssm.state_size", 0, 1) || setting(geometry, "wkv.head_size", 0, 1) ||
        setting(geometry, "shortconv.l_cache", 0, 1))
        return status_fail(
            error, "%s: --fit cannot count the state of recurrent blocks; use --size", path);
    if (geometry->blocks == 0 || geometry->width == 0 || heads == 0)
        return status_fail(error,
                           "%s: --fit needs the numbers of a language model's blocks, heads and "
                           "width, which this lacks; use --size",
                           path);
    uint64_t usual = geometry->width / heads;
    geometry->key_width = setting(geometry, "attention.key_length", usual, MOST_HEAD_WIDTH);
    geometry->value_width = setting(geometry, "attention.value_length", usual, MOST_HEAD_WIDTH);
    read_window(geometry, warnings);
    return true;
}

static uint64_t vocabulary_of(const Catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++)
        if (g_str_equal(catalog->tensors[i].name, "token_embd.weight"))
            return MIN(catalog->tensors[i].view->rows, UINT32_MAX);
    return 0;
}

/* The floats for each token that a block's experts hold at once. */
static uint64_t expert_floats(const Geometry *geometry, uint64_t feed_width)
{
    uint64_t inner = setting(geometry, "expert_feed_forward_length", feed_width, MOST_WIDTH);
    return setting(geometry, "expert_used_count", 0, MOST_HEADS) *
           MAX(3 * inner + geometry->width, inner + 2 * geometry->width);
}

/* The compute buffer peaks either in a block, beside the attention masks, or at the logits. What
 * lies around the peak depends on ggml's allocator, and the multiples of widths cover that. */
static void count_blocks(const Geometry *geometry, Footprint *footprint)
{
    g_autofree uint32_t *heads = settings(geometry, "attention.head_count", 0, MOST_HEADS);
    g_autofree uint32_t *kv_heads =
        settings(geometry, "attention.head_count_kv", heads[0], MOST_HEADS);
    g_autofree uint32_t *feed_widths = settings(geometry, "feed_forward_length", 0, MOST_WIDTH);
    uint64_t batch = MIN(footprint->context, MICRO_BATCH);
    uint64_t cells = round_up(footprint->context, CELL_MULTIPLE);
    uint64_t window_cells = round_up(MIN(cells, geometry->window + batch), CELL_MULTIPLE);
    uint64_t most_queries = 0, most_cached = 0, most_feed = 0;
    for (size_t i = 0; i < geometry->blocks; i++) {
        bool slides = geometry->window && (!geometry->period || (i + 1) % geometry->period != 0);
        uint64_t cached = kv_heads[i] * (geometry->key_width + geometry->value_width);
        footprint->sliding_blocks += slides;
        footprint->cache +=
            (slides ? window_cells : cells) * type_bytes(footprint->cache_type, cached);
        most_queries = MAX(most_queries, heads[i] * geometry->key_width);
        most_cached = MAX(most_cached, cached);
        most_feed = MAX(most_feed, feed_widths[i]);
    }
    uint64_t experts = expert_floats(geometry, most_feed),
             vocabulary = vocabulary_of(geometry->catalog);
    uint64_t around = 3 * geometry->width + 2 * most_queries + most_cached;
    /* A mask is made in F32 and then copied to F16, as is a block's cache if that is F32. */
    uint64_t masks = 6 * batch * (cells + (geometry->window ? window_cells : 0));
    uint64_t copy = footprint->cache_type == type_get(TYPE_F32) ? 2 * cells * most_cached : 0;
    uint64_t in_block = masks + copy + 4 * batch * MAX(3 * most_feed, experts);
    uint64_t at_logits = 4 * batch * (vocabulary + 2 * geometry->width);
    footprint->compute = 4 * batch * around + MAX(in_block, at_logits) + 4 * vocabulary;
}

bool footprint_find(const Catalog *catalog, const Plan *plan, Footprint *footprint,
                    GPtrArray *warnings, GError **error)
{
    g_autofree char *architecture = architecture_of(catalog);
    Geometry geometry = {catalog, .architecture = architecture};
    if (!read_geometry(&geometry, warnings, error))
        return false;
    const char *stated = plan_text(plan, OPTION_CACHE_TYPE);
    const Type *type = stated ? type_named(stated) : type_get(TYPE_F16);
    if (!type_fits(type, geometry.key_width) || !type_fits(type, geometry.value_width))
        return status_fail(error,
                           "%s: llama.cpp cannot cache heads of %" PRIu64 " as %s, whose blocks "
                           "have %u; use --cache-type f16",
                           catalog->model->path, geometry.key_width, stated, type->block_length);
    *footprint = (Footprint){footprint_context(catalog, plan), type, .blocks = geometry.blocks,
                             .experts_apart = plan_text(plan, OPTION_RAM) != NULL};
    uint64_t trained = setting(&geometry, "context_length", 0, UINT64_MAX);
    if (trained && footprint->context > trained)
        warnings_add(warnings, "--context %" PRIu64 " is more than the model's own %" PRIu64,
                     footprint->context, trained);
    count_blocks(&geometry, footprint);
    return true;
}

bool footprint_is_of_experts(const ExportTensor *tensor)
{
    return strstr(tensor->name, ".ffn_") && strstr(tensor->name, "_exps.");
}

/* Without the last, experts are copied to the GPU for a long prompt, and need room there. */
#define EXPERTS_APART " --n-gpu-layers all --cpu-moe --no-op-offload"

char *footprint_flags(const Footprint *footprint)
{
    g_autofree char *type = g_ascii_strdown(footprint->cache_type->name, -1);
    /* Left alone, the server also keeps gigabytes of earlier prompts, and copies of windows. */
    return g_strdup_printf("--ctx-size %" PRIu64 " --parallel 1 --flash-attn on --cache-type-k %s "
                           "--cache-type-v %s --cache-ram 0%s%s",
                           footprint->context, type, type,
                           footprint->sliding_blocks ? " --ctx-checkpoints 0" : "",
                           footprint->experts_apart ? EXPERTS_APART : "");
}
