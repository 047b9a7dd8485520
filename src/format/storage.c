#include "format/storage.h"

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

Storage storage_of(const Target *target, const Type *type, const Shape *shape,
                   const StoredLayer *layer)
{
    const Format *format = target->format;
    Storage storage = {.type = type};
    if (type->kind != TYPE_KIND_SCALED) {
        storage.fits = type_fits(type, shape_columns(shape));
        parts_add(&storage.parts, (Part){"", PART_APPENDS, type, *shape});
    } else if (storage_can_copy(format, layer) && layer->coding.type == type &&
               satisfies(&layer->coding, &target->request)) {
        storage = (Storage){type, true, 0, layer->coding, parts_of_layer(layer), layer, false};
    } else if (format_holds(format, type) &&
               format->code(type, &target->request, shape, &storage.coding)) {
        storage.fits = true;
        storage.parts = format->parts(&storage.coding, shape);
    }
    for (size_t i = 0; i < storage.parts.count; i++)
        storage.bytes += part_bytes(&storage.parts.parts[i]);
    return storage;
}

Target target_of(const Format *format, Request request, G_GNUC_UNUSED const GPtrArray *layers)
{
    return (Target){.format = format, .request = request};
}
