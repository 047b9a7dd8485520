#include "formats/storage.h"

bool storage_can_copy(const Format *format, const StoredLayer *layer)
{
    return layer && layer->format == format && !format->needs_config && !layer->unmarked &&
           format_holds(format, layer->scheme.type);
}

/* Whether the plan asks nothing that the layer's scheme lacks. */
static bool satisfies(const QuantScheme *scheme, const SchemeRequest *request)
{
    bool has_zero_point = scheme->levels == LEVELS_ZERO_POINT;
    return (request->scheme == SCHEME_UNSTATED ||
            (request->scheme == SCHEME_ASYMMETRIC) == has_zero_point) &&
           (!request->granularity_stated || request->granularity == scheme->granularity) &&
           (!request->group || request->group == scheme->group) &&
           (!request->double_quant_stated || request->double_quant == scheme->double_quant);
}

static Parts parts_of_layer(const StoredLayer *layer)
{
    Parts parts = {.count = 0};
    for (size_t i = 0; i < MAX_PARTS; i++)
        if (layer->parts[i].input)
            parts_add(&parts, layer->descriptions[i]);
    return parts;
}

static bool is_narrow_integer(const Type *type)
{
    TypeId id = type_index(type);
    return id == TYPE_INT2 || id == TYPE_INT3 || id == TYPE_INT4 || id == TYPE_INT6;
}

static SourceGrid source_grid_of(const GPtrArray *layers)
{
    SourceGrid grid = {0};
    for (guint i = 0; i < layers->len; i++) {
        const QuantScheme *scheme = &((const StoredLayer *)layers->pdata[i])->scheme;
        grid.has_fp8_tiles |= scheme->type == type_get(TYPE_FP8) && scheme->granularity == PER_TILE;
        if (scheme->type == type_get(TYPE_INT8) && scheme->granularity == PER_GROUP &&
            scheme->levels != LEVELS_ZERO_POINT)
            grid.int8_group = grid.int8_group ? MIN(grid.int8_group, scheme->group) : scheme->group;
        if (!is_narrow_integer(scheme->type) || scheme->granularity != PER_GROUP)
            continue;
        grid.bits = MAX(grid.bits, scheme->bits);
        grid.group = grid.group ? MIN(grid.group, scheme->group) : scheme->group;
        grid.has_zero_points |= scheme->levels == LEVELS_ZERO_POINT;
    }
    return grid;
}

/* Where the plan leaves them open, a type that is wide enough for the source's grid takes the
 * shorter groups and the zero points that hold it. Engines have kernels for groups of 32 and 64,
 * and for zero points at 4 bits outside experts. */
static SchemeRequest request_for_grid(const FormatTarget *target, const Type *type)
{
    SchemeRequest request = target->request;
    const SourceGrid *source = &target->source;
    bool is_open = !request.group && !request.granularity_stated;
    bool is_compressed = target->format == &format_compressed_tensors;
    if (is_open && is_compressed && type == type_get(TYPE_FP8) && source->has_fp8_tiles) {
        request.granularity = PER_TILE;
        request.granularity_stated = true;
    }
    uint32_t group = source->int8_group;
    if (is_open && (is_compressed || target->format == &format_mlx) &&
        type == type_get(TYPE_INT8) && (group == 32 || group == 64 || group == 128))
        request.group = group;

    bool holds = type_bits(type) >= source->bits || request.one_group;
    if (!target->format->needs_config || !is_narrow_integer(type) || !holds)
        return request;
    if (is_open && (source->group == 32 || source->group == 64))
        request.group = source->group;
    if (request.scheme == SCHEME_UNSTATED && source->has_zero_points && source->bits == 4 &&
        type == type_get(TYPE_INT4) && !request.one_group)
        request.scheme = SCHEME_ASYMMETRIC;
    return request;
}

TensorStorage storage_of(const FormatTarget *target, const Type *type, const Shape *shape,
                         const StoredLayer *layer)
{
    const Format *format = target->format;
    TensorStorage storage = {.type = type};
    SchemeRequest request = request_for_grid(target, type);
    if (type->kind != TYPE_KIND_SCALED) {
        storage.fits = type_fits(type, shape_columns(shape));
        parts_add(&storage.parts, (Part){"", PART_APPENDS, type, *shape});
    } else if (storage_can_copy(format, layer) && layer->scheme.type == type &&
               satisfies(&layer->scheme, &target->request)) {
        storage =
            (TensorStorage){type, true, 0, layer->scheme, parts_of_layer(layer), layer, false};
    } else if (format_holds(format, type) &&
               format->choose_scheme(type, &request, shape, &storage.scheme)) {
        storage.fits = true;
        storage.parts = format->parts(&storage.scheme, shape);
    }
    for (size_t i = 0; i < storage.parts.count; i++)
        storage.bytes += part_bytes(&storage.parts.parts[i]);
    return storage;
}

FormatTarget format_target_of(const Format *format, SchemeRequest request, const GPtrArray *layers)
{
    return (FormatTarget){.format = format, .request = request, .source = source_grid_of(layers)};
}
