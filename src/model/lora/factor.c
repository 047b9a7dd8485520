#include "model/lora/factor.h"

#include "base/integers.h"
#include "quant/codec.h"
#include "quant/low_rank.h"

#include <math.h>
#include <pthread.h>

enum { TILE_VALUES = 1 << 16 };

struct FactorCache {
    pthread_mutex_t lock;
    GHashTable *tiles; /* a set of CachedTile */
    GQueue idle;       /* the tiles that no thread holds, the longest unused first */
    size_t bytes, budget;
};

typedef struct {
    FactorTile tile;
    const LoraFactor *factor;
    GList link;
    unsigned holders;
    size_t bytes;
    float values[];
} CachedTile;

static guint hash_tile(const void *key)
{
    const CachedTile *tile = key;
    return g_direct_hash(tile->factor) * 31 + (guint)tile->tile.first_line;
}

static gboolean same_tile(const void *left, const void *right)
{
    const CachedTile *a = left;
    const CachedTile *b = right;
    return a->factor == b->factor && a->tile.first_line == b->tile.first_line;
}

FactorCache *factor_cache_new(size_t budget_bytes)
{
    FactorCache *cache = g_new0(FactorCache, 1);
    pthread_mutex_init(&cache->lock, NULL);
    cache->tiles = g_hash_table_new_full(hash_tile, same_tile, g_free, NULL);
    cache->budget = budget_bytes;
    return cache;
}

void factor_cache_free(FactorCache *cache)
{
    g_hash_table_unref(cache->tiles);
    pthread_mutex_destroy(&cache->lock);
    g_free(cache);
}

size_t factor_cache_bytes(const FactorCache *cache)
{
    return cache->bytes;
}

bool factor_check_finite(const Input *input, const char *name, const float *values, size_t count,
                         GError **error)
{
    if (isfinite(codec_peak(values, count)))
        return true;
    status_set(error, STATUS_CORRUPT,
               "%s: %s holds NaN or infinite values; the LoRA's training diverged, so take an "
               "earlier checkpoint of it",
               input->path, name);
    return false;
}

static bool gather_expert(const LoraFactor *factor, const FactorTile *tile, float *values,
                          GError **error)
{
    size_t stack_rank = factor->stack->rank, experts = stack_rank / factor->rank;
    for (size_t i = 0; i < tile->lines;) {
        const FactorTile *part = factor_hold(factor->stack, tile->first_line + i, error);
        if (!part)
            return false;
        size_t line = tile->first_line + i - part->first_line;
        for (; line < part->lines && i < tile->lines; line++, i++)
            for (size_t k = 0; k < factor->rank; k++)
                values[i * factor->rank + k] =
                    part->values[low_rank_place(stack_rank, k * experts + factor->expert, line)];
        factor_release(part);
    }
    return true;
}

/* Reads a tile's values in the file's order: [lines, rank] for B, and [rank, lines] for A. */
static bool read_values(const LoraFactor *factor, const FactorTile *tile, float *values,
                        GError **error)
{
    if (factor->stack)
        return gather_expert(factor, tile, values, error);
    size_t count = tile->lines * factor->rank;
    size_t runs = factor->lines_are_rows || tile->lines == factor->lines ? 1 : factor->rank;
    size_t run_bytes = type_bytes(factor->type, count / runs);
    uint64_t first = tile->first_line * (factor->lines_are_rows ? factor->rank : 1);
    g_autofree char *bytes = g_malloc(runs * run_bytes);
    for (size_t run = 0; run < runs; run++) {
        uint64_t at = factor->offset + type_bytes(factor->type, first + run * factor->lines);
        if (!input_read(factor->input, at, bytes + run * run_bytes, run_bytes, error))
            return false;
    }
    codec_decode(factor->type, bytes, count, values);
    return factor_check_finite(factor->input, factor->name, values, count, error);
}

/* Reads a tile, and rearranges it into the strips that the low-rank kernel multiplies. */
static CachedTile *load(const CachedTile *wanted, GError **error)
{
    const LoraFactor *factor = wanted->factor;
    size_t lines = wanted->tile.lines, rank = factor->rank;
    g_autofree float *stored = g_new(float, lines *rank);
    if (!read_values(factor, &wanted->tile, stored, error))
        return NULL;

    size_t strips = divide_up(lines, LOW_RANK_STRIP);
    size_t bytes = sizeof(CachedTile) + strips * LOW_RANK_STRIP * rank * sizeof(float);
    CachedTile *tile = g_malloc0(bytes);
    *tile = (CachedTile){wanted->tile, factor, .link.data = tile, .holders = 1, .bytes = bytes};
    tile->tile.values = tile->values;
    size_t line_step = factor->lines_are_rows ? rank : 1;
    size_t rank_step = factor->lines_are_rows ? 1 : lines;
    for (size_t first = 0; first < lines; first += LOW_RANK_STRIP)
        for (size_t k = 0; k < rank; k++) {
            float *strip = tile->values + low_rank_place(rank, k, first);
            for (size_t i = 0; i < MIN(LOW_RANK_STRIP, lines - first); i++)
                strip[i] = stored[(first + i) * line_step + k * rank_step];
        }
    return tile;
}

/* Holds the tile if the cache has it. The caller has the lock. */
static CachedTile *hold_cached(FactorCache *cache, const CachedTile *wanted)
{
    CachedTile *tile = g_hash_table_lookup(cache->tiles, wanted);
    if (tile && tile->holders++ == 0)
        g_queue_unlink(&cache->idle, &tile->link);
    return tile;
}

/* Adds a loaded tile to the cache, unless another thread has meanwhile, and evicts idle tiles down
 * to the budget. */
static CachedTile *hold_loaded(FactorCache *cache, CachedTile *loaded)
{
    pthread_mutex_lock(&cache->lock);
    CachedTile *tile = hold_cached(cache, loaded);
    if (tile) {
        g_free(loaded);
    } else {
        tile = loaded;
        g_hash_table_add(cache->tiles, tile);
        cache->bytes += tile->bytes;
    }
    while (cache->bytes > cache->budget && cache->idle.length > 0) {
        CachedTile *oldest = g_queue_pop_head_link(&cache->idle)->data;
        cache->bytes -= oldest->bytes;
        g_hash_table_remove(cache->tiles, oldest);
    }
    pthread_mutex_unlock(&cache->lock);
    return tile;
}

const FactorTile *factor_hold(const LoraFactor *factor, uint64_t line, GError **error)
{
    FactorCache *cache = factor->cache;
    size_t most = MAX(TILE_VALUES / factor->rank / LOW_RANK_STRIP, 1) * LOW_RANK_STRIP;
    uint64_t first = line - line % most;
    CachedTile wanted = {.tile = {first, MIN(most, factor->lines - first), NULL}, .factor = factor};

    pthread_mutex_lock(&cache->lock);
    CachedTile *tile = hold_cached(cache, &wanted);
    pthread_mutex_unlock(&cache->lock);
    if (tile)
        return &tile->tile;
    tile = load(&wanted, error);
    return tile ? &hold_loaded(cache, tile)->tile : NULL;
}

void factor_release(const FactorTile *held)
{
    CachedTile *tile = (CachedTile *)held;
    FactorCache *cache = tile->factor->cache;
    pthread_mutex_lock(&cache->lock);
    if (--tile->holders == 0)
        g_queue_push_tail_link(&cache->idle, &tile->link);
    pthread_mutex_unlock(&cache->lock);
}
