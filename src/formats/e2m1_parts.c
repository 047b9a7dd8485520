#include "formats/e2m1_parts.h"

QuantScheme e2m1_scheme(const Type *type, RangeMethod range)
{
    bool is_mx = type == type_get(TYPE_SCALED_MXFP4);
    return (QuantScheme){.type = type,
                         .levels = LEVELS_E2M1,
                         .bits = 4,
                         .granularity = PER_GROUP,
                         .group = is_mx ? MXFP4_GROUP : NVFP4_GROUP,
                         .scale_type = type_from_safetensors(is_mx ? "F8_E8M0" : "F8_E4M3"),
                         .range = range};
}

Part e2m1_codes_part(const char *tail, const Shape *shape)
{
    return (Part){
        tail, PART_APPENDS, type_from_safetensors("U8"), {2, {shape->dims[0], shape->dims[1] / 2}}};
}

bool e2m1_write_codes(const PartWriter *writer, size_t part, NibbleOrder order,
                      const QuantizedSpan *span, GError **error)
{
    g_autofree uint8_t *bytes = g_malloc(span->count / 2);
    microscaled_kernels()->pack_codes(span, order, bytes);
    return part_write(writer, part, span->first / 2, bytes, span->count / 2, error);
}

bool e2m1_read_codes(const StoredPart *part, NibbleOrder order, QuantizedSpan *span, GError **error)
{
    g_autofree uint8_t *bytes = g_malloc(span->count / 2);
    if (!part_read(part, span->first / 2, bytes, span->count / 2, error))
        return false;
    microscaled_kernels()->unpack_codes(bytes, order, span);
    return true;
}
