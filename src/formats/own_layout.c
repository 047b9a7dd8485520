/* Quantplan's own layout, which holds any coding that is not rotated. Each part is one flat array
 * of a Coded. See docs/safetensors-layout.md. */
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
} Array;

typedef struct {
    Array arrays[MOST_PARTS - 1];
    size_t count;
} Arrays;

static void add(Arrays *all, Array range, const char *tail, unsigned bits, float *floats,
                uint8_t *codes)
{
    all->arrays[all->count++] =
        (Array){tail, bits, range.first, range.count, floats, codes, range.shared};
}

static bool has_table(const Coding *coding)
{
    return coding->levels == LEVELS_NF4 || coding->levels == LEVELS_FP4;
}

static void add_runs(Arrays *all, const Coding *coding, Coded *span)
{
    Array runs = {.first = coding_runs(coding, span->columns, span->first),
                  .count = coding_runs(coding, span->columns, span->count)};
    add(all, runs, MARKER ".run_scales", FLOAT_BITS, span->run_scales, NULL);
    if (has_table(coding))
        add(all, (Array){.count = 1, .shared = true}, MARKER ".scale_mean", FLOAT_BITS,
            &span->shared.scale_mean, NULL);
    if (coding->levels != LEVELS_AFFINE)
        return;
    add(all, runs, MARKER ".run_steps", FLOAT_BITS, span->run_offset_steps, NULL);
    add(all, runs, MARKER ".run_offsets", FLOAT_BITS, span->run_offset_leasts, NULL);
}

static Arrays arrays_of(const Coding *coding, Coded *span)
{
    Arrays all = {0};
    bool whole = coding->grain == GRAIN_TENSOR, twice = coding->double_quant;
    Array groups = {.first = coding_scales(coding, span->columns, span->first),
                    .count = whole ? 1 : coding_scales(coding, span->columns, span->count),
                    .shared = whole};
    float *scales = whole ? &span->shared.scale : span->scales;
    float *offsets = whole ? &span->shared.offset : span->offsets;
    unsigned width = twice ? 8 : FLOAT_BITS;

    add(&all, (Array){.first = span->first, .count = span->count}, MARKER ".codes", coding->bits,
        NULL, span->codes);
    add(&all, groups, MARKER ".scales", width, twice ? NULL : scales, span->scale_codes);
    if (coding->levels == LEVELS_AFFINE)
        add(&all, groups, MARKER ".offsets", width, twice ? NULL : offsets, span->offset_codes);
    if (coding->levels == LEVELS_ZERO_POINT)
        add(&all, groups, MARKER ".zero_points", coding->bits, offsets, NULL);
    if (twice)
        add_runs(&all, coding, span);
    return all;
}

static bool code(const Type *type, const Request *request, const Shape *shape, Coding *coding)
{
    *coding = format_usual_coding(type, request, shape);
    coding->dynamic_activations = request->scheme == SCHEME_DYNAMIC;
    return true;
}

static unsigned readers(const Coding *coding G_GNUC_UNUSED, const Shape *shape G_GNUC_UNUSED)
{
    return READER_QUANTPLAN;
}

static Parts parts_of(const Coding *coding, const Shape *shape)
{
    const Type *byte = type_from_safetensors("U8");
    /* Spans must start on a byte of each bit stream. */
    bool packed_zeros = coding->levels == LEVELS_ZERO_POINT && coding->bits < 8;
    bool ragged = shape_columns(shape) * coding->bits % 8 != 0;
    Parts parts = {.row_multiple = packed_zeros || ragged ? 8 : 1,
                   .group_multiple = packed_zeros ? 8 : 1};
    parts_add(&parts, (Part){MARKER, PART_APPENDS, byte, {1, {SAFETENSORS_MARKER_BYTES}}});

    Coded whole = {.count = shape_elements(shape), .columns = shape_columns(shape)};
    Arrays all = arrays_of(coding, &whole);
    for (const Array *array = all.arrays; array < all.arrays + all.count; array++) {
        bool floats = array->bits == FLOAT_BITS;
        uint64_t length = floats ? array->count : bit_stream_bytes(array->count, array->bits);
        parts_add(
            &parts,
            (Part){array->tail, PART_APPENDS, floats ? type_get(TYPE_F32) : byte, {1, {length}}});
    }
    return parts;
}

static bool write_array(const Array *array, size_t part, const PartWriter *writer, GError **error)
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

static bool pack(const Coding *coding, const Shape *shape, const Coded *coded,
                 const PartWriter *writer, GError **error)
{
    Coded span = *coded;
    Arrays all = arrays_of(coding, &span);
    for (size_t i = 0; i < all.count; i++)
        if ((span.first == 0 || !all.arrays[i].shared) &&
            !write_array(&all.arrays[i], i + 1, writer, error))
            return false;
    if (span.first > 0)
        return true;
    char marker[SAFETENSORS_MARKER_BYTES];
    safetensors_marker_write(coding, shape, marker);
    return part_write(writer, 0, 0, marker, sizeof marker, error);
}

static bool recognise_layer(PartTable *table, const StoredPart *marker, GPtrArray *layers,
                            GError **error)
{
    Coding coding;
    Shape shape;
    if (!safetensors_marker_read(marker, &coding, &shape, error))
        return false;
    const char *marker_name = marker->tensor.name;
    g_autofree char *name = g_strndup(marker_name, strlen(marker_name) - strlen(MARKER));
    StoredLayer *layer = stored_layer_add(layers, &format_safetensors, name, &shape, &coding);
    Parts parts = parts_of(&coding, &shape);
    return stored_layer_take_all(layer, table, &parts, error);
}

static bool recognise(PartTable *table, const json_t *config G_GNUC_UNUSED, GPtrArray *layers,
                      GError **error)
{
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        if (part->tensor.type->kind == TYPE_KIND_OTHER &&
            g_str_has_suffix(part->tensor.name, MARKER) &&
            !recognise_layer(table, part, layers, error))
            return false;
    }
    return true;
}

static bool read_array(const Array *array, const StoredPart *part, GError **error)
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

static void expand_runs(const Coding *coding, Coded *span)
{
    const float *levels = coding_scale_levels();
    size_t count = coding_scales(coding, span->columns, span->count);
    for (size_t i = 0; i < count; i++) {
        size_t run = i / CODING_RUN;
        uint8_t scale = span->scale_codes[i];
        span->scales[i] = has_table(coding)
                              ? levels[scale] * span->run_scales[run] + span->shared.scale_mean
                              : (float)scale * span->run_scales[run] / 255;
        if (coding->levels == LEVELS_AFFINE)
            span->offsets[i] = (float)span->offset_codes[i] * span->run_offset_steps[run] +
                               span->run_offset_leasts[run];
    }
}

static bool unpack(const StoredLayer *layer, Coded *coded, GError **error)
{
    Arrays all = arrays_of(&layer->coding, coded);
    for (size_t i = 0; i < all.count; i++)
        if (!read_array(&all.arrays[i], &layer->parts[i + 1], error))
            return false;
    if (layer->coding.double_quant)
        expand_runs(&layer->coding, coded);
    return true;
}

const Format format_safetensors = {
    .name = "safetensors",
    .types = TYPE_BIT(TYPE_INT2) | TYPE_BIT(TYPE_INT3) | TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT6) |
             TYPE_BIT(TYPE_INT8) | TYPE_BIT(TYPE_FP8) | TYPE_BIT(TYPE_NF4) | TYPE_BIT(TYPE_FP4) |
             TYPE_BIT(TYPE_AFFINE4) | TYPE_BIT(TYPE_AFFINE8),
    .default_type = TYPE_AFFINE4,
    .code = code,
    .readers = readers,
    .parts = parts_of,
    .pack = pack,
    .recognise = recognise,
    .unpack = unpack,
};
