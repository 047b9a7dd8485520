#include "formats/storage.h"

bool storage_can_copy(const Format *format, const StoredLayer *layer)
{
    return layer && layer->format == format && !format->needs_config && !layer->unmarked &&
           format_holds(format, layer->coding.type);
}

/* Whether the plan asks nothing that the layer's coding lacks. */
static bool satisfies(const Coding *coding, const Request *request)
{
    bool has_zero_point = coding->levels == LEVELS_ZERO_POINT;
    return (request->scheme == SCHEME_UNSTATED ||
            (request->scheme == SCHEME_ASYMMETRIC) == has_zero_point) &&
           (!request->grain_stated || request->grain == coding->grain) &&
           (!request->group || request->group == coding->group) &&
           (!request->double_quant_stated || request->double_quant == coding->double_quant);
}

static Parts parts_of_layer(const StoredLayer *layer)
{
    Parts parts = {.count = 0};
    for (size_t i = 0; i < MOST_PARTS; i++)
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
        const Coding *coding = &((const StoredLayer *)layers->pdata[i])->coding;
        grid.has_fp8_tiles |= coding->type == type_get(TYPE_FP8) && coding->grain == GRAIN_TILE;
        if (coding->type == type_get(TYPE_INT8) && coding->grain == GRAIN_GROUP &&
            coding->levels != LEVELS_ZERO_POINT)
            grid.int8_group = grid.int8_group ? MIN(grid.int8_group, coding->group) : coding->group;
        if (!is_narrow_integer(coding->type) || coding->grain != GRAIN_GROUP)
            continue;
        grid.bits = MAX(grid.bits, coding->bits);
        grid.group = grid.group ? MIN(grid.group, coding->group) : coding->group;
        grid.has_zero_points |= coding->levels == LEVELS_ZERO_POINT;
    }
    return grid;
}

/* Where the plan leaves them open, a type that is wide enough for the source's grid takes the
 * shorter groups and the zero points that hold it. Readers have kernels for groups of 32 and 64,
 * and for zero points at 4 bits outside experts. */
static Request request_for_grid(const Target *target, const Type *type)
{
    Request request = target->request;
    const SourceGrid *source = &target->source;
    bool is_open = !request.group && !request.grain_stated;
    bool is_compressed = format_is(target->format, FORMAT_COMPRESSED_TENSORS);
    if (is_open && is_compressed && type == type_get(TYPE_FP8) && source->has_fp8_tiles) {
        request.grain = GRAIN_TILE;
        request.grain_stated = true;
    }
    uint32_t group = source->int8_group;
    if (is_open && (is_compressed || format_is(target->format, FORMAT_MLX)) &&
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

Storage storage_of(const Target *target, const Type *type, const Shape *shape,
                   const StoredLayer *layer)
{
    const Format *format = target->format;
    Storage storage = {.type = type};
    Request request = request_for_grid(target, type);
    if (type->kind != TYPE_KIND_SCALED) {
        storage.fits = type_fits(type, shape_columns(shape));
        parts_add(&storage.parts, (Part){"", PART_APPENDS, type, *shape});
    } else if (storage_can_copy(format, layer) && layer->coding.type == type &&
               satisfies(&layer->coding, &target->request)) {
        storage = (Storage){type, true, 0, layer->coding, parts_of_layer(layer), layer, false};
    } else if (format_holds(format, type) && format->code(type, &request, shape, &storage.coding)) {
        storage.fits = true;
        storage.parts = format->parts(&storage.coding, shape);
    }
    for (size_t i = 0; i < storage.parts.count; i++)
        storage.bytes += part_bytes(&storage.parts.parts[i]);
    return storage;
}

Target target_of(const Format *format, Request request, const GPtrArray *layers)
{
    return (Target){.format = format, .request = request, .source = source_grid_of(layers)};
}
