#include "formats/own_layout_marker.h"

#include "base/json_scan.h"
#include "container/header.h"
#include "formats/format.h"

#include <inttypes.h>
#include <string.h>

enum { LAYOUT_VERSION = 1 };

static const char *const levels_words[] = {[LEVELS_SYMMETRIC] = "symmetric",
                                           [LEVELS_ZERO_POINT] = "zero_point",
                                           [LEVELS_AFFINE] = "affine",
                                           [LEVELS_NF4] = "nf4",
                                           [LEVELS_FP4] = "fp4",
                                           [LEVELS_FP8] = "e4m3"};
static const char *const granularity_words[] = {
    [PER_TENSOR] = "tensor", [PER_CHANNEL] = "row", [PER_GROUP] = "group", [PER_TILE] = "tile"};

void safetensors_marker_write(const QuantScheme *scheme, const Shape *shape,
                              char text[SAFETENSORS_MARKER_BYTES])
{
    int length = g_snprintf(text, SAFETENSORS_MARKER_BYTES,
                            "{\"version\":%d,\"type\":\"%s\",\"shape\":[%" PRIu64 ",%" PRIu64
                            "],\"levels\":\"%s\",\"bits\":%u,\"grain\":\"%s\",\"group\":%" PRIu32
                            ",\"double_quant\":%s%s}",
                            LAYOUT_VERSION, scheme->type->name, shape->dims[0], shape->dims[1],
                            levels_words[scheme->levels], scheme->bits,
                            granularity_words[scheme->granularity], scheme->group,
                            scheme->double_quant ? "true" : "false",
                            scheme->dynamic_activations ? ",\"dynamic_activations\":true" : "");
    g_assert(length < SAFETENSORS_MARKER_BYTES);
    memset(text + length, ' ', (size_t)(SAFETENSORS_MARKER_BYTES - length));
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

bool safetensors_marker_read(const StoredPart *marker, QuantScheme *scheme, Shape *shape,
                             GError **error)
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
