/* Quantplan's own layout, which holds any scheme that is not rotated. Each part is one flat array
 * of a QuantizedSpan. See docs/reference/safetensors-layout.md. */
#include "base/json_scan.h"
#include "container/header.h"
#include "formats/format.h"
#include "quant/scaled/bit_stream.h"

#include <inttypes.h>
#include <string.h>

#define MARKER ".quantplan"

enum { LAYOUT_VERSION = 1, MARKER_BYTES = 192, FLOAT_BITS = 32 };

static const char *const levels_words[] = {[LEVELS_SYMMETRIC] = "symmetric",
                                           [LEVELS_ZERO_POINT] = "zero_point",
                                           [LEVELS_AFFINE] = "affine",
                                           [LEVELS_NF4] = "nf4",
                                           [LEVELS_FP4] = "fp4",
                                           [LEVELS_FP8] = "e4m3"};
static const char *const granularity_words[] = {
    [PER_TENSOR] = "tensor", [PER_CHANNEL] = "row", [PER_GROUP] = "group", [PER_TILE] = "tile"};

/* A layer's marker is the JSON text by which it describes itself, padded with spaces. */
static void write_marker(const QuantScheme *scheme, const Shape *shape, char text[MARKER_BYTES])
{
    int length = g_snprintf(text, MARKER_BYTES,
                            "{\"version\":%d,\"type\":\"%s\",\"shape\":[%" PRIu64 ",%" PRIu64
                            "],\"levels\":\"%s\",\"bits\":%u,\"grain\":\"%s\",\"group\":%" PRIu32
                            ",\"double_quant\":%s%s}",
                            LAYOUT_VERSION, scheme->type->name, shape->dims[0], shape->dims[1],
                            levels_words[scheme->levels], scheme->bits,
                            granularity_words[scheme->granularity], scheme->group,
                            scheme->double_quant ? "true" : "false",
                            scheme->dynamic_activations ? ",\"dynamic_activations\":true" : "");
    g_assert(length < MARKER_BYTES);
    memset(text + length, ' ', (size_t)(MARKER_BYTES - length));
}

/* A marker's values, before they are checked. */
typedef struct {
    const char *type, *levels, *granularity;
    json_int_t rows, columns, bits, group;
    int double_quant, dynamic_activations;
} MarkerFields;

/* The key whose value cannot be, or NULL. */
static const char *take_levels(const MarkerFields *fields, QuantScheme *scheme)
{
    const Type *type = type_named(fields->type);
    if (!type || type->kind != TYPE_KIND_SCALED || !format_holds(&format_own_layout, type))
        return "type";
    bool zero_point = strcmp(fields->levels, levels_words[LEVELS_ZERO_POINT]) == 0;
    SchemeRequest request = {.scheme = zero_point ? SCHEME_ASYMMETRIC : SCHEME_SYMMETRIC};
    *scheme = format_default_scheme(type, &request, &(Shape){0});
    scheme->dynamic_activations = fields->dynamic_activations;
    if (strcmp(fields->levels, levels_words[scheme->levels]) != 0)
        return "levels";
    return fields->bits == scheme->bits ? NULL : "bits";
}

static const char *take_granularity(const MarkerFields *fields, QuantScheme *scheme)
{
    Granularity granularity = PER_TENSOR;
    while (granularity < PER_TILE &&
           strcmp(fields->granularity, granularity_words[granularity]) != 0)
        granularity++;
    if (strcmp(fields->granularity, granularity_words[granularity]) != 0 ||
        (granularity == PER_TILE && scheme->levels != LEVELS_FP8))
        return "grain";
    bool has_length = granularity == PER_GROUP || granularity == PER_TILE;
    if (has_length ? fields->group < 1 || fields->group > MAX_GROUP_SIZE : fields->group != 0)
        return "group";
    scheme->granularity = granularity;
    scheme->group = (uint32_t)fields->group;
    scheme->double_quant = fields->double_quant;
    return scheme->double_quant && granularity != PER_GROUP ? "double_quant" : NULL;
}

static const char *take_fields(const MarkerFields *fields, QuantScheme *scheme, Shape *shape)
{
    *shape = (Shape){2, {(uint64_t)fields->rows, (uint64_t)fields->columns}};
    if (fields->rows < 1 || fields->columns < 1 || !shape_is_sane(shape))
        return "shape";
    const char *key = take_levels(fields, scheme);
    return key ? key : take_granularity(fields, scheme);
}

/* Refuses a marker of another version, or one that describes no possible layer. */
static bool read_marker(const StoredPart *marker, QuantScheme *scheme, Shape *shape, GError **error)
{
    const char *name = marker->tensor.name;
    g_autoptr(GBytes) text = part_read_text(marker, error);
    if (!text)
        return false;
    json_error_t problem;
    g_autoptr(json_t) document = json_loadb(g_bytes_get_data(text, NULL), g_bytes_get_size(text),
                                            JSON_REJECT_DUPLICATES, &problem);
    json_int_t version = json_integer_value(json_object_get(document, "version"));
    if (version > LAYOUT_VERSION)
        return status_fail(error,
                           "%s: the marker %s is of version %" JSON_INTEGER_FORMAT
                           ", and this quantplan reads version %d; use a newer one",
                           marker->input->path, name, version, LAYOUT_VERSION);
    MarkerFields fields = {0};
    if (!document ||
        json_unpack_ex(document, &problem, 0, "{sI ss s[II!] ss sI ss sI sb s?b}", "version",
                       &version, "type", &fields.type, "shape", &fields.rows, &fields.columns,
                       "levels", &fields.levels, "bits", &fields.bits, "grain", &fields.granularity,
                       "group", &fields.group, "double_quant", &fields.double_quant,
                       "dynamic_activations", &fields.dynamic_activations) != 0)
        return header_corrupt(marker->input, error, "the marker %s cannot be read (%s)", name,
                              problem.text);
    const char *key = version == LAYOUT_VERSION ? take_fields(&fields, scheme, shape) : "version";
    return !key ||
           header_corrupt(marker->input, error, "the marker %s has an impossible %s", name, key);
}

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

static void add_nested(LayoutArrays *all, const QuantScheme *scheme, QuantizedSpan *span)
{
    LayoutArray runs = {.first = scheme_nested_count(scheme, span->columns, span->first),
                        .count = scheme_nested_count(scheme, span->columns, span->count)};
    add(all, runs, MARKER ".run_scales", FLOAT_BITS, span->nested_scales, NULL);
    if (levels_are_table(scheme->levels))
        add(all, (LayoutArray){.count = 1, .shared = true}, MARKER ".scale_mean", FLOAT_BITS,
            &span->shared.scale_mean, NULL);
    if (scheme->levels != LEVELS_AFFINE)
        return;
    add(all, runs, MARKER ".run_steps", FLOAT_BITS, span->nested_min_scales, NULL);
    add(all, runs, MARKER ".run_offsets", FLOAT_BITS, span->nested_mins, NULL);
}

static LayoutArrays arrays_of(const QuantScheme *scheme, QuantizedSpan *span)
{
    LayoutArrays all = {0};
    bool whole = scheme->granularity == PER_TENSOR, nested = scheme->double_quant;
    LayoutArray groups = {.first = scheme_scale_count(scheme, span->columns, span->first),
                          .count =
                              whole ? 1 : scheme_scale_count(scheme, span->columns, span->count),
                          .shared = whole};
    float *scales = whole ? &span->shared.scale : span->scales;
    float *offsets = whole ? &span->shared.offset : span->offsets;
    unsigned width = nested ? 8 : FLOAT_BITS;

    add(&all, (LayoutArray){.first = span->first, .count = span->count}, MARKER ".codes",
        scheme->bits, NULL, span->codes);
    add(&all, groups, MARKER ".scales", width, nested ? NULL : scales, span->scale_codes);
    if (scheme->levels == LEVELS_AFFINE)
        add(&all, groups, MARKER ".offsets", width, nested ? NULL : offsets, span->offset_codes);
    if (scheme->levels == LEVELS_ZERO_POINT)
        add(&all, groups, MARKER ".zero_points", scheme->bits, offsets, NULL);
    if (nested)
        add_nested(&all, scheme, span);
    return all;
}

static bool choose_scheme(const Type *type, const SchemeRequest *request, const Shape *shape,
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
    parts_add(&parts, (Part){MARKER, PART_APPENDS, byte, {1, {MARKER_BYTES}}});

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
    char marker[MARKER_BYTES];
    write_marker(scheme, shape, marker);
    return part_write(writer, 0, 0, marker, sizeof marker, error);
}

static bool take_layer(PartTable *table, const StoredPart *marker, GPtrArray *layers,
                       GError **error)
{
    QuantScheme scheme;
    Shape shape;
    if (!read_marker(marker, &scheme, &shape, error))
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

static void expand_nested(const QuantScheme *scheme, QuantizedSpan *span)
{
    const float *levels = bnb_nested_levels();
    size_t count = scheme_scale_count(scheme, span->columns, span->count);
    for (size_t i = 0; i < count; i++) {
        size_t run = i / NESTED_BLOCK;
        uint8_t scale = span->scale_codes[i];
        span->scales[i] = levels_are_table(scheme->levels)
                              ? levels[scale] * span->nested_scales[run] + span->shared.scale_mean
                              : (float)scale * span->nested_scales[run] / 255;
        if (scheme->levels == LEVELS_AFFINE)
            span->offsets[i] = (float)span->offset_codes[i] * span->nested_min_scales[run] +
                               span->nested_mins[run];
    }
}

static bool unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    LayoutArrays all = arrays_of(&layer->scheme, span);
    for (size_t i = 0; i < all.count; i++)
        if (!read_array(&all.arrays[i], &layer->parts[i + 1], error))
            return false;
    if (layer->scheme.double_quant)
        expand_nested(&layer->scheme, span);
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
    .choose_scheme = choose_scheme,
    .engines = engines,
    .parts = parts_of,
    .pack = pack,
    .find_layers = find_layers,
    .unpack = unpack,
};
