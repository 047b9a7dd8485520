/* Reads the folders of GPTQ-for-LLaMa, AutoGPTQ and GPTQModel, and AutoRound's in their layout.
 *
 * A layer [N, K] with codes of b bits and G groups in a row is
 *
 *     W[n][k] = (code[n][k] - zero[g][n]) * scale[g][n],  where g = g_idx[k]
 *
 *     qweight  I32 [K * b / 32, N]   each column is a stream of bits, with an output's codes
 *     qzeros   I32 [G, N * b / 32]   each row is a stream of bits, with a group's zero points
 *     scales   F16 [G, N]
 *     g_idx    I32 [K]               k / (K / G) without activation order; old files lack it
 *
 * Version 1 stores each zero point less 1, modulo 2^b. Since config.json may override b and G for
 * any layer by patterns, they are taken from the tensors' shapes. */
#include "base/json.h"
#include "container/header.h"
#include "formats/format.h"
#include "quant/scaled/bit_stream.h"

#include <string.h>

enum { GPTQ_WEIGHT, GPTQ_ZEROS, GPTQ_SCALES, GPTQ_GROUP_INDEX };

enum {
    WORD_BITS = 32,
    ROW_MULTIPLE = 32,  /* the zero points of so many rows fill whole words at any width */
    READ_SPAN = 4 << 20 /* weights: a band of rows takes a read for each line of qweight */
};

static const Format format_gptq_v2;

static bool unpack_codes(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const StoredPart *part = &layer->parts[GPTQ_WEIGHT];
    size_t rows = span->count / span->columns, lines = part->tensor.shape.dims[0];
    g_autofree uint32_t *band = g_new(uint32_t, lines * rows);
    g_autofree uint32_t *stream = g_new(uint32_t, lines);
    PartStrip strip = {lines, rows * sizeof *band, span->first / span->columns * sizeof *band,
                       layer->shape.dims[0] * sizeof *band};
    if (!part_read_strip(part, strip, band, error))
        return false;
    for (size_t row = 0; row < rows; row++) {
        for (size_t line = 0; line < lines; line++)
            stream[line] = band[line * rows + row];
        bit_stream_unpack((const uint8_t *)stream, span->columns, layer->scheme.bits,
                          span->codes + row * span->columns);
    }
    return true;
}

static bool unpack_groups(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    unsigned bits = layer->scheme.bits, addend = layer->format == &format_gptq_v2 ? 0 : 1;
    size_t rows = span->count / span->columns;
    size_t groups = scheme_scale_count(&layer->scheme, span->columns, span->columns);
    g_autofree uint8_t *zeros = g_malloc(rows);
    g_autofree float *scales = g_new(float, rows);
    for (size_t group = 0; group < groups; group++) {
        uint64_t first = group * layer->shape.dims[0] + span->first / span->columns;
        if (!part_read_codes(&layer->parts[GPTQ_ZEROS], bits, first, rows, zeros, error) ||
            !part_read_floats(&layer->parts[GPTQ_SCALES], first, rows, scales, error))
            return false;
        for (size_t row = 0; row < rows; row++) {
            unsigned zero = (zeros[row] + addend) % (1U << bits);
            /* Some kernels assume the middle code there, and others read what is stored. */
            if (layer->scheme.levels == LEVELS_SYMMETRIC && zero != 1U << (bits - 1))
                return status_fail(error,
                                   "%s: %s has a zero point of %u, where \"sym\" calls for %u; "
                                   "correct \"sym\" or \"checkpoint_format\" in config.json",
                                   layer->parts[GPTQ_ZEROS].input->path, layer->name, zero,
                                   1U << (bits - 1));
            span->scales[row * groups + group] = scales[row];
            span->offsets[row * groups + group] = (float)zero;
        }
    }
    return true;
}

static bool unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    return unpack_codes(layer, span, error) && unpack_groups(layer, span, error);
}

/* The layer's shape and scheme, from the shapes of its parts. False if those fit no layer. */
static bool infer_layer(const Shape *codes, const Shape *zeros, Shape *shape, QuantScheme *scheme)
{
    if (codes->rank != 2 || zeros->rank != 2 || shape_elements(codes) == 0 ||
        shape_elements(zeros) == 0)
        return false;
    uint64_t rows = codes->dims[1], groups = zeros->dims[0];
    uint64_t bits = zeros->dims[1] * WORD_BITS / rows;
    scheme->type = type_of_integers(bits);
    if (!scheme->type || rows * bits % WORD_BITS != 0)
        return false;
    uint64_t columns = codes->dims[0] * WORD_BITS / bits;
    *shape = (Shape){2, {rows, columns}};
    scheme->bits = (unsigned)bits;
    scheme->granularity = groups == 1 ? PER_CHANNEL : PER_GROUP;
    scheme->group = groups == 1 ? 0 : (uint32_t)MIN(columns / groups, MAX_GROUP_SIZE);
    return shape_is_sane(shape) && (groups == 1 || scheme->group * groups == columns);
}

/* Whether "sym" holds for every layer, since no override under "dynamic" mentions it. */
static bool is_symmetric(const json_t *section)
{
    const char *pattern;
    json_t *override;
    json_object_foreach (json_object_get(section, "dynamic"), pattern, override)
        if (json_object_get(override, "sym"))
            return false;
    return json_is_true(json_object_get(section, "sym")) &&
           json_object_size(json_object_get(section, "extra_config")) == 0;
}

static bool take_layer(PartTable *table, const Format *format, const json_t *section,
                       const StoredPart *codes, GPtrArray *layers, GError **error)
{
    const char *stored_name = codes->tensor.name;
    g_autofree char *name =
        g_strdup_printf("%.*sweight", (int)(strlen(stored_name) - strlen("qweight")), stored_name);
    const StoredPart *zeros = part_table_find(table, name, "qzeros", PART_REPLACES_WEIGHT);
    if (!zeros)
        return stored_layer_refuse_missing(table, name, "qzeros", PART_REPLACES_WEIGHT, error);

    QuantScheme scheme = {.levels = is_symmetric(section) ? LEVELS_SYMMETRIC : LEVELS_ZERO_POINT,
                          .scale_type = type_get(TYPE_F16)};
    Shape shape;
    bool is_indexed = part_table_find(table, name, "g_idx", PART_REPLACES_WEIGHT) != NULL;
    json_int_t stated_group = json_integer_value(json_object_get(section, "group_size"));
    if (!infer_layer(&codes->tensor.shape, &zeros->tensor.shape, &shape, &scheme) ||
        (!is_indexed && scheme.group && scheme.group != stated_group))
        return status_fail(error,
                           "%s: %s is %s and its qzeros %s, which is no GPTQ matrix in whole "
                           "groups; start from the model in F32, F16 or BF16",
                           codes->input->path, stored_name, shape_text(&codes->tensor.shape).text,
                           shape_text(&zeros->tensor.shape).text);

    const Type *word = type_from_safetensors("I32");
    uint64_t rows = shape.dims[0], columns = shape.dims[1];
    Parts parts = {.row_multiple = ROW_MULTIPLE};
    parts_add(&parts, (Part){"qweight", PART_REPLACES_WEIGHT, word, codes->tensor.shape});
    parts_add(&parts, (Part){"qzeros", PART_REPLACES_WEIGHT, word, zeros->tensor.shape});
    Shape scales = {2, {zeros->tensor.shape.dims[0], rows}};
    parts_add(&parts, (Part){"scales", PART_REPLACES_WEIGHT, scheme.scale_type, scales});
    if (is_indexed || json_is_true(json_object_get(section, "desc_act")))
        parts_add(&parts, (Part){"g_idx", PART_REPLACES_WEIGHT, word, {1, {columns}}});

    StoredLayer *layer = stored_layer_add(layers, format, name, &shape, &scheme);
    layer->group_index = is_indexed ? &layer->parts[GPTQ_GROUP_INDEX] : NULL;
    if (!stored_layer_take_all(layer, table, &parts, error))
        return false;
    layer->span_unit *= MAX(READ_SPAN / layer->span_unit, 1);
    return true;
}

static const json_t *find_section(const json_t *config)
{
    const json_t *rounded = format_config_section(config, "auto-round");
    const char *packing = member_text(rounded, "packing_format");
    return packing && strstr(packing, "auto_gptq") ? rounded
                                                   : format_config_section(config, "gptq");
}

static const char *stated_layout(const json_t *section)
{
    if (json_is_true(json_object_get(section, "is_marlin_format")))
        return "marlin";
    const char *layout = member_text(section, "checkpoint_format");
    layout = layout ? layout : member_text(section, "format");
    return layout ? layout : "gptq";
}

static bool find_layers(PartTable *table, const json_t *config, GPtrArray *layers, GError **error)
{
    const json_t *section = find_section(config);
    const char *layout = stated_layout(section);
    const Format *format = text_same_word(layout, "gptq_v2") ? &format_gptq_v2 : &format_gptq;
    /* QuaRot and SpinQuant rotate a layer's inputs as it runs. */
    const char *rotation = member_text(section, "rotation");
    for (guint i = 0; section && i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        if (!g_str_has_suffix(part->tensor.name, ".qweight"))
            continue;
        if (rotation || !text_same_word(layout, format->name))
            return status_fail(error,
                               "%s: is quantized by GPTQ with the %s %s, which quantplan cannot "
                               "decode; start from the model in F32, F16 or BF16",
                               table->path, rotation ? "rotation" : "layout",
                               rotation ? rotation : layout);
        if (!take_layer(table, format, section, part, layers, error))
            return false;
    }
    return true;
}

const Format format_gptq = {
    .name = "gptq", .needs_config = true, .find_layers = find_layers, .unpack = unpack};
static const Format format_gptq_v2 = {.name = "gptq_v2", .needs_config = true, .unpack = unpack};
