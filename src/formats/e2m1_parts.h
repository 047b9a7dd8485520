/* What the formats that hold MXFP4 and NVFP4 share: their codings, and the part with the codes. */
#pragma once

#include "formats/parts.h"
#include "quant/scaled/microscaled.h"

static inline bool type_is_scaled_e2m1(const Type *type)
{
    return type == type_get(TYPE_SCALED_MXFP4) || type == type_get(TYPE_SCALED_NVFP4);
}

/* For one of those two types. It fits rows that are whole groups. */
QuantScheme e2m1_scheme(const Type *type, RangeMethod range);

/* U8 [outputs, inputs / 2] */
Part e2m1_codes_part(const char *tail, const Shape *shape);
bool e2m1_write_codes(const PartWriter *writer, size_t part, NibbleOrder order,
                      const QuantizedSpan *span, GError **error);
bool e2m1_read_codes(const StoredPart *part, NibbleOrder order, QuantizedSpan *span,
                     GError **error);
