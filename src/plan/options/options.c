#include "plan/options/options.h"

#include "calib/calibration.h"
#include "calib/data/corpus.h"
#include "plan/options/gguf_overrides.h"
#include "plan/options/pattern.h"
#include "plan/select/preset.h"

#include <math.h>
#include <string.h>

#define ANY_SIZE "a size such as 4GiB"
#define RATIO_WHEN_UNREADABLE 0.2
enum { MAX_SAMPLES = 1 << 20, SMALLEST_SHARD = 1000000 };
enum { MAX_EFFORT = 8, MAX_CONTEXT = 1 << 24, MAX_BITS = 64 };

#define CHOICES(function, ...)                                                                     \
    static const char *const *function(void)                                                       \
    {                                                                                              \
        static const char *const names[] = {__VA_ARGS__, NULL};                                    \
        return names;                                                                              \
    }

/* Where there is an enum, these are in its order. */
CHOICES(switch_names, "false", "true")
CHOICES(method_names, "auto", "rtn", "imatrix", "awq", "gptq", "qat", "best")
CHOICES(order_names, "spread", "error", "sensitivity")
CHOICES(cache_names, "f16", "bf16", "f32", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")
CHOICES(scheme_names, "symmetric", "asymmetric", "dynamic")
CHOICES(granularity_names, "per_tensor", "per_channel", "per_group", "per_block")
CHOICES(range_names, "mse", "minmax", "percentile", "histogram", "entropy", "moving_average")
CHOICES(activation_names, "dynamic", "static")
CHOICES(awq_version_names, "gemm", "gemv")
CHOICES(precision_names, "auto", "float32")
/* The types that do well without an importance matrix, which a projector never has. */
CHOICES(mmproj_names, "auto", "none", "F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K", "Q5_1", "Q5_0",
        "Q4_K", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS")
CHOICES(dtype_names, "F16", "BF16", "F32")

static const char *const *type_names(void)
{
    static const char *names[TYPE_NAMED_COUNT + 1];
    for (TypeId id = 0, count = 0; id < TYPE_NAMED_COUNT; id++)
        if (type_can_plan(type_get(id)))
            names[count++] = type_get(id)->name;
    return names;
}

char *option_refuse_choice(const char *text, const char *what, const char *const *choices,
                           GError **error)
{
    const char *nearest = text_nearest(text, choices);
    g_autofree char *list = g_strjoinv(", ", (char **)choices);
    g_autofree char *guess = nearest ? g_strdup_printf(" (did you mean %s?)", nearest) : NULL;
    status_usage(error, "'%s' is not %s%s; choose from %s", text, what, guess ? guess : "", list);
    return NULL;
}

/* Other tools' names for what takes several options here. A suggestion by spelling would be one
 * of ComfyUI's types. */
static const char *recipe_called(const char *text)
{
    static const char *const recipes[][2] = {
        {"w4a16", "type int4"},
        {"w4a16_asym", "type int4 with scheme asymmetric"},
        {"w8a16", "type int8"},
        {"w8a8", "type int8 with scheme dynamic"},
        {"fp8_dynamic", "type fp8"},
        {"fp8_block", "type fp8 with granularity per_block"},
        {"awq", "format awq"},
        {"mlx", "format mlx"},
        {"nvfp4a16", "type nvfp4"},
        {"mxfp4a16", "type mxfp4"},
        {"gptq", "type int4 with method gptq"},
        {"fp8_e4m3fn", "type fp8, with format comfyui for ComfyUI"},
        {"fp8_scaled", "type fp8 with format comfyui"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(recipes); i++)
        if (text_same_word(text, recipes[i][0]))
            return recipes[i][1];
    return NULL;
}

/* Publishers' names for a preset whose embedding and output layer are Q8_0. A suggestion by
 * spelling would be a preset of another width. */
static const char *preset_enlarged_as(const char *text)
{
    static const char *const names[][2] = {{"Q2_K_L", "Q2_K"},
                                           {"Q3_K_XL", "Q3_K_L"},
                                           {"Q4_K_L", "Q4_K_M"},
                                           {"Q5_K_L", "Q5_K_M"},
                                           {"Q6_K_L", "Q6_K"}};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (text_same_word(text, names[i][0]))
            return names[i][1];
    return NULL;
}

static char *normalize_preset(const char *text, GError **error)
{
    const Preset *preset = preset_named(text);
    if (preset)
        return g_strdup(preset->name);
    if (preset_enlarged_as(text))
        status_usage(error,
                     "'%s' is not a preset; files of that name are usually --type %s --set "
                     "token_embd=Q8_0 --set output=Q8_0",
                     text, preset_enlarged_as(text));
    else if (g_regex_match_simple("^UD-|^Q[2-8]_K_XL$", text, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        status_usage(error,
                     "'%s' is not a preset, but a publisher's own mix for each model; give that "
                     "file's size to --size, with --method imatrix",
                     text);
    else if (recipe_called(text))
        status_usage(error, "'%s' is not a type here; ask for %s", text, recipe_called(text));
    else
        option_refuse_choice(text, "a type that quantplan writes", preset_names(), error);
    return NULL;
}

static char *normalize_type(const char *text, GError **error)
{
    const Type *type = type_named(text);
    if (type && type_can_plan(type))
        return g_strdup(type->name);
    const Preset *preset = preset_named(text);
    if (!preset || preset->copies)
        return option_refuse_choice(text, "a type that quantplan writes", type_names(), error);
    if (g_str_equal(preset->name, preset->base->name))
        return g_strdup(preset->name);
    status_usage(error, "%s is a mix of types, and a tensor has only one; use %s", preset->name,
                 preset->base->name);
    return NULL;
}

static char *normalize_switch(const char *text, GError **error)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off",
                                        "on",    "0",    "1",  "n",   "y"};
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        if (g_ascii_strcasecmp(text, words[i]) == 0)
            return g_strdup(words[i % 2]);
    return option_refuse_choice(text, "a boolean", switch_names(), error);
}

ShortText option_ratio_text(double ratio)
{
    ShortText out;
    g_ascii_formatd(out.text, sizeof out.text, "%.15g", ratio);
    if (g_ascii_strtod(out.text, NULL) != ratio)
        g_ascii_dtostr(out.text, sizeof out.text, ratio);
    return out;
}

/* A bad ratio is only warned of. */
static char *normalize_ratio(const char *text, GPtrArray *warnings)
{
    char *end;
    double ratio = g_ascii_strtod(text, &end);
    if (end != text && g_str_equal(end + strspn(end, " "), "%")) {
        ratio /= 100;
        end += strlen(end);
    }
    if (end == text || *end || !isfinite(ratio)) {
        ratio = RATIO_WHEN_UNREADABLE;
        warnings_add(warnings, "bad-mix-ratio",
                     "'%s' is not a number such as 0.3 or 30%%; using a mixed ratio of %g", text,
                     ratio);
    } else if (ratio < 0 || ratio > 1) {
        ratio = CLAMP(ratio, 0, 1);
        warnings_add(warnings, "bad-mix-ratio", "the mixed ratio %s is outside 0 to 1; using %g%s",
                     text, ratio,
                     ratio == 1 && !strchr(text, '%') ? " (a percentage ends in %)" : "");
    }
    return g_strdup(option_ratio_text(fabs(ratio)).text);
}

static char *whole_number(const char *text, size_t max, GError **error)
{
    guint64 number;
    if (g_ascii_string_to_unsigned(text, 10, 1, max, &number, NULL))
        return g_strdup_printf("%u", (unsigned)number);
    status_usage(error, "'%s' is not a whole number from 1 to %zu", text, max);
    return NULL;
}

static char *normalize_context(const char *text, GError **error)
{
    char *end;
    guint64 count = g_ascii_strtoull(text, &end, 10);
    if (g_ascii_strcasecmp(end, "k") != 0 || count == 0 || count > MAX_CONTEXT / 1024)
        return whole_number(text, MAX_CONTEXT, error);
    status_usage(error, "'%s' is not a whole number; did you mean %u?", text,
                 (unsigned)count * 1024);
    return NULL;
}

static char *normalize_bits(const char *text, GError **error)
{
    char *end;
    double bits = g_ascii_strtod(text, &end);
    if (!*end && bits > 0 && bits <= MAX_BITS)
        return g_strdup(option_ratio_text(bits).text);
    status_usage(error, "'%s' is not %s", text, options[OPTION_BPW].allowed);
    return NULL;
}

static char *normalize_percentile(const char *text, GError **error)
{
    char *end;
    double percentile = g_ascii_strtod(text, &end);
    if ((!*end || g_str_equal(end, "%")) && percentile > 50 && percentile <= 100)
        return g_strdup(option_ratio_text(percentile).text);
    status_usage(error, "'%s' is not a percentile above 50 and at most 100, such as 99.99", text);
    return NULL;
}

/* "4G" is decimal in some tools and binary in others. */
static char *refuse_size(const char *text, const char *allowed, GError **error)
{
    uint64_t bytes;
    g_autofree char *binary = g_strconcat(text, "iB", NULL);
    if (text_parse_bytes(binary, &bytes))
        status_usage(error, "'%s' could be %sB or %s; write one of those", text, text, binary);
    else
        status_usage(error, "'%s' is not %s", text, allowed);
    return NULL;
}

static char *normalize_split(const char *text, GError **error)
{
    uint64_t bytes;
    return text_parse_bytes(text, &bytes) && bytes >= SMALLEST_SHARD
               ? g_strdup(text)
               : refuse_size(text, options[OPTION_SPLIT_SIZE].allowed, error);
}

static char *normalize_size(const char *text, GError **error)
{
    uint64_t bytes;
    return text_parse_bytes(text, &bytes) ? g_strdup(text) : refuse_size(text, ANY_SIZE, error);
}

static char *normalize_dtype(const char *text, GError **error)
{
    const Preset *preset = preset_named(text);
    return preset && !preset->copies && preset->base->kind == TYPE_KIND_FLOAT
               ? g_strdup(preset->name)
               : option_refuse_choice(text, "a float type", dtype_names(), error);
}

static char *normalize_mmproj(const char *text, GError **error)
{
    for (const char *const *name = mmproj_names(); *name; name++)
        if (text_same_word(text, *name))
            return g_strdup(*name);
    if (g_str_has_suffix(text, ".gguf")) {
        status_usage(error,
                     "'%s' is a file, but this takes a type, such as F16, or auto or none; the "
                     "projector is made from the model's folder, and written beside the output",
                     text);
        return NULL;
    }
    return option_refuse_choice(text, "a type for a projector", mmproj_names(), error);
}

static char *normalize_family(const char *text, GError **error)
{
    if (option_is_path(OPTION_FAMILY, text))
        return g_strdup(text);
    g_autofree char *word = g_strdelimit(g_strdup(text), " ", '_');
    for (const char *const *name = export_families(); *name; name++)
        if (text_same_word(word, *name))
            return g_strdup(*name);
    return option_refuse_choice(text, "a family or a .json file of them", export_families(), error);
}

static char *normalize_pattern(const char *text, GError **error)
{
    g_autoptr(Pattern) pattern = pattern_new(text, error);
    return pattern ? g_strdup(text) : NULL;
}

static char *normalize_rule(const char *text, GError **error)
{
    /* The last one, since a regular expression may hold others. */
    const char *equals = strrchr(text, '=');
    if (!equals) {
        status_usage(error, "'%s' names no type; write PATTERN=TYPE, as in down_proj=Q6_K", text);
        return NULL;
    }
    g_autofree char *left = g_strstrip(g_strndup(text, (size_t)(equals - text)));
    g_autofree char *right = g_strstrip(g_strdup(equals + 1));
    g_autofree char *pattern = normalize_pattern(left, error);
    g_autofree char *type = pattern ? normalize_type(right, error) : NULL;
    return type ? g_strconcat(pattern, "=", type, NULL) : NULL;
}

#define SWITCH .choices = switch_names, .normalize = normalize_switch

const Option options[OPTION_COUNT] = {
    [OPTION_MODEL] = {"model", OPTION_KIND_PATH, "MODEL", "The model; replaces a manifest's",
                      .allowed =
                          "a Hugging Face folder or id, a .safetensors or .gguf file, or demo"},
    [OPTION_OUTPUT] = {"output", OPTION_KIND_PATH, "PATH", "The file or folder to write",
                       .allowed = "a path in a folder that exists"},
    [OPTION_PARENTS] = {"parents", OPTION_KIND_SWITCH, NULL,
                        "Create the folders that lead to the output", SWITCH},
    [OPTION_SPLIT_SIZE] = {"split-size", OPTION_KIND_WORD, "SIZE", "The largest size of a shard",
                           .allowed = "a size such as 5GB or 500MiB, of at least 1MB",
                           .normalize = normalize_split},
    [OPTION_SHARDS] = {"shards", OPTION_KIND_NUMBER, "N", "Split the weights into N even shards",
                       .allowed = "1 to 65535", .max = MAX_SHARDS},
    [OPTION_REUSE] = {"reuse", OPTION_KIND_PATH, "OLD", "Copy unchanged tensors from this output",
                      .allowed = "a file or folder that quantplan wrote from this model"},
    [OPTION_FORMAT] = {"format", OPTION_KIND_WORD, "NAME",
                       "The format; by default it follows the type", .choices = format_names},
    [OPTION_TYPE] = {"type", OPTION_KIND_WORD, "NAME",
                     "The preset or type: Q4_K_M (default), int4, ...", .choices = preset_names,
                     .normalize = normalize_preset},
    [OPTION_ALSO_TYPE] = {"also-type", OPTION_KIND_LIST, "NAME",
                          "Write this type too, as does --type A,B", .choices = preset_names,
                          .normalize = normalize_preset},
    [OPTION_PURE] = {"pure", OPTION_KIND_SWITCH, NULL,
                     "Use the preset's base type wherever it fits", SWITCH},
    [OPTION_QUANTIZE] = {"quantize", OPTION_KIND_SWITCH, NULL,
                         "When off, every tensor keeps its type", SWITCH},
    [OPTION_SIZE] = {"size", OPTION_KIND_WORD, "SIZE", "The best mix of types within this size",
                     .allowed = ANY_SIZE, .normalize = normalize_size},
    [OPTION_BPW] = {"bpw", OPTION_KIND_NUMBER, "BITS", "The best mix within these bits per weight",
                    .allowed = "a number above 0 and at most 64, such as 4.25",
                    .normalize = normalize_bits},
    [OPTION_FIT] = {"fit", OPTION_KIND_WORD, "SIZE",
                    "The best mix that llama.cpp runs in this memory", .allowed = ANY_SIZE,
                    .normalize = normalize_size},
    [OPTION_RAM] = {"ram", OPTION_KIND_WORD, "SIZE",
                    "With --fit, the system memory for the experts", .allowed = ANY_SIZE,
                    .normalize = normalize_size},
    [OPTION_CONTEXT] = {"context", OPTION_KIND_NUMBER, "N", "The tokens that --fit leaves room for",
                        .allowed = "a whole number", .normalize = normalize_context},
    [OPTION_CACHE_TYPE] = {"cache-type", OPTION_KIND_WORD, "TYPE",
                           "The type of the KV cache under --fit", .choices = cache_names},
    [OPTION_MIX_RATIO] = {"mix-ratio", OPTION_KIND_NUMBER, "R",
                          "The share of matrices raised to the mix type",
                          .allowed = "0 to 1, or a percentage such as 20%"},
    [OPTION_MIX_TYPE] = {"mix-type", OPTION_KIND_WORD, "TYPE",
                         "The type that the mixed ratio raises matrices to", .choices = type_names,
                         .normalize = normalize_type},
    [OPTION_MIX_PRIORITY] = {"mix-priority", OPTION_KIND_LIST, "TEXT",
                             "Raise matrices with this in their name first",
                             .allowed = "any part of a name, or none"},
    [OPTION_MIX_ORDER] = {"mix-order", OPTION_KIND_WORD, "NAME",
                          "Raise matrices evenly, by error or by sensitivity",
                          .choices = order_names},
    [OPTION_SCHEME] = {"scheme", OPTION_KIND_WORD, "NAME",
                       "Symmetric or asymmetric integers, or dynamic", .choices = scheme_names},
    [OPTION_GRANULARITY] = {"granularity", OPTION_KIND_WORD, "NAME", "Which weights share a scale",
                            .choices = granularity_names},
    [OPTION_GROUP_SIZE] = {"group-size", OPTION_KIND_NUMBER, "N", "The weights in a group",
                           .allowed = "1 to 8192; most engines take 32, 64 or 128",
                           .max = MAX_GROUP_SIZE},
    [OPTION_DOUBLE_QUANT] = {"double-quant", OPTION_KIND_SWITCH, NULL,
                             "Quantize the groups' scales too", SWITCH},
    [OPTION_RANGE] = {"range", OPTION_KIND_WORD, "NAME", "How the clipping range is chosen",
                      .choices = range_names},
    [OPTION_PERCENTILE] = {"percentile", OPTION_KIND_NUMBER, "P", "Where the percentile range ends",
                           .allowed = "above 50, and at most 100",
                           .normalize = normalize_percentile},
    [OPTION_ACTIVATIONS] = {"activations", OPTION_KIND_WORD, "NAME",
                            "Quantize activations: dynamic or static", .choices = activation_names},
    [OPTION_AWQ_VERSION] = {"awq-version", OPTION_KIND_WORD, "NAME", "The awq format's packing",
                            .choices = awq_version_names},
    [OPTION_DTYPE] = {"dtype", OPTION_KIND_WORD, "TYPE", "The type of the tensors that stay float",
                      .choices = dtype_names, .normalize = normalize_dtype},
    [OPTION_METHOD] = {"method", OPTION_KIND_WORD, "NAME",
                       "auto, rtn, imatrix, awq, gptq, qat or best", .choices = method_names},
    [OPTION_EFFORT] = {"effort", OPTION_KIND_NUMBER, "N",
                       "Spend about N times as long, for less quality loss", .allowed = "1 to 8",
                       .max = MAX_EFFORT},
    [OPTION_IMATRIX] = {"imatrix", OPTION_KIND_PATH, "FILE",
                        "An importance matrix to weight the errors by",
                        .allowed = "a file from quantplan calibrate or llama-imatrix"},
    [OPTION_CALIBRATION] = {"calibration", OPTION_KIND_PATH, "FILE",
                            "Text to calibrate on, or self for the model's own",
                            .allowed =
                                "a file, folder or pipe of text, JSON or CSV; built-in or self"},
    [OPTION_SAMPLES] = {"samples", OPTION_KIND_NUMBER, "N",
                        "Sequences of 512 tokens to calibrate on", .allowed = "a whole number",
                        .max = MAX_SAMPLES},
    [OPTION_BATCH_SIZE] = {"batch-size", OPTION_KIND_NUMBER, "N", "Sequences in each batch",
                           .allowed = "a whole number", .max = MAX_SAMPLES},
    [OPTION_MEMORY] = {"memory", OPTION_KIND_WORD, "SIZE",
                       "The memory for activations, or for --stream", .allowed = ANY_SIZE,
                       .normalize = normalize_size},
    [OPTION_PRECISION] = {"precision", OPTION_KIND_WORD, "NAME",
                          "Run in BF16 if the CPU has it (auto), or float32",
                          .choices = precision_names},
    [OPTION_KEEP_TEMP] = {"keep-temp", OPTION_KIND_SWITCH, NULL,
                          "Keep calibration's working folder", SWITCH},
    [OPTION_PRE_TOKENIZER] = {"pre-tokenizer", OPTION_KIND_WORD, "NAME",
                              "llama.cpp's name for the way text is split",
                              .choices = export_pre_tokenizers},
    [OPTION_MMPROJ] = {"mmproj", OPTION_KIND_WORD, "TYPE",
                       "The vision projector: auto (floats), none or a type",
                       .choices = mmproj_names, .normalize = normalize_mmproj},
    [OPTION_FAMILY] = {"family", OPTION_KIND_WORD, "NAME",
                       "The ComfyUI model family, or a file of them", .choices = export_families,
                       .normalize = normalize_family},
    [OPTION_STREAM] = {"stream", OPTION_KIND_SWITCH, NULL,
                       "Convert from the hub without storing the source", SWITCH},
    [OPTION_PRUNE_LAYERS] = {"prune-layers", OPTION_KIND_WORD, "LIST",
                             "Remove these blocks, and renumber the rest",
                             .allowed = "numbers from 0 and ranges, such as 3,20-23",
                             .normalize = overrides_normalize_blocks},
    [OPTION_MULTI_TOKEN_HEAD] = {"multi-token-head", OPTION_KIND_SWITCH, NULL,
                                 "Keep the head that drafts tokens, or leave it out", SWITCH},
    [OPTION_OVERRIDE_KV] = {"override-kv", OPTION_KIND_LIST, "KEY=VALUE",
                            "Set metadata, as in general.name=str:Mine",
                            .allowed = "a key, =, then int:, float:, bool: or str: and the value",
                            .normalize = overrides_normalize_kv},
    [OPTION_IMATRIX_ONLY] = {"imatrix-only", OPTION_KIND_LIST, "TEXT",
                             "Use only the matrix's entries with this text",
                             .allowed = "any part of a GGUF name"},
    [OPTION_IMATRIX_SKIP] = {"imatrix-skip", OPTION_KIND_LIST, "TEXT",
                             "Leave out the matrix's entries with this text",
                             .allowed = "any part of a GGUF name"},
    [OPTION_LORA] = {"lora", OPTION_KIND_LIST, "FILE[:STRENGTH]", "Merge a LoRA while converting",
                     .allowed = "a .safetensors file or PEFT folder, then perhaps :STRENGTH"},
    [OPTION_EXCLUDE] = {"exclude", OPTION_KIND_RULES, "PATTERN",
                        "Keep matching tensors in the source's type",
                        .allowed = "whole parts of a name, with * for any text and [0-3,7] for "
                                   "numbers, or re:REGEX",
                        .normalize = normalize_pattern},
    [OPTION_SET] = {"set", OPTION_KIND_RULES, "PATTERN=TYPE",
                    "Give matching tensors a type; the last match wins",
                    .allowed = "a pattern as for exclude, then = and a type, as in down_proj=Q6_K",
                    .normalize = normalize_rule},
};

char *option_normalize(OptionId id, const char *text, GPtrArray *warnings, GError **error)
{
    const Option *option = &options[id];
    bool is_path = option->kind == OPTION_KIND_PATH;
    bool keeps_spaces = is_path || id == OPTION_OVERRIDE_KV;
    g_autofree char *value = keeps_spaces ? g_strdup(text) : g_strstrip(g_strdup(text));
    if (!*value || (!is_path && !g_utf8_validate(value, -1, NULL))) {
        g_autofree char *allowed = option_allowed(id);
        status_usage(error, "the value is %s; it can be %s", *value ? "not UTF-8" : "empty",
                     allowed);
        return NULL;
    }
    if (id == OPTION_MIX_RATIO)
        return normalize_ratio(value, warnings);
    if (option->max)
        return whole_number(value, option->max, error);
    if (option->normalize)
        return option->normalize(value, error);
    if (!option->choices)
        return g_steal_pointer(&value);
    for (const char *const *choice = option->choices(); *choice; choice++)
        if (text_same_word(value, *choice))
            return g_strdup(*choice);
    return option_refuse_choice(value,
                                text_short("a%s %s that quantplan supports",
                                           strchr("aeiou", *option->name) ? "n" : "", option->name)
                                    .text,
                                option->choices(), error);
}

char *option_allowed(OptionId id)
{
    const Option *option = &options[id];
    return option->choices ? g_strjoinv(", ", (char **)option->choices())
                           : g_strdup(option->allowed);
}

ShortText option_key(OptionId id)
{
    ShortText key = text_short("%s", options[id].name);
    g_strdelimit(key.text, "-", '_');
    return key;
}

bool option_is_path(OptionId id, const char *text)
{
    if (id == OPTION_FAMILY)
        return g_regex_match_simple("/|\\.json$", text, G_REGEX_CASELESS | G_REGEX_RAW, 0);
    if (id == OPTION_CALIBRATION)
        return corpus_path(text) && !g_str_equal(text, CALIBRATION_SELF);
    return id == OPTION_LORA || (options[id].kind == OPTION_KIND_PATH &&
                                 !(id == OPTION_MODEL && g_str_equal(text, MODEL_DEMO)));
}
