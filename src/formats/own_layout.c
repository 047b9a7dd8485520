/* Quantplan's own layout, which holds any coding that is not rotated. Each part is one flat array
 * of a QuantizedSpan. See docs/reference/safetensors-layout.md. */
#include "formats/format.h"
#include "formats/own_layout_marker.h"
#include "quant/scaled/bit_stream.h"

#include <string.h>

#define MARKER ".quantplan"

enum { FLOAT_BITS = 32 };

/* A part, and a span's share of it. Part 0 is the marker, so an array's part is its index + 1. */
typedef struct {
    const char *tail;
    unsigned bits; /* of an element */
    uint64_t first, count;
    /* One of these is set, unless only the sizes were asked for. */
    float *floats;
    uint8_t *codes;
    bool shared; /* every span has the same values */
} LayoutArray;

typedef struct {
    LayoutArray arrays[MAX_PARTS - 1];
    size_t count;
} LayoutArrays;

static void add(LayoutArrays *all, LayoutArray range, const char *tail, unsigned bits,
                float *floats, uint8_t *codes)
{
    all->arrays[all->count++] =
        (LayoutArray){tail, bits, range.first, range.count, floats, codes, range.shared};
}

static bool has_table(const QuantScheme *scheme)
{
    return scheme->levels == LEVELS_NF4 || scheme->levels == LEVELS_FP4;
}

static void add_runs(LayoutArrays *all, const QuantScheme *scheme, QuantizedSpan *copy)
{
    LayoutArray runs = {.first = scheme_nested_count(scheme, copy->columns, copy->first),
                        .count = scheme_nested_count(scheme, copy->columns, copy->count)};
    add(all, runs, MARKER ".run_scales", FLOAT_BITS, copy->nested_scales, NULL);
    if (has_table(scheme))
        add(all, (LayoutArray){.count = 1, .shared = true}, MARKER ".scale_mean", FLOAT_BITS,
            &copy->shared.scale_mean, NULL);
    if (scheme->levels != LEVELS_AFFINE)
        return;
    add(all, runs, MARKER ".run_steps", FLOAT_BITS, copy->nested_min_scales, NULL);
    add(all, runs, MARKER ".run_offsets", FLOAT_BITS, copy->nested_mins, NULL);
}

static LayoutArrays arrays_of(const QuantScheme *scheme, QuantizedSpan *copy)
{
    LayoutArrays all = {0};
    bool whole = scheme->granularity == PER_TENSOR, twice = scheme->double_quant;
    LayoutArray groups = {.first = scheme_scale_count(scheme, copy->columns, copy->first),
                          .count =
                              whole ? 1 : scheme_scale_count(scheme, copy->columns, copy->count),
                          .shared = whole};
    float *scales = whole ? &copy->shared.scale : copy->scales;
    float *offsets = whole ? &copy->shared.offset : copy->offsets;
    unsigned width = twice ? 8 : FLOAT_BITS;

    add(&all, (LayoutArray){.first = copy->first, .count = copy->count}, MARKER ".codes",
        scheme->bits, NULL, copy->codes);
    add(&all, groups, MARKER ".scales", width, twice ? NULL : scales, copy->scale_codes);
    if (scheme->levels == LEVELS_AFFINE)
        add(&all, groups, MARKER ".offsets", width, twice ? NULL : offsets, copy->offset_codes);
    if (scheme->levels == LEVELS_ZERO_POINT)
        add(&all, groups, MARKER ".zero_points", scheme->bits, offsets, NULL);
    if (twice)
        add_runs(&all, scheme, copy);
    return all;
}

static bool code(const Type *type, const SchemeRequest *request, const Shape *shape,
                 QuantScheme *scheme)
{
    *scheme = format_default_scheme(type, request, shape);
    scheme->dynamic_activations = request->scheme == SCHEME_DYNAMIC;
    return true;
}

static unsigned engines(const QuantScheme *scheme G_GNUC_UNUSED, const Shape *shape G_GNUC_UNUSED)
{
    return ENGINE_QUANTPLAN;
}

static Parts parts_of(const QuantScheme *scheme, const Shape *shape)
{
    const Type *byte = type_from_safetensors("U8");
    /* Spans must start on a byte of each bit stream. */
    bool packed_zeros = scheme->levels == LEVELS_ZERO_POINT && scheme->bits < 8;
    bool ragged = shape_columns(shape) * scheme->bits % 8 != 0;
    Parts parts = {.row_multiple = packed_zeros || ragged ? 8 : 1,
                   .group_multiple = packed_zeros ? 8 : 1};
    parts_add(&parts, (Part){MARKER, PART_APPENDS, byte, {1, {SAFETENSORS_MARKER_BYTES}}});

    QuantizedSpan whole = {.count = shape_elements(shape), .columns = shape_columns(shape)};
    LayoutArrays all = arrays_of(scheme, &whole);
    for (const LayoutArray *array = all.arrays; array < all.arrays + all.count; array++) {
        bool floats = array->bits == FLOAT_BITS;
        uint64_t length = floats ? array->count : bit_stream_bytes(array->count, array->bits);
        parts_add(
            &parts,
            (Part){array->tail, PART_APPENDS, floats ? type_get(TYPE_F32) : byte, {1, {length}}});
    }
    return parts;
}

static bool write_array(const LayoutArray *array, size_t part, const PartWriter *writer,
                        GError **error)
{
    if (array->bits == FLOAT_BITS)
        return part_write_floats(writer, part, type_get(TYPE_F32), array->first, array->floats,
                                 array->count, error);
    g_autofree uint8_t *narrowed = array->floats ? g_malloc(array->count) : NULL;
    for (size_t i = 0; narrowed && i < array->count; i++)
        narrowed[i] = (uint8_t)array->floats[i];
    return part_write_codes(writer, part, array->bits, array->first,
                            narrowed ? narrowed : array->codes, array->count, error);
}

static bool pack(const QuantScheme *scheme, const Shape *shape, const QuantizedSpan *span,
                 const PartWriter *writer, GError **error)
{
    QuantizedSpan copy = *span;
    LayoutArrays all = arrays_of(scheme, &copy);
    for (size_t i = 0; i < all.count; i++)
        if ((copy.first == 0 || !all.arrays[i].shared) &&
            !write_array(&all.arrays[i], i + 1, writer, error))
            return false;
    if (copy.first > 0)
        return true;
    char marker[SAFETENSORS_MARKER_BYTES];
    safetensors_marker_write(scheme, shape, marker);
    return part_write(writer, 0, 0, marker, sizeof marker, error);
}

static bool take_layer(PartTable *table, const StoredPart *marker, GPtrArray *layers,
                       GError **error)
{
    QuantScheme scheme;
    Shape shape;
    if (!safetensors_marker_read(marker, &scheme, &shape, error))
        return false;
    const char *marker_name = marker->tensor.name;
    g_autofree char *name = g_strndup(marker_name, strlen(marker_name) - strlen(MARKER));
    StoredLayer *layer = stored_layer_add(layers, &format_own_layout, name, &shape, &scheme);
    Parts parts = parts_of(&scheme, &shape);
    return stored_layer_take_all(layer, table, &parts, error);
}

static bool find_layers(PartTable *table, const json_t *config G_GNUC_UNUSED, GPtrArray *layers,
                        GError **error)
{
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        if (part->tensor.type->kind == TYPE_KIND_OTHER &&
            g_str_has_suffix(part->tensor.name, MARKER) && !take_layer(table, part, layers, error))
            return false;
    }
    return true;
}

static bool read_array(const LayoutArray *array, const StoredPart *part, GError **error)
{
    if (array->bits == FLOAT_BITS)
        return part_read_floats(part, array->first, array->count, array->floats, error);
    g_autofree uint8_t *narrow = array->floats ? g_malloc(array->count) : NULL;
    if (!part_read_codes(part, array->bits, array->first, array->count,
                         narrow ? narrow : array->codes, error))
        return false;
    for (size_t i = 0; narrow && i < array->count; i++)
        array->floats[i] = narrow[i];
    return true;
}

static void expand_runs(const QuantScheme *scheme, QuantizedSpan *copy)
{
    const float *levels = bnb_nested_levels();
    size_t count = scheme_scale_count(scheme, copy->columns, copy->count);
    for (size_t i = 0; i < count; i++) {
        size_t run = i / NESTED_BLOCK;
        uint8_t scale = copy->scale_codes[i];
        copy->scales[i] = has_table(scheme)
                              ? levels[scale] * copy->nested_scales[run] + copy->shared.scale_mean
                              : (float)scale * copy->nested_scales[run] / 255;
        if (scheme->levels == LEVELS_AFFINE)
            copy->offsets[i] = (float)copy->offset_codes[i] * copy->nested_min_scales[run] +
                               copy->nested_mins[run];
    }
}

static bool unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    LayoutArrays all = arrays_of(&layer->scheme, span);
    for (size_t i = 0; i < all.count; i++)
        if (!read_array(&all.arrays[i], &layer->parts[i + 1], error))
            return false;
    if (layer->scheme.double_quant)
        expand_runs(&layer->scheme, span);
    return true;
}

const Format format_own_layout = {
    .name = "safetensors",
    .container = &container_safetensors,
    .types = TYPE_BIT(TYPE_INT2) | TYPE_BIT(TYPE_INT3) | TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT6) |
             TYPE_BIT(TYPE_INT8) | TYPE_BIT(TYPE_FP8) | TYPE_BIT(TYPE_NF4) | TYPE_BIT(TYPE_FP4) |
             TYPE_BIT(TYPE_AFFINE4) | TYPE_BIT(TYPE_AFFINE8),
    .default_type = TYPE_AFFINE4,
    .any_matrix = true,
    .loaded_by = ENGINE_TRANSFORMERS /* while nothing is quantized */,
    .own_layout = true,
    .code = code,
    .engines = engines,
    .parts = parts_of,
    .pack = pack,
    .find_layers = find_layers,
    .unpack = unpack,
};
