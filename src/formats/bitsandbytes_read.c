/* Finds and unpacks bitsandbytes' layers, which describe themselves. */
#include "base/json_scan.h"
#include "container/header.h"
#include "formats/bitsandbytes.h"
#include "quant/scaled/bit_stream.h"

#include <string.h>

static bool refuse(const PartTable *table, const char *layer, const char *what, GError **error)
{
    return status_fail(error,
                       "%s: the bitsandbytes layer %s has %s, which quantplan cannot decode; start "
                       "from the model in F32, F16 or BF16",
                       table->path, layer, what);
}

static bool find_int8(PartTable *table, const char *name, GPtrArray *layers, GError **error)
{
    const StoredPart *codes = part_table_find(table, name, "", PART_APPENDS);
    const StoredPart *order = part_table_find(table, name, "_format", PART_APPENDS);
    if (!codes || codes->tensor.shape.rank != 2)
        return refuse(table, name, "no matrix of codes", error);
    uint8_t arrangement = 0;
    if (order && stored_tensor_bytes(&order->tensor) > 0 &&
        !part_read(order, 0, &arrangement, 1, error))
        return false;
    if (arrangement != 0)
        return refuse(table, name, "its codes in a GPU's tiles (weight_format)", error);

    QuantScheme scheme = {.type = type_get(TYPE_INT8),
                          .levels = LEVELS_LLM_INT8,
                          .bits = 8,
                          .granularity = PER_CHANNEL,
                          .scale_type = type_get(TYPE_F32)};
    StoredLayer *layer =
        stored_layer_add(layers, &format_bitsandbytes, name, &codes->tensor.shape, &scheme);
    Parts parts = format_bitsandbytes.parts(&scheme, &layer->shape);
    if (!order)
        parts.count = BITSANDBYTES_STATE;
    return stored_layer_take_all(layer, table, &parts, error);
}

/* Returns what cannot be decoded, or NULL. */
static const char *read_state(json_t *state, QuantScheme *scheme, Shape *shape,
                              SharedScales *shared)
{
    const char *kind;
    json_int_t block, rows, columns, run = 0;
    double mean = 0;
    if (json_unpack(state, "{ss sI s[II!] s?I s?F}", "quant_type", &kind, "blocksize", &block,
                    "shape", &rows, &columns, "nested_blocksize", &run, "nested_offset", &mean))
        return "a quant_state that does not describe a matrix";
    bool is_nf4 = strcmp(kind, "nf4") == 0;
    if (!is_nf4 && strcmp(kind, "fp4") != 0)
        return "a quant_type other than nf4 and fp4";
    if (block < 2 || block > MAX_GROUP_SIZE || block % 2 != 0 || (run != 0 && run != NESTED_BLOCK))
        return "an unusual blocksize";
    *shape = (Shape){2, {(uint64_t)rows, (uint64_t)columns}};
    if (rows < 1 || columns < 1 || !shape_is_sane(shape))
        return "an impossible shape";
    *scheme = (QuantScheme){.type = type_get(is_nf4 ? TYPE_NF4 : TYPE_FP4),
                            .levels = is_nf4 ? LEVELS_NF4 : LEVELS_FP4,
                            .bits = 4,
                            .granularity = PER_GROUP,
                            .group = (uint32_t)block,
                            .scale_type = type_get(TYPE_F32),
                            .double_quant = run != 0};
    shared->scale_mean = (float)mean;
    return NULL;
}

static bool find_4_bit(PartTable *table, const StoredPart *marker, const char *name,
                       GPtrArray *layers, GError **error)
{
    g_autoptr(GBytes) text = part_read_text(marker, error);
    if (!text)
        return false;
    g_autoptr(json_t) state =
        json_loadb(g_bytes_get_data(text, NULL), g_bytes_get_size(text), 0, NULL);
    QuantScheme scheme;
    Shape shape;
    SharedScales shared = {0};
    const char *problem = read_state(state, &scheme, &shape, &shared);
    if (problem)
        return refuse(table, name, problem, error);

    StoredLayer *layer = stored_layer_add(layers, &format_bitsandbytes, name, &shape, &scheme);
    layer->shared = shared;
    Parts parts = format_bitsandbytes.parts(&scheme, &shape);
    parts.parts[BITSANDBYTES_STATE].type = NULL;
    /* For sharded training, the same bytes are stored as floats. */
    const StoredPart *codes = part_table_find(table, name, "", PART_APPENDS);
    if (codes &&
        stored_tensor_bytes(&codes->tensor) == part_bytes(&parts.parts[BITSANDBYTES_CODES]))
        parts.parts[BITSANDBYTES_CODES].type = NULL;
    return stored_layer_take_all(layer, table, &parts, error);
}

bool bitsandbytes_find_layers(PartTable *table, const json_t *config G_GNUC_UNUSED,
                              GPtrArray *layers, GError **error)
{
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        const char *name = part->tensor.name;
        const char *state = strstr(name, BITSANDBYTES_STATE_TAIL(""));
        if (!(state || g_str_has_suffix(name, ".SCB")) ||
            !g_hash_table_contains(table->by_name, name))
            continue;
        g_autofree char *layer =
            state ? g_strndup(name, (size_t)(state - name))
                  : g_strdup_printf("%.*sweight", (int)(strlen(name) - strlen("SCB")), name);
        if (!(state ? find_4_bit(table, part, layer, layers, error)
                    : find_int8(table, layer, layers, error)))
            return false;
    }
    return true;
}

static bool read_scales(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const QuantScheme *scheme = &layer->scheme;
    const StoredPart *parts = layer->parts;
    uint64_t first = scheme_scale_count(scheme, span->columns, span->first);
    size_t count = scheme_scale_count(scheme, span->columns, span->count);
    if (!scheme->double_quant)
        return part_read_floats(&parts[BITSANDBYTES_SCALES], first, count, span->scales, error);

    float levels[BITSANDBYTES_SCALE_LEVEL_COUNT];
    if (!part_read(&parts[BITSANDBYTES_SCALES], first, span->scale_codes, count, error) ||
        !part_read_floats(&parts[BITSANDBYTES_SCALE_LEVELS], 0, G_N_ELEMENTS(levels), levels,
                          error) ||
        !part_read_floats(&parts[BITSANDBYTES_RUN_SCALES], first / NESTED_BLOCK,
                          scheme_nested_count(scheme, span->columns, span->count),
                          span->nested_scales, error))
        return false;
    for (size_t i = 0; i < count; i++)
        span->scales[i] = levels[span->scale_codes[i]] * span->nested_scales[i / NESTED_BLOCK] +
                          layer->shared.scale_mean;
    return true;
}

bool bitsandbytes_unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const StoredPart *codes = &layer->parts[BITSANDBYTES_CODES];
    span->shared = layer->shared;
    if (!read_scales(layer, span, error))
        return false;
    if (layer->scheme.levels == LEVELS_LLM_INT8)
        return part_read_signed(codes, span->first, span->count, 8, span->codes, error);

    size_t size = bit_stream_bytes(span->count, 4);
    g_autofree uint8_t *bytes = g_malloc(size);
    if (!part_read(codes, span->first / 2, bytes, size, error))
        return false;
    bitsandbytes_swap_nibbles(bytes, size);
    bit_stream_unpack(bytes, span->count, 4, span->codes);
    return true;
}
