/* MXFP4 and NVFP4 in compressed-tensors.
 *
 *   weight_packed        U8 [N, K / 2]   the even column's code in the low half
 *   weight_scale         U8 or F8 [N, groups]
 *   weight_global_scale  F32 [1]         NVFP4's, which divides the others
 *   input_global_scale   F32 [1]         likewise, for the scales that readers give its inputs */
#include "formats/compressed_tensors.h"
#include "formats/e2m1_parts.h"

enum { GLOBAL_SCALE = COMPRESSED_SCALES + 1, INPUT_SCALE };

/* NVFP4's inputs need a calibrated scale above those of their groups, and MXFP4's have none. */
bool compressed_tensors_code_e2m1(const Type *type, const SchemeRequest *request,
                                  const Shape *shape, QuantScheme *scheme)
{
    *scheme = e2m1_scheme(type, request->range);
    scheme->percentile = request->percentile;
    bool rounded =
        request->activations != ACTIVATIONS_UNSTATED || request->scheme == SCHEME_DYNAMIC;
    if (scheme_is_nvfp4(scheme))
        scheme->static_activations = request->activations == ACTIVATIONS_STATIC;
    else
        scheme->dynamic_activations = rounded;
    return shape_columns(shape) % scheme->group == 0;
}

Parts compressed_tensors_e2m1_parts(const QuantScheme *scheme, const Shape *shape)
{
    const Type *f32 = type_get(TYPE_F32);
    bool two = scheme_is_nvfp4(scheme);
    Parts parts = {.row_multiple = 1};
    parts_add(&parts, e2m1_codes_part("_packed", shape));
    parts_add(&parts,
              (Part){"_scale", PART_APPENDS, two ? scheme->scale_type : type_from_safetensors("U8"),
                     compressed_tensors_scales_shape(scheme, shape)});
    if (two)
        parts_add(&parts, (Part){"_global_scale", PART_APPENDS, f32, {1, {1}}});
    if (scheme->static_activations)
        parts_add(&parts, (Part){"input_global_scale", PART_REPLACES_WEIGHT, f32, {1, {1}}});
    return parts;
}

/* Calibration finds the inputs' scale as for E4M3 alone, and E2M1 reaches 6 times as far. */
static bool write_global_scales(const QuantScheme *scheme, const SharedScales *shared,
                                const PartWriter *writer, GError **error)
{
    const Type *f32 = type_get(TYPE_F32);
    return part_write_floats(writer, GLOBAL_SCALE, f32, 0, &(float){1 / shared->scale}, 1, error) &&
           (!scheme->static_activations ||
            part_write_floats(writer, INPUT_SCALE, f32, 0, &(float){6 / shared->input_scale}, 1,
                              error));
}

bool compressed_tensors_pack_e2m1(const QuantScheme *scheme, const QuantizedSpan *span,
                                  const PartWriter *writer, GError **error)
{
    size_t groups = span->count / scheme->group;
    g_autofree uint8_t *scales = g_malloc(groups);
    microscaled_kernels()->pack_scales(scheme, span, scales);
    return e2m1_write_codes(writer, COMPRESSED_CODES, LOW_NIBBLE_FIRST, span, error) &&
           part_write(writer, COMPRESSED_SCALES, span->first / scheme->group, scales, groups,
                      error) &&
           (span->first > 0 || !scheme_is_nvfp4(scheme) ||
            write_global_scales(scheme, &span->shared, writer, error));
}

bool compressed_tensors_take_e2m1(StoredLayer *layer, PartTable *table, GError **error)
{
    Parts parts = compressed_tensors_e2m1_parts(&layer->scheme, &layer->shape);
    float global_scale = 1;
    if (!stored_layer_take_all(layer, table, &parts, error) ||
        (scheme_is_nvfp4(&layer->scheme) &&
         !part_read_floats(&layer->parts[GLOBAL_SCALE], 0, 1, &global_scale, error)))
        return false;
    layer->shared.scale = 1 / global_scale;
    return true;
}

bool compressed_tensors_unpack_e2m1(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const QuantScheme *scheme = &layer->scheme;
    size_t groups = span->count / scheme->group;
    g_autofree uint8_t *scales = g_malloc(groups);
    if (!part_read(&layer->parts[COMPRESSED_SCALES], span->first / scheme->group, scales, groups,
                   error))
        return false;
    microscaled_kernels()->unpack_scales(scheme, scales, span);
    return e2m1_read_codes(&layer->parts[COMPRESSED_CODES], LOW_NIBBLE_FIRST, span, error);
}
