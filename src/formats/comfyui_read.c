/* Finds the layers of a ComfyUI checkpoint, whoever wrote it. */
#include "base/json.h"
#include "base/json_scan.h"
#include "container/header.h"
#include "formats/comfyui.h"
#include "quant/codec.h"
#include "quant/scaled/rotated/rotated.h"

#include <float.h>
#include <string.h>

#define MARKER "comfy_quant"
#define OLD_SCALE "scale_weight"
#define OLD_INPUT_SCALE "scale_input"
#define OLD_FLAG "scaled_fp8"
#define WAY_OUT "start from the model in F32, F16 or BF16"

enum { MAX_ROTATION = 1 << 12, FP8_CODES = 256 };

/* A layer that is being recognised. */
typedef struct {
    PartTable *table;
    const char *name; /* of its weight */
    const json_t *marker;
    const StoredPart *codes;
} ComfyLayer;

static const StoredPart *sibling(const ComfyLayer *found, const char *tail)
{
    return part_table_find(found->table, found->name, tail, PART_REPLACES_WEIGHT);
}

static void discard(PartTable *table, const StoredPart *part)
{
    if (part)
        g_hash_table_remove(table->by_name, part->tensor.name);
}

static bool refuse(const ComfyLayer *found, const char *what, const char *name, GError **error)
{
    return status_fail(
        error, "%s: the ComfyUI layer %s has the %s %s, which quantplan cannot decode; " WAY_OUT,
        found->table->path, found->name, what, name);
}

static const json_t *setting(const ComfyLayer *found, const char *key)
{
    const json_t *value = json_object_get(found->marker, key);
    return value ? value : json_object_get(json_object_get(found->marker, "params"), key);
}

static bool is_set(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0;
}

/* A length of at least 4 that divides the rows. */
static bool read_length(const ComfyLayer *found, const char *key, uint64_t columns, uint32_t max,
                        uint32_t *length, GError **error)
{
    const json_t *value = setting(found, key);
    double stated = value ? json_number_value(value) : *length;
    if (!(stated >= 4 && stated <= max) || stated != (uint32_t)stated ||
        columns % (uint32_t)stated != 0)
        return header_corrupt(found->codes->input, error,
                              "the %s of layer %s must be from 4 to %u, and divide its rows of "
                              "%" G_GUINT64_FORMAT,
                              key, found->name, max, columns);
    *length = (uint32_t)stated;
    return true;
}

static bool read_lengths(const ComfyLayer *found, uint64_t columns, QuantScheme *scheme,
                         GError **error)
{
    uint32_t rotation = HADAMARD_SIZE;
    if (scheme->rotated &&
        !read_length(found, "convrot_groupsize", columns, MAX_ROTATION, &rotation, error))
        return false;
    if ((rotation & (rotation - 1)) != 0 || rotation % 3 != 1)
        return refuse(found, "convrot_groupsize", text_short("%u", rotation).text, error);
    scheme->other_rotation = rotation == HADAMARD_SIZE ? 0 : rotation;
    if (scheme->granularity != PER_GROUP)
        return true;
    if (columns % 16 != 0)
        return refuse(found, "row length", text_short("%" G_GUINT64_FORMAT, columns).text, error);
    if (scheme->levels != LEVELS_TWO_LEVEL)
        return true;
    scheme->group = 16;
    return read_length(found, "group_size", columns, MAX_GROUP_SIZE, &scheme->group, error);
}

static const Type *marked_type(const ComfyLayer *found, GError **error)
{
    static const struct {
        const char *format;
        TypeId type;
    } formats[] = {{"int8_tensorwise", TYPE_INT8}, {"convrot_w4a4", TYPE_W4A4},
                   {"asym_w4a8_int8", TYPE_W4A8},  {"w6a8_int8", TYPE_W6A8},
                   {"float8_e4m3fn", TYPE_FP8},    {"float8_e5m2", TYPE_FP8},
                   {"nvfp4", TYPE_SCALED_NVFP4}};
    const char *format = member_text(found->marker, "format");
    for (size_t i = 0; format && i < G_N_ELEMENTS(formats); i++) {
        if (strcmp(format, formats[i].format) != 0)
            continue;
        bool rotated = formats[i].type == TYPE_INT8 && is_set(setting(found, "convrot"));
        return type_get(rotated ? TYPE_INT8_CONVROT : formats[i].type);
    }
    refuse(found, "format", format ? format : "(unnamed)", error);
    return NULL;
}

static bool is_float(const Type *type)
{
    return type == type_get(TYPE_FP8) || type == type_get(TYPE_SCALED_NVFP4);
}

/* Each of these changes what the codes mean. */
static bool refuse_variants(const ComfyLayer *found, const Type *type, GError **error)
{
    const char *tails[] = {"weight_correction", "pre_quant_scale",
                           type == type_get(TYPE_W4A8) ? NULL : "weight_codebook", NULL};
    for (const char **tail = tails; *tail; tail++)
        if (sibling(found, *tail))
            return refuse(found, "tensor", *tail, error);
    const char *flags[] = {"quarot", "hadanorm", is_float(type) ? "convrot" : NULL, NULL};
    for (const char **flag = flags; *flag; flag++)
        if (is_set(setting(found, *flag)))
            return refuse(found, "setting", *flag, error);
    return true;
}

static bool is_fp8(const Type *type)
{
    return type == type_get(TYPE_F8_E4M3) || type == type_get(TYPE_F8_E5M2);
}

static bool read_shape(const ComfyLayer *found, const QuantScheme *scheme, Shape *shape,
                       GError **error)
{
    const StoredTensor *codes = &found->codes->tensor;
    bool bytes = strcmp(codes->type->name, "I8") == 0 || strcmp(codes->type->name, "U8") == 0;
    *shape = codes->shape;
    if (scheme->levels == LEVELS_FP8 && is_fp8(codes->type) && shape->rank >= 2)
        return true;
    if (scheme->levels == LEVELS_FP8 || !bytes || shape->rank != 2 ||
        shape->dims[1] * 8 % scheme->bits != 0)
        return header_corrupt(found->codes->input, error, "tensor %s is marked as %s, but is %s %s",
                              found->name, scheme->type->name, codes->type->name,
                              shape_text(shape).text);
    shape->dims[1] = shape->dims[1] * 8 / scheme->bits;
    return true;
}

/* One for the tensor, or one for each row. Only FP8 may have none. */
static bool take_scales(const ComfyLayer *found, StoredLayer *layer, Part wanted, GError **error)
{
    bool fp8 = layer->scheme.levels == LEVELS_FP8;
    if (fp8 && sibling(found, OLD_SCALE))
        wanted = (Part){OLD_SCALE, PART_REPLACES_WEIGHT, wanted.type, wanted.shape};
    const StoredPart *scales =
        part_table_find(found->table, found->name, wanted.tail, wanted.naming);
    bool single = scales ? shape_elements(&scales->tensor.shape) == 1 : fp8;
    if (single || layer->shape.rank > 2) {
        layer->scheme.granularity = PER_TENSOR;
        layer->shared.scale = 1;
        wanted.shape = scales && single ? scales->tensor.shape : (Shape){0};
    }
    if (fp8 && !scales)
        return true;
    if (!stored_layer_take(layer, COMFY_SCALES, found->table, &wanted, error))
        return false;
    layer->descriptions[COMFY_SCALES].shape = wanted.shape;
    return !single ||
           part_read_floats(&layer->parts[COMFY_SCALES], 0, 1, &layer->shared.scale, error);
}

static bool take_codebook(const ComfyLayer *found, StoredLayer *layer, const Part *wanted,
                          GError **error)
{
    layer->table = g_new(float, ROTATED_CODEBOOK_LENGTH);
    for (int code = 0; code < ROTATED_CODEBOOK_LENGTH; code++)
        layer->table[code] = (float)(code - 8);
    return !sibling(found, "weight_codebook") ||
           (stored_layer_take(layer, COMFY_CODEBOOK, found->table, wanted, error) &&
            part_read_floats(&layer->parts[COMFY_CODEBOOK], 0, ROTATED_CODEBOOK_LENGTH,
                             layer->table, error));
}

static bool take_two_level_scales(const ComfyLayer *found, StoredLayer *layer, Parts *wanted,
                                  GError **error)
{
    const StoredPart *scales = sibling(found, "weight_s_rel");
    const Type *type = scales ? scales->tensor.type : NULL;
    if (type && (type->kind == TYPE_KIND_FLOAT || strcmp(type->name, "U8") == 0))
        wanted->parts[COMFY_SCALES].type = type;
    for (size_t i = COMFY_SCALES; i <= COMFY_ROW_SCALES; i++)
        if (!stored_layer_take(layer, i, found->table, &wanted->parts[i], error))
            return false;
    return layer->scheme.bits != 4 ||
           take_codebook(found, layer, &wanted->parts[COMFY_CODEBOOK], error);
}

static bool take_nvfp4_scales(const ComfyLayer *found, StoredLayer *layer, Parts *wanted,
                              GError **error)
{
    const StoredPart *scales = sibling(found, "weight_scale");
    if (scales && strcmp(scales->tensor.type->name, "U8") == 0)
        wanted->parts[COMFY_SCALES].type = scales->tensor.type;
    for (size_t i = COMFY_SCALES; i <= COMFY_TENSOR_SCALE; i++)
        if (!stored_layer_take(layer, i, found->table, &wanted->parts[i], error))
            return false;
    layer->span_unit = parts_span_unit(wanted, &layer->scheme, MAX(layer->shape.dims[1], 1));
    return part_read_floats(&layer->parts[COMFY_TENSOR_SCALE], 0, 1, &layer->shared.scale, error);
}

/* ComfyUI rounds the inputs of float codes by it, so it stays with them. */
static bool take_input_scale(const ComfyLayer *found, StoredLayer *layer, GError **error)
{
    const StoredPart *old = sibling(found, OLD_INPUT_SCALE);
    const StoredPart *scale = sibling(found, COMFY_INPUT_SCALE_NAME);
    const StoredPart *used = scale ? scale : old;
    bool applies = is_float(layer->scheme.type);
    if (applies && used && used->tensor.type->kind == TYPE_KIND_FLOAT &&
        shape_elements(&used->tensor.shape) == 1 &&
        !part_read_floats(used, 0, 1, &layer->shared.input_scale, error))
        return false;
    if (!(layer->shared.input_scale > 0 && layer->shared.input_scale <= FLT_MAX))
        layer->shared.input_scale = 0;
    discard(found->table, old);
    if (applies && scale)
        return stored_layer_take(
            layer, COMFY_INPUT_SCALE, found->table,
            &(Part){.tail = COMFY_INPUT_SCALE_NAME, .naming = PART_REPLACES_WEIGHT}, error);
    discard(found->table, scale);
    return true;
}

static float *e5m2_levels(void)
{
    uint8_t codes[FP8_CODES];
    for (size_t code = 0; code < FP8_CODES; code++)
        codes[code] = (uint8_t)code;
    float *levels = g_new(float, FP8_CODES);
    codec_decode(type_get(TYPE_F8_E5M2), codes, FP8_CODES, levels);
    return levels;
}

/* A copy of the layer must describe itself, wherever the source had its marker. */
static void keep_marker(const ComfyLayer *found, StoredLayer *layer, Part description,
                        const char *text)
{
    description.shape.dims[0] = strlen(text);
    layer->descriptions[COMFY_MARKER] = description;
    layer->parts[COMFY_MARKER] = (StoredPart){
        .input = found->codes->input,
        .tensor = {MARKER, description.type, description.shape, 0},
        .contents = g_intern_string(text),
    };
    discard(found->table, sibling(found, MARKER));
}

/* `text` is the marker's, or NULL for the older FP8 that has none. */
static bool take_layer(const ComfyLayer *found, const Type *type, const char *text,
                       GPtrArray *layers, GError **error)
{
    QuantScheme scheme = comfyui_scheme(type);
    Shape shape;
    if (!refuse_variants(found, type, error) || !read_shape(found, &scheme, &shape, error) ||
        !read_lengths(found, shape_columns(&shape), &scheme, error))
        return false;
    StoredLayer *layer = stored_layer_add(layers, &format_comfyui, found->name, &shape, &scheme);
    Parts wanted = comfyui_parts(&scheme, &shape);
    layer->scheme.full_precision = is_set(setting(found, COMFY_FULL_PRECISION));
    if (text)
        keep_marker(found, layer, wanted.parts[COMFY_MARKER], text);
    if (found->codes->tensor.type == type_get(TYPE_F8_E5M2))
        layer->table = e5m2_levels();
    layer->unmarked = !text || sibling(found, OLD_SCALE) ||
                      (is_float(type) && sibling(found, OLD_INPUT_SCALE) &&
                       !sibling(found, COMFY_INPUT_SCALE_NAME));
    wanted.parts[COMFY_CODES].type = NULL;
    if (!take_input_scale(found, layer, error) ||
        !stored_layer_take(layer, COMFY_CODES, found->table, &wanted.parts[COMFY_CODES], error))
        return false;
    if (scheme.levels == LEVELS_E2M1)
        return take_nvfp4_scales(found, layer, &wanted, error);
    return scheme.levels == LEVELS_TWO_LEVEL
               ? take_two_level_scales(found, layer, &wanted, error)
               : take_scales(found, layer, wanted.parts[COMFY_SCALES], error);
}

static bool take_marked(const ComfyLayer *found, const char *text, GPtrArray *layers,
                        GError **error)
{
    const Type *type = marked_type(found, error);
    return type && take_layer(found, type, text, layers, error);
}

/* Those of the metadata may be named without the diffusion model's prefix. */
static const StoredPart *find_noted(const PartTable *table, const char *module)
{
    static const char *const prefixes[] = {"", "model.diffusion_model.", "model.model.", "net.",
                                           "model."};
    const StoredPart *codes = NULL;
    for (size_t i = 0; !codes && i < G_N_ELEMENTS(prefixes); i++) {
        g_autofree char *name = g_strconcat(prefixes[i], module, NULL);
        codes = part_table_find(table, name, ".weight", PART_APPENDS);
    }
    return codes;
}

/* The metadata overrides markers. Tools that decode a model often leave it behind, stale. */
static bool take_noted_layers(PartTable *table, GPtrArray *layers, GError **error)
{
    const char *text = member_text(table->notes, COMFY_METADATA);
    if (!text)
        return true;
    g_autoptr(json_t) noted = json_load_limited(text, strlen(text), 0, NULL);
    const char *module;
    json_t *marker;
    json_object_foreach (json_object_get(noted, "layers"), module, marker) {
        const StoredPart *codes = find_noted(table, module);
        if (!codes || codes->tensor.type->kind == TYPE_KIND_FLOAT)
            continue;
        /* The first files gave only the format's name. */
        g_autoptr(json_t) object =
            json_is_object(marker) ? json_incref(marker) : json_pack("{sO}", "format", marker);
        char *dumped = json_dumps(object, JSON_COMPACT);
        bool taken = take_marked(&(ComfyLayer){table, codes->tensor.name, object, codes}, dumped,
                                 layers, error);
        free(dumped);
        if (!taken)
            return false;
    }
    return true;
}

static bool take_by_marker(ComfyLayer *found, const StoredPart *part, GPtrArray *layers,
                           GError **error)
{
    if (!found->codes)
        return header_corrupt(part->input, error, "the marker %s has no tensor %s",
                              part->tensor.name, found->name);
    g_autoptr(GBytes) bytes = part_read_text(part, error);
    if (!bytes)
        return false;
    const char *text = g_bytes_get_data(bytes, NULL);
    g_autoptr(json_t) marker = text ? json_loads(text, 0, NULL) : NULL;
    if (!json_is_object(marker))
        return header_corrupt(part->input, error, "the marker %s is not a JSON object",
                              part->tensor.name);
    found->marker = marker;
    bool taken = take_marked(found, text, layers, error);
    found->marker = NULL;
    return taken;
}

/* Some writers give every linear layer a scale, which is 1 for those that they leave float. */
static bool take_by_old_scale(const ComfyLayer *found, const StoredPart *part, GPtrArray *layers,
                              GError **error)
{
    if (!found->codes || sibling(found, MARKER))
        return true;
    if (is_fp8(found->codes->tensor.type))
        return take_layer(found, type_get(TYPE_FP8), NULL, layers, error);
    float scale = 0;
    if (found->codes->tensor.type->kind == TYPE_KIND_FLOAT &&
        part->tensor.type->kind == TYPE_KIND_FLOAT && shape_elements(&part->tensor.shape) == 1 &&
        !part_read_floats(part, 0, 1, &scale, error))
        return false;
    if (scale == 1) {
        discard(found->table, part);
        discard(found->table, sibling(found, OLD_INPUT_SCALE));
    }
    return true;
}

/* The older files ask for full precision by a flag of two elements, for the model that it is in. */
static void read_old_flags(const PartTable *table, GPtrArray *layers)
{
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredTensor *flag = &((const StoredPart *)table->parts->pdata[i])->tensor;
        const char *tail = name_last_word(flag->name);
        if (strcmp(tail, OLD_FLAG) != 0 || shape_elements(&flag->shape) != 2)
            continue;
        for (guint k = 0; k < layers->len; k++) {
            StoredLayer *layer = layers->pdata[k];
            if (layer->unmarked &&
                strncmp(layer->name, flag->name, (size_t)(tail - flag->name)) == 0)
                layer->scheme.full_precision = true;
        }
    }
}

bool comfyui_find_layers(PartTable *table, G_GNUC_UNUSED const json_t *config, GPtrArray *layers,
                         GError **error)
{
    bool flagged = false;
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        if (strcmp(name_last_word(part->tensor.name), OLD_FLAG) == 0) {
            flagged = true;
            discard(table, part);
        }
    }
    if (!take_noted_layers(table, layers, error))
        return false;
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        const char *tail = name_last_word(part->tensor.name);
        bool marker = strcmp(tail, MARKER) == 0;
        bool scale = strcmp(tail, OLD_SCALE) == 0 || (flagged && strcmp(tail, "weight_scale") == 0);
        if (!(marker || scale) || !g_hash_table_contains(table->by_name, part->tensor.name))
            continue;
        g_autofree char *name =
            g_strdup_printf("%.*sweight", (int)(tail - part->tensor.name), part->tensor.name);
        ComfyLayer found = {table, name, NULL, part_table_find(table, name, "", PART_APPENDS)};
        if (marker ? !take_by_marker(&found, part, layers, error)
                   : !take_by_old_scale(&found, part, layers, error))
            return false;
    }
    read_old_flags(table, layers);
    return true;
}
