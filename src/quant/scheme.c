#include "quant/scheme.h"

#include "base/integers.h"
#include "quant/ggml/blocks.h"
#include "quant/on_grid/keep_groups.h"
#include "quant/scaled/groups/groups.h"
#include "quant/scaled/microscaled.h"
#include "quant/scaled/rotated/rotated.h"

#include <glib.h>

/* Far enough below the greatest float that ranges and sums of squares stay finite. */
#define SAFE_MAGNITUDE 0x1p48F

uint64_t coding_quantum(const Coding *coding, size_t columns)
{
    if (coding->grain == GRAIN_TILE)
        return (uint64_t)coding->group * columns;
    if (coding->grain != GRAIN_GROUP)
        return columns;
    uint64_t length = (uint64_t)coding->group * (coding->double_quant ? CODING_RUN : 1);
    if (columns % length == 0)
        return columns;
    while (length % 8 != 0)
        length *= 2;
    return length;
}

uint64_t coding_scales(const Coding *coding, size_t columns, uint64_t count)
{
    switch (coding->grain) {
    case GRAIN_CHANNEL:
        return count / columns;
    case GRAIN_GROUP:
        return divide_up(count, coding->group);
    case GRAIN_TILE:
        return divide_up(count / columns, coding->group) * divide_up(columns, coding->group);
    case GRAIN_TENSOR:
        break;
    }
    return 0;
}

uint64_t coding_runs(const Coding *coding, size_t columns, uint64_t count)
{
    return coding->double_quant ? divide_up(coding_scales(coding, columns, count), CODING_RUN) : 0;
}

float coding_largest(const Coding *coding)
{
    return coding->scale_type == type_get(TYPE_F16) ? HALF_MAX : SAFE_MAGNITUDE;
}

Coded coded_in(CodedStore *store, const Coding *coding, size_t columns, uint64_t first,
               size_t count)
{
    size_t scales = coding_scales(coding, columns, count);
    size_t runs = coding_runs(coding, columns, count), rows = count / columns;
    size_t size = (2 * scales + 3 * runs + rows) * sizeof(float) + 2 * scales + count;
    if (size > store->size) {
        g_free(store->memory);
        *store = (CodedStore){g_malloc(size), size};
    }
    Coded coded = {.first = first, .count = count, .columns = columns, .scales = store->memory};
    coded.offsets = coded.scales + scales;
    coded.run_scales = coded.offsets + scales;
    coded.run_offset_steps = coded.run_scales + runs;
    coded.run_offset_leasts = coded.run_offset_steps + runs;
    coded.row_scales = coded.run_offset_leasts + runs;
    coded.scale_codes = (uint8_t *)(coded.row_scales + rows);
    coded.offset_codes = coded.scale_codes + scales;
    coded.codes = coded.offset_codes + scales;
    return coded;
}

void coded_store_clear(CodedStore *store)
{
    g_free(store->memory);
    *store = (CodedStore){0};
}

Coded coded_within(const Coded *whole, const Coding *coding, size_t skipped, size_t count)
{
    size_t scales = coding_scales(coding, whole->columns, skipped);
    size_t runs = coding_runs(coding, whole->columns, skipped);
    Coded part = *whole;
    part.first += skipped;
    part.count = count;
    part.codes += skipped;
    part.scales += scales;
    part.offsets += scales;
    part.scale_codes += scales;
    part.offset_codes += scales;
    part.run_scales += runs;
    part.run_offset_steps += runs;
    part.run_offset_leasts += runs;
    part.row_scales += skipped / whole->columns;
    return part;
}

void coding_encode(const Coding *coding, const float *weights, Coded *coded)
{
    if (coding->refit_only)
        rotated_refit(weights, coded);
    else if (coding->levels == LEVELS_E2M1)
        microscaled_kernels()->encode(coding, weights, coded);
    else
        (coding->rotated ? rotated_encode : grouped_encode)(coding, weights, coded);
    keep_coded(coding, weights, coded);
}

void coding_decode(const Coding *coding, const Coded *coded, float *weights)
{
    if (coding->levels == LEVELS_E2M1)
        microscaled_kernels()->decode(coding, coded, weights);
    else
        (coding->rotated ? rotated_decode : grouped_decode)(coding, coded, weights);
}
