/* The two arrangements of an AWQ layer [N, K] with G groups in a row. In both, a weight is
 * (code - zero) * scale, and a word holds eight codes or zeros of 4 bits.
 *
 *              qweight I32    qzeros I32    scales F16    a word holds, from its low bits
 *     GEMM     [K, N / 8]     [G, N / 8]    [G, N]        outputs 0, 2, 4, 6, 1, 3, 5, 7
 *     GEMV     [N, K / 8]     [N, Z]        [N, 8 * Z]    inputs, or groups, in order
 *
 * Z words hold a row's G zeros and some padding. */
#pragma once

#include "formats/format.h"

enum { AWQ_WEIGHT, AWQ_ZEROS, AWQ_SCALES };
enum { AWQ_BITS = 4, AWQ_PER_WORD = 8 };

/* These are a Format's functions; the scheme's packed_by_rows chooses the arrangement. */
Parts awq_parts(const QuantScheme *scheme, const Shape *shape);
bool awq_pack(const QuantScheme *scheme, const Shape *shape, const QuantizedSpan *span,
              const PartWriter *writer, GError **error);
bool awq_unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error);

/* False where a layer is float in some blocks and quantized in others, which AutoAWQ cannot be
 * told. */
bool awq_suits_autoawq(const HfModule *modules, size_t count);
