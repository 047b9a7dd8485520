/* A LoRA's factors A and B, read a tile at a time through a cache of bounded size that all threads
 * share. */
#pragma once

#include "base/input.h"
#include "quant/type.h"

enum { FACTOR_MAX_RANK = 1 << 14 };

typedef struct FactorCache FactorCache;
FactorCache *factor_cache_new(size_t budget_bytes);
void factor_cache_free(FactorCache *cache);
size_t factor_cache_bytes(const FactorCache *cache);

/* A line is the `rank` values that serve one row, or one column, of the layer. A factor must stay
 * at its address for as long as its cache lives. */
typedef struct LoraFactor LoraFactor;
struct LoraFactor {
    FactorCache *cache;
    const char *name;
    const Input *input;
    uint64_t offset;
    const Type *type;
    size_t rank;
    uint64_t lines;
    bool lines_are_rows; /* as in B; A is stored with a line in each column */
    /* For one expert's B, the B of its whole stack, in whose lines the experts' values alternate;
     * otherwise NULL. The expert's values are gathered from the stack's tiles, so that the file is
     * read once for all experts. */
    const LoraFactor *stack;
    size_t expert;
};

typedef struct {
    uint64_t first_line;
    size_t lines;
    const float *values; /* laid out by low_rank_place, with a line for a column */
} FactorTile;

/* The tile that contains a line. It stays in memory until factor_release. */
const FactorTile *factor_hold(const LoraFactor *factor, uint64_t line, GError **error);
void factor_release(const FactorTile *held);

/* Fails, naming a LoRA's tensor, unless all the values are finite. */
bool factor_check_finite(const Input *input, const char *name, const float *values, size_t count,
                         GError **error);
