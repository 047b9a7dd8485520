/* bitsandbytes, for transformers: NF4 and FP4 (Dettmers et al. 2023, QLoRA), and LLM.int8()
 * (Dettmers et al. 2022). Its layers describe themselves.
 *
 *   NF4, FP4   weight, U8 with the first code of a pair in the high nibble; weight.absmax, a scale
 *              or its byte for each block; weight.quant_state, a JSON text; and tables of levels
 *   LLM.int8   weight, I8 [N, K]; SCB, each row's scale; weight_format, 0 for plain rows */
#include "base/json.h"
#include "base/json_scan.h"
#include "container/header.h"
#include "formats/format.h"
#include "formats/module_names.h"
#include "quant/scaled/bit_stream.h"

#include <inttypes.h>
#include <string.h>

/* The places of a layer's parts. LLM.int8 has only the first three: its third is weight_format. */
enum { CODES, SCALES, STATE, LEVELS, RUN_SCALES, SCALE_LEVELS };

enum { LEVEL_COUNT = 16, SCALE_LEVEL_COUNT = 256 };

#define STATE_TAIL(kind) ".quant_state.bitsandbytes__" kind

static bool choose_scheme(const Type *type, const SchemeRequest *request, const Shape *shape,
                          QuantScheme *scheme)
{
    static const uint32_t blocks[] = {32, 64, 128, 256, 512, 1024, 2048, 4096, 0};
    bool is_int8 = type == type_get(TYPE_INT8);
    SchemeRequest granted = *request;
    granted.granularity_stated = true;
    granted.granularity = is_int8 ? PER_CHANNEL : PER_GROUP;
    *scheme = format_default_scheme(type, &granted, shape);
    if (is_int8) {
        scheme->levels = LEVELS_LLM_INT8;
        return true;
    }
    scheme->group = format_nearest_group(scheme->group, shape_columns(shape), blocks);
    return scheme->group != 0;
}

/* vLLM is not among them, since it needs a plugin. */
static unsigned engines(const QuantScheme *scheme G_GNUC_UNUSED, const Shape *shape G_GNUC_UNUSED)
{
    return ENGINE_TRANSFORMERS | ENGINE_QUANTPLAN;
}

static const char *kind_name(const QuantScheme *scheme)
{
    return scheme->levels == LEVELS_NF4 ? "nf4" : "fp4";
}

/* Its length does not depend on the mean, which has the digits of a double so that it is read back
 * exactly. */
static char *state_text(const QuantScheme *scheme, const Shape *shape, float scale_mean)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text,
                    "{\"quant_type\":\"%s\",\"blocksize\":%u,\"dtype\":\"float32\","
                    "\"shape\":[%" PRIu64 ",%" PRIu64 "]",
                    kind_name(scheme), scheme->group, shape->dims[0], shape->dims[1]);
    char mean[G_ASCII_DTOSTR_BUF_SIZE];
    if (scheme->double_quant)
        g_string_append_printf(
            text, ",\"nested_blocksize\":%d,\"nested_dtype\":\"float32\",\"nested_offset\":%23s",
            NESTED_BLOCK, g_ascii_formatd(mean, sizeof mean, "%.16e", scale_mean));
    return g_string_free(g_string_append_c(text, '}'), FALSE);
}

static Part vector(const char *tail, const char *dtype, uint64_t length)
{
    return (Part){tail, PART_APPENDS, type_from_safetensors(dtype), {1, {length}}};
}

static Parts parts_of(const QuantScheme *scheme, const Shape *shape)
{
    const Type *byte = type_from_safetensors("U8");
    uint64_t count = shape_elements(shape), columns = shape_columns(shape);
    Parts parts = {.row_multiple = 1};
    if (scheme->levels == LEVELS_LLM_INT8) {
        parts_add(&parts, (Part){"", PART_APPENDS, type_from_safetensors("I8"), *shape});
        parts_add(&parts,
                  (Part){"SCB", PART_REPLACES_WEIGHT, type_get(TYPE_F32), {1, {shape->dims[0]}}});
        parts_add(&parts, (Part){"_format", PART_APPENDS, byte, {0}});
        return parts;
    }
    g_autofree char *state = state_text(scheme, shape, 0);
    parts_add(&parts, (Part){"", PART_APPENDS, byte, {2, {bit_stream_bytes(count, 4), 1}}});
    parts_add(&parts, vector(".absmax", scheme->double_quant ? "U8" : "F32",
                             scheme_scale_count(scheme, columns, count)));
    parts_add(&parts, vector(scheme->levels == LEVELS_NF4 ? STATE_TAIL("nf4") : STATE_TAIL("fp4"),
                             "U8", strlen(state)));
    parts_add(&parts, vector(".quant_map", "F32", LEVEL_COUNT));
    if (scheme->double_quant) {
        parts_add(&parts,
                  vector(".nested_absmax", "F32", scheme_nested_count(scheme, columns, count)));
        parts_add(&parts, vector(".nested_quant_map", "F32", SCALE_LEVEL_COUNT));
    }
    return parts;
}

static bool write_floats(const PartWriter *writer, size_t part, uint64_t first, const float *values,
                         size_t count, GError **error)
{
    return part_write(writer, part, first * sizeof *values, values, count * sizeof *values, error);
}

static bool write_state(const QuantScheme *scheme, const Shape *shape, const SharedScales *shared,
                        const PartWriter *writer, GError **error)
{
    g_autofree char *state = state_text(scheme, shape, shared->scale_mean);
    return part_write(writer, STATE, 0, state, strlen(state), error) &&
           write_floats(writer, LEVELS, 0, bnb_levels(scheme->levels), LEVEL_COUNT, error) &&
           (!scheme->double_quant ||
            write_floats(writer, SCALE_LEVELS, 0, bnb_nested_levels(), SCALE_LEVEL_COUNT, error));
}

static bool write_scales(const QuantScheme *scheme, const QuantizedSpan *span,
                         const PartWriter *writer, GError **error)
{
    uint64_t first = scheme_scale_count(scheme, span->columns, span->first);
    size_t count = scheme_scale_count(scheme, span->columns, span->count);
    if (!scheme->double_quant)
        return write_floats(writer, SCALES, first, span->scales, count, error);
    return part_write(writer, SCALES, first, span->scale_codes, count, error) &&
           write_floats(writer, RUN_SCALES, first / NESTED_BLOCK, span->nested_scales,
                        scheme_nested_count(scheme, span->columns, span->count), error);
}

/* Between a stream of bits and bitsandbytes' order, either way. */
static void swap_nibbles(uint8_t *bytes, size_t size)
{
    const uint64_t low = UINT64_C(0x0F0F0F0F0F0F0F0F);
    size_t i = 0;
    for (uint64_t word; i + sizeof word <= size; i += sizeof word) {
        memcpy(&word, bytes + i, sizeof word);
        word = (word & low) << 4 | (word >> 4 & low);
        memcpy(bytes + i, &word, sizeof word);
    }
    for (; i < size; i++)
        bytes[i] = (uint8_t)(bytes[i] << 4 | bytes[i] >> 4);
}

static bool pack(const QuantScheme *scheme, const Shape *shape, const QuantizedSpan *span,
                 const PartWriter *writer, GError **error)
{
    if (!write_scales(scheme, span, writer, error))
        return false;
    if (scheme->levels == LEVELS_LLM_INT8)
        return part_write_signed(writer, CODES, span, error);

    size_t size = bit_stream_bytes(span->count, 4);
    g_autofree uint8_t *bytes = g_malloc(size);
    bit_stream_pack(span->codes, span->count, 4, bytes);
    swap_nibbles(bytes, size);
    return part_write(writer, CODES, span->first / 2, bytes, size, error) &&
           (span->first > 0 || write_state(scheme, shape, &span->shared, writer, error));
}

/* transformers tries every entry on every module, so thousands of experts are not named. */
static json_t *skipped_modules(const json_t *config, const HfModule *modules, size_t count)
{
    g_autofree unsigned *lists = g_new(unsigned, count);
    g_autofree HfModule *named = g_new(HfModule, count);
    size_t named_count = 0;
    for (size_t i = 0; i < count; i++) {
        lists[i] = modules[i].scheme ? MODULES_FLOAT + 1 : MODULES_FLOAT;
        if (!module_is_expert(modules[i].module))
            named[named_count++] = modules[i];
    }
    g_autoptr(ModuleNames) names = module_names_new(config, modules, lists, count);
    json_t *skipped = format_float_modules(named, named_count);
    g_autofree char *expression = module_names_expression(names, MODULES_FLOAT, false);
    if (expression)
        json_array_append_new(skipped, json_string(expression));
    return skipped;
}

static const char *compute_type(const json_t *config)
{
    static const char *const narrow[] = {"bfloat16", "float16", NULL};
    const char *name = member_text(config, "dtype");
    if (!name)
        name = member_text(config, "torch_dtype");
    return name && g_strv_contains(narrow, name) ? name : "float32";
}

static void describe(json_t *config, const HfModule *modules, size_t count)
{
    const HfModule *first = modules;
    while (!first->scheme)
        first++;
    const QuantScheme *scheme = first->scheme;
    bool is_int8 = scheme->levels == LEVELS_LLM_INT8;
    json_t *settings = json_pack("{ss sb sb}", "quant_method", "bitsandbytes", "load_in_4bit",
                                 !is_int8, "load_in_8bit", is_int8);
    json_object_update_new(
        settings,
        is_int8
            ? json_pack("{sf sb}", "llm_int8_threshold", 6.0, "llm_int8_has_fp16_weight", false)
            : json_pack("{ss sb ss ss}", "bnb_4bit_quant_type", kind_name(scheme),
                        "bnb_4bit_use_double_quant", scheme->double_quant, "bnb_4bit_compute_dtype",
                        compute_type(config), "bnb_4bit_quant_storage", "uint8"));
    json_object_set_new(settings, "llm_int8_skip_modules", skipped_modules(config, modules, count));
    json_object_set_new(config, "quantization_config", settings);
}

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
    Parts parts = parts_of(&scheme, &layer->shape);
    if (!order)
        parts.count = STATE;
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
    Parts parts = parts_of(&scheme, &shape);
    parts.parts[STATE].type = NULL;
    /* For sharded training, the same bytes are stored as floats. */
    const StoredPart *codes = part_table_find(table, name, "", PART_APPENDS);
    if (codes && stored_tensor_bytes(&codes->tensor) == part_bytes(&parts.parts[CODES]))
        parts.parts[CODES].type = NULL;
    return stored_layer_take_all(layer, table, &parts, error);
}

static bool find_layers(PartTable *table, const json_t *config G_GNUC_UNUSED, GPtrArray *layers,
                        GError **error)
{
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        const char *name = part->tensor.name;
        const char *state = strstr(name, STATE_TAIL(""));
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
        return part_read_floats(&parts[SCALES], first, count, span->scales, error);

    float levels[SCALE_LEVEL_COUNT];
    if (!part_read(&parts[SCALES], first, span->scale_codes, count, error) ||
        !part_read_floats(&parts[SCALE_LEVELS], 0, G_N_ELEMENTS(levels), levels, error) ||
        !part_read_floats(&parts[RUN_SCALES], first / NESTED_BLOCK,
                          scheme_nested_count(scheme, span->columns, span->count),
                          span->nested_scales, error))
        return false;
    for (size_t i = 0; i < count; i++)
        span->scales[i] = levels[span->scale_codes[i]] * span->nested_scales[i / NESTED_BLOCK] +
                          layer->shared.scale_mean;
    return true;
}

static bool unpack(const StoredLayer *layer, QuantizedSpan *span, GError **error)
{
    const StoredPart *codes = &layer->parts[CODES];
    span->shared = layer->shared;
    if (!read_scales(layer, span, error))
        return false;
    if (layer->scheme.levels == LEVELS_LLM_INT8)
        return part_read_signed(codes, span->first, span->count, 8, span->codes, error);

    size_t size = bit_stream_bytes(span->count, 4);
    g_autofree uint8_t *bytes = g_malloc(size);
    if (!part_read(codes, span->first / 2, bytes, size, error))
        return false;
    swap_nibbles(bytes, size);
    bit_stream_unpack(bytes, span->count, 4, span->codes);
    return true;
}

const Format format_bitsandbytes = {
    .name = "bitsandbytes",
    .container = &container_safetensors,
    .types = TYPE_BIT(TYPE_NF4) | TYPE_BIT(TYPE_FP4) | TYPE_BIT(TYPE_INT8),
    .default_type = TYPE_NF4,
    .needs_config = true,
    .one_width = true,
    .fuses = true,
    .layer_kinds = LINEAR_LAYERS | LAYER_BIT(LAYER_TRANSPOSED),
    .refuses_experts = true,
    .untransposes = true,
    .loaded_by = ENGINE_TRANSFORMERS,
    .choose_scheme = choose_scheme,
    .engines = engines,
    .parts = parts_of,
    .pack = pack,
    .describe = describe,
    .find_layers = find_layers,
    .unpack = unpack,
};
