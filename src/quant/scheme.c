#include "quant/scheme.h"

#include "base/integers.h"
#include "quant/ggml/blocks.h"
#include "quant/on_grid/keep_grid.h"
#include "quant/scaled/groups/groups.h"
#include "quant/scaled/microscaled.h"
#include "quant/scaled/rotated/rotated.h"

#include <glib.h>

/* Far enough below the greatest float that ranges and sums of squares stay finite. */
#define SAFE_MAGNITUDE 0x1p48F

uint64_t scheme_span_unit(const QuantScheme *scheme, size_t columns)
{
    if (scheme->granularity == PER_TILE)
        return (uint64_t)scheme->group * columns;
    if (scheme->granularity != PER_GROUP)
        return columns;
    uint64_t length = (uint64_t)scheme->group * (scheme->double_quant ? NESTED_BLOCK : 1);
    if (columns % length == 0)
        return columns;
    while (length % 8 != 0)
        length *= 2;
    return length;
}

size_t scheme_group_length(const QuantScheme *scheme, size_t columns, size_t count)
{
    if (scheme->granularity == PER_TENSOR)
        return count;
    return scheme->granularity == PER_CHANNEL ? columns : scheme->group;
}

uint64_t scheme_scale_count(const QuantScheme *scheme, size_t columns, uint64_t count)
{
    switch (scheme->granularity) {
    case PER_CHANNEL:
        return count / columns;
    case PER_GROUP:
        return divide_up(count, scheme->group);
    case PER_TILE:
        return divide_up(count / columns, scheme->group) * divide_up(columns, scheme->group);
    case PER_TENSOR:
        break;
    }
    return 0;
}

uint64_t scheme_nested_count(const QuantScheme *scheme, size_t columns, uint64_t count)
{
    return scheme->double_quant
               ? divide_up(scheme_scale_count(scheme, columns, count), NESTED_BLOCK)
               : 0;
}

float scheme_max_weight(const QuantScheme *scheme)
{
    return scheme->scale_type == type_get(TYPE_F16) ? HALF_MAX : SAFE_MAGNITUDE;
}

QuantizedSpan span_in_buffer(SpanBuffer *store, const QuantScheme *scheme, size_t columns,
                             uint64_t first, size_t count)
{
    size_t scales = scheme_scale_count(scheme, columns, count);
    size_t runs = scheme_nested_count(scheme, columns, count), rows = count / columns;
    size_t size = (2 * scales + 3 * runs + rows) * sizeof(float) + 2 * scales + count;
    if (size > store->size) {
        g_free(store->memory);
        *store = (SpanBuffer){g_malloc(size), size};
    }
    QuantizedSpan span = {
        .first = first, .count = count, .columns = columns, .scales = store->memory};
    span.offsets = span.scales + scales;
    span.nested_scales = span.offsets + scales;
    span.nested_min_scales = span.nested_scales + runs;
    span.nested_mins = span.nested_min_scales + runs;
    span.row_scales = span.nested_mins + runs;
    span.scale_codes = (uint8_t *)(span.row_scales + rows);
    span.offset_codes = span.scale_codes + scales;
    span.codes = span.offset_codes + scales;
    return span;
}

void span_buffer_clear(SpanBuffer *store)
{
    g_free(store->memory);
    *store = (SpanBuffer){0};
}

QuantizedSpan span_part(const QuantizedSpan *whole, const QuantScheme *scheme, size_t skipped,
                        size_t count)
{
    size_t scales = scheme_scale_count(scheme, whole->columns, skipped);
    size_t runs = scheme_nested_count(scheme, whole->columns, skipped);
    QuantizedSpan part = *whole;
    part.first += skipped;
    part.count = count;
    part.codes += skipped;
    part.scales += scales;
    part.offsets += scales;
    part.scale_codes += scales;
    part.offset_codes += scales;
    part.nested_scales += runs;
    part.nested_min_scales += runs;
    part.nested_mins += runs;
    part.row_scales += skipped / whole->columns;
    return part;
}

void scheme_encode(const QuantScheme *scheme, const float *weights, QuantizedSpan *span)
{
    if (scheme->refit_only)
        rotated_refit(weights, span);
    else if (scheme->levels == LEVELS_E2M1)
        microscaled_kernels()->encode(scheme, weights, span);
    else if (scheme->rotated)
        rotated_encode(scheme, weights, span);
    else
        groups_encode(scheme, weights, span);
    keep_groups(scheme, weights, span);
}

void scheme_decode(const QuantScheme *scheme, const QuantizedSpan *span, float *weights)
{
    if (scheme->levels == LEVELS_E2M1)
        microscaled_kernels()->decode(scheme, span, weights);
    else if (scheme->rotated)
        rotated_decode(scheme, span, weights);
    else
        groups_decode(scheme, span, weights);
}
