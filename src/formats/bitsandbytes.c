/* bitsandbytes, for transformers: its codings, and how they are written.
 *
 *   NF4, FP4   weight, U8 with the first code of a pair in the high nibble; weight.absmax, a scale
 *              or its byte for each block; weight.quant_state, a JSON text; and tables of levels
 *   LLM.int8   weight, I8 [N, K]; SCB, each row's scale; weight_format, 0 for plain rows */
#include "formats/bitsandbytes.h"

#include "base/json.h"
#include "formats/module_names.h"
#include "quant/scaled/bit_stream.h"

#include <inttypes.h>
#include <string.h>

enum { LEVEL_COUNT = 16 };

static bool code(const Type *type, const SchemeRequest *request, const Shape *shape,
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

static Parts parts(const QuantScheme *scheme, const Shape *shape)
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
    parts_add(&parts, vector(scheme->levels == LEVELS_NF4 ? BITSANDBYTES_STATE_TAIL("nf4")
                                                          : BITSANDBYTES_STATE_TAIL("fp4"),
                             "U8", strlen(state)));
    parts_add(&parts, vector(".quant_map", "F32", LEVEL_COUNT));
    if (scheme->double_quant) {
        parts_add(&parts,
                  vector(".nested_absmax", "F32", scheme_nested_count(scheme, columns, count)));
        parts_add(&parts, vector(".nested_quant_map", "F32", BITSANDBYTES_SCALE_LEVEL_COUNT));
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
    return part_write(writer, BITSANDBYTES_STATE, 0, state, strlen(state), error) &&
           write_floats(writer, BITSANDBYTES_LEVELS, 0, bnb_levels(scheme->levels), LEVEL_COUNT,
                        error) &&
           (!scheme->double_quant ||
            write_floats(writer, BITSANDBYTES_SCALE_LEVELS, 0, bnb_nested_levels(),
                         BITSANDBYTES_SCALE_LEVEL_COUNT, error));
}

static bool write_scales(const QuantScheme *scheme, const QuantizedSpan *span,
                         const PartWriter *writer, GError **error)
{
    uint64_t first = scheme_scale_count(scheme, span->columns, span->first);
    size_t count = scheme_scale_count(scheme, span->columns, span->count);
    if (!scheme->double_quant)
        return write_floats(writer, BITSANDBYTES_SCALES, first, span->scales, count, error);
    return part_write(writer, BITSANDBYTES_SCALES, first, span->scale_codes, count, error) &&
           write_floats(writer, BITSANDBYTES_RUN_SCALES, first / NESTED_BLOCK, span->nested_scales,
                        scheme_nested_count(scheme, span->columns, span->count), error);
}

static bool pack(const QuantScheme *scheme, const Shape *shape, const QuantizedSpan *span,
                 const PartWriter *writer, GError **error)
{
    if (!write_scales(scheme, span, writer, error))
        return false;
    if (scheme->levels == LEVELS_LLM_INT8)
        return part_write_signed(writer, BITSANDBYTES_CODES, span, error);

    size_t size = bit_stream_bytes(span->count, 4);
    g_autofree uint8_t *bytes = g_malloc(size);
    bit_stream_pack(span->codes, span->count, 4, bytes);
    bitsandbytes_swap_nibbles(bytes, size);
    return part_write(writer, BITSANDBYTES_CODES, span->first / 2, bytes, size, error) &&
           (span->first > 0 || write_state(scheme, shape, &span->shared, writer, error));
}

void bitsandbytes_swap_nibbles(uint8_t *bytes, size_t size)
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
    .code = code,
    .engines = engines,
    .parts = parts,
    .pack = pack,
    .describe = describe,
    .find_layers = bitsandbytes_find_layers,
    .unpack = bitsandbytes_unpack,
};
