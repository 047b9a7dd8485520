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
static const char *const grain_words[] = {[GRAIN_TENSOR] = "tensor",
                                          [GRAIN_CHANNEL] = "row",
                                          [GRAIN_GROUP] = "group",
                                          [GRAIN_TILE] = "tile"};

void safetensors_marker_write(const Coding *coding, const Shape *shape,
                              char text[SAFETENSORS_MARKER_BYTES])
{
    int length = g_snprintf(text, SAFETENSORS_MARKER_BYTES,
                            "{\"version\":%d,\"type\":\"%s\",\"shape\":[%" PRIu64 ",%" PRIu64
                            "],\"levels\":\"%s\",\"bits\":%u,\"grain\":\"%s\",\"group\":%" PRIu32
                            ",\"double_quant\":%s%s}",
                            LAYOUT_VERSION, coding->type->name, shape->dims[0], shape->dims[1],
                            levels_words[coding->levels], coding->bits, grain_words[coding->grain],
                            coding->group, coding->double_quant ? "true" : "false",
                            coding->dynamic_activations ? ",\"dynamic_activations\":true" : "");
    g_assert(length < SAFETENSORS_MARKER_BYTES);
    memset(text + length, ' ', (size_t)(SAFETENSORS_MARKER_BYTES - length));
}

/* A marker's values, before they are checked. */
typedef struct {
    const char *type, *levels, *grain;
    json_int_t rows, columns, bits, group;
    int double_quant, dynamic_activations;
} Fields;

/* The key whose value cannot be, or NULL. */
static const char *take_levels(const Fields *fields, Coding *coding)
{
    const Type *type = type_named(fields->type);
    if (!type || type->kind != TYPE_KIND_SCALED || !format_holds(&format_safetensors, type))
        return "type";
    bool zero_point = strcmp(fields->levels, levels_words[LEVELS_ZERO_POINT]) == 0;
    Request request = {.scheme = zero_point ? SCHEME_ASYMMETRIC : SCHEME_SYMMETRIC};
    *coding = format_usual_coding(type, &request, &(Shape){0});
    coding->dynamic_activations = fields->dynamic_activations;
    if (strcmp(fields->levels, levels_words[coding->levels]) != 0)
        return "levels";
    return fields->bits == coding->bits ? NULL : "bits";
}

static const char *take_grain(const Fields *fields, Coding *coding)
{
    Grain grain = GRAIN_TENSOR;
    while (grain < GRAIN_TILE && strcmp(fields->grain, grain_words[grain]) != 0)
        grain++;
    if (strcmp(fields->grain, grain_words[grain]) != 0 ||
        (grain == GRAIN_TILE && coding->levels != LEVELS_FP8))
        return "grain";
    bool has_length = grain == GRAIN_GROUP || grain == GRAIN_TILE;
    if (has_length ? fields->group < 1 || fields->group > CODING_MAX_GROUP : fields->group != 0)
        return "group";
    coding->grain = grain;
    coding->group = (uint32_t)fields->group;
    coding->double_quant = fields->double_quant;
    return coding->double_quant && grain != GRAIN_GROUP ? "double_quant" : NULL;
}

static const char *take_fields(const Fields *fields, Coding *coding, Shape *shape)
{
    *shape = (Shape){2, {(uint64_t)fields->rows, (uint64_t)fields->columns}};
    if (fields->rows < 1 || fields->columns < 1 || !shape_is_sane(shape))
        return "shape";
    const char *key = take_levels(fields, coding);
    return key ? key : take_grain(fields, coding);
}

bool safetensors_marker_read(const StoredPart *marker, Coding *coding, Shape *shape, GError **error)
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
    Fields fields = {0};
    if (!document ||
        json_unpack_ex(document, &problem, 0, "{sI ss s[II!] ss sI ss sI sb s?b}", "version",
                       &version, "type", &fields.type, "shape", &fields.rows, &fields.columns,
                       "levels", &fields.levels, "bits", &fields.bits, "grain", &fields.grain,
                       "group", &fields.group, "double_quant", &fields.double_quant,
                       "dynamic_activations", &fields.dynamic_activations) != 0)
        return header_damaged(marker->input, error, "the marker %s cannot be read (%s)", name,
                              problem.text);
    const char *key = version == LAYOUT_VERSION ? take_fields(&fields, coding, shape) : "version";
    return !key ||
           header_damaged(marker->input, error, "the marker %s has an impossible %s", name, key);
}
