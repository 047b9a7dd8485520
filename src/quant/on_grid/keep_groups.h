/* Gives a scaled type's groups the grid that their weights already lie on. */
#pragma once

#include "quant/scheme.h"

/* Corrects a span that the ordinary encoder has filled. A range other than RANGE_MSE names a
 * formula for the scales, and is left to it. tensor_grid.h finds a whole tensor's scale. */
void keep_groups(const QuantScheme *scheme, const float *weights, QuantizedSpan *span);

/* The weights that are judged together: a row, or a quantum where groups cross rows. */
static inline size_t keep_groups_unit(const QuantScheme *scheme, size_t columns)
{
    return scheme->granularity == PER_TILE ? columns : scheme_span_unit(scheme, columns);
}
