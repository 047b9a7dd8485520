/* Rounds weights that lay on the type's grid until a change much smaller than a step, such as a
 * weak LoRA, was added to them. The nearest code would always be the old one.
 *
 * Each row keeps its old scales, and some of its codes move a level in the change's direction: as
 * many as make (rounded - base) . change equal to change . change. The moves that cost the least
 * error go first, in an order that is blurred by a hash of each weight's position, so that rows of
 * a low-rank change do not all pick the same columns. This leaves about half the squared error of
 * stochastic rounding, and never much more than the type has on ordinary weights. */
#pragma once

#include "quant/scheme.h"

/* Some weights of a tensor, from number `first` on. */
typedef struct {
    const float *base, *merged;
    uint64_t first;
    size_t count;
    double typical_error; /* of the type on ordinary weights, as a share of their squares */
} WeightDelta;

/* A larger change survives ordinary rounding, and needs new scales. */
bool delta_is_small(const WeightDelta *change);

/* Encodes again those whole rows of `blocks` whose change is small. The type is not F32. */
void small_delta_blocks(const Type *type, SharedScales shared, const WeightDelta *change,
                        size_t columns, void *blocks);

/* In place of scheme_encode. */
void small_delta_span(const QuantScheme *scheme, const WeightDelta *change, QuantizedSpan *span);

/* A number in [0, 1) that depends on the position alone. */
static inline float position_noise(uint64_t position)
{
    uint64_t bits = (position + 1) * UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    bits = (bits ^ bits >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    return (float)(bits >> 40) * 0x1p-24F;
}
