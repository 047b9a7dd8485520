/* RoPE (Su et al. 2021) rotates pair i of a head's d dimensions by position * base^(-2i / d). Each
 * kind of scaling below follows transformers' modeling_rope_utils.py, and becomes either GGUF keys
 * or a tensor with a divisor for each pair's frequency. */
#include "export/gguf/steps.h"

#include "export/gguf/architecture.h"
#include "export/gguf/tensor_table.h"
#include "model/views/transforms.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define ORIGINAL_CONTEXT "original_max_position_embeddings"
#define COMPRESSED_PARAMETERS "rope_parameters.compress"

typedef struct {
    Export *export;
    const Architecture *architecture;
    JsonSettings *config;
    const char *parameters; /* the key of the object that transformers 5 writes */
    const char *scaling;    /* the key of the object that describes the scaling */
    uint32_t dimensions;    /* those of a head that rotate */
    double base;
    bool compressed; /* the base and the scaling are those of blocks that compress their keys */
} RopeExport;

typedef struct {
    char text[128];
} ConfigKey;

static ConfigKey key_in(const char *object, const char *name)
{
    ConfigKey key;
    g_snprintf(key.text, sizeof key.text, "%s%s%s", object, *object ? "." : "", name);
    return key;
}

static ConfigKey scaling_key(const RopeExport *rope, const char *name)
{
    return key_in(rope->scaling, name);
}

static bool scaling_has(const RopeExport *rope, const char *name)
{
    return settings_get(rope->config, scaling_key(rope, name).text);
}

static double scaling_real(const RopeExport *rope, const char *name, double absent)
{
    return settings_real(rope->config, scaling_key(rope, name).text, absent);
}

/* Where a RoPE setting is: in the scaling's object, in rope_parameters, or at the top level as in
 * older files. */
static ConfigKey moved_key(const RopeExport *rope, const char *name)
{
    ConfigKey in_parameters = key_in(rope->parameters, name);
    if (scaling_has(rope, name))
        return scaling_key(rope, name);
    return settings_get(rope->config, in_parameters.text) ? in_parameters : key_in("", name);
}

static uint32_t context_length(const RopeExport *rope)
{
    return settings_count(rope->config, "max_position_embeddings");
}

/* original_max_position_embeddings. For this setting the top level wins, as in transformers. */
static uint32_t original_context(const RopeExport *rope)
{
    if (settings_get(rope->config, ORIGINAL_CONTEXT))
        return settings_count(rope->config, ORIGINAL_CONTEXT);
    if (scaling_has(rope, ORIGINAL_CONTEXT))
        return settings_count(rope->config, scaling_key(rope, ORIGINAL_CONTEXT).text);
    return context_length(rope);
}

static void set_real(const RopeExport *rope, const char *name, double value)
{
    gguf_set_f32(rope->export->metadata, export_arch_key(rope->export, name), (float)value);
}

static void set_count(const RopeExport *rope, const char *name, uint32_t value)
{
    gguf_set_u32(rope->export->metadata, export_arch_key(rope->export, name), value);
}

static void set_scaling_type(const RopeExport *rope, const char *type)
{
    gguf_set_string(rope->export->metadata, export_arch_key(rope->export, "rope.scaling.type"),
                    type);
}

static void warn(const RopeExport *rope, const char *name, const char *reason)
{
    settings_warn(rope->export->warnings, "rope-differs", rope->config,
                  scaling_key(rope, name).text, reason);
}

static void add_divisors(const RopeExport *rope, const char *name, const float *divisors)
{
    View *view = export_keep(rope->export, view_new_vector(divisors, rope->dimensions / 2));
    export_add_tensor(rope->export,
                      (ExportTensor){.source_name = name, .name = name, .view = view});
}

static void scale_linear(const RopeExport *rope)
{
    set_scaling_type(rope, "linear");
    set_real(rope, "rope.scaling.factor", scaling_real(rope, "factor", 0));
}

static void scale_dynamic(const RopeExport *rope)
{
    warn(rope, "factor",
         "llama.cpp has no dynamic scaling; the file is true to the model up to "
         "max_position_embeddings tokens");
}

/* Llama 3.1 (Grattafiori et al. 2024). A pair that makes at least `high` rotations within the
 * original context keeps its frequency, one that makes at most `low` has it divided by `factor`,
 * and those between are interpolated. */
static void scale_llama3(const RopeExport *rope)
{
    double factor = scaling_real(rope, "factor", 0);
    double low = scaling_real(rope, "low_freq_factor", 0);
    double high = scaling_real(rope, "high_freq_factor", 0);
    double original = original_context(rope);
    if (high < low)
        settings_refuse(rope->config, scaling_key(rope, "high_freq_factor").text,
                        "it cannot be below low_freq_factor; correct it");

    g_autofree float *divisors = g_new(float, rope->dimensions / 2);
    for (uint32_t pair = 0; pair < rope->dimensions / 2; pair++) {
        double rotations = original / (2 * G_PI * pow(rope->base, 2.0 * pair / rope->dimensions));
        double kept = rotations >= high ? 1 : 0;
        if (low < rotations && rotations < high)
            kept = (rotations - low) / (high - low);
        divisors[pair] = (float)(1 / ((1 - kept) / factor + kept));
    }
    add_divisors(rope, "rope_freqs.weight", divisors);
}

static double yarn_magnitude(double factor, double weight)
{
    return factor <= 1 ? 1 : 1 + 0.1 * weight * log(factor);
}

/* transformers reads a weight of 0 as none. */
static double yarn_weight(const RopeExport *rope, const char *name)
{
    const json_t *value = settings_get(rope->config, scaling_key(rope, name).text);
    bool none = !value || (json_is_number(value) && json_number_value(value) == 0);
    return none ? 0 : scaling_real(rope, name, 0);
}

/* YaRN keeps the frequency of the pairs before `first`, and divides it by the whole factor from
 * `last` on. The pair that makes r rotations within the original context L is
 *
 *     d ln(L / (2 pi r)) / (2 ln base)
 *
 * with r = beta_fast for `first`, and r = beta_slow for `last`. */
typedef struct {
    double first, last;
} YarnRamp;

enum { DEFAULT_BETA_FAST = 32, DEFAULT_BETA_SLOW = 1 };

static YarnRamp yarn_ramp(const RopeExport *rope, double beta_fast, double beta_slow, bool truncate)
{
    double rotations = original_context(rope) / (2 * G_PI);
    double pairs = rope->dimensions / (2 * log(rope->base));
    YarnRamp ramp = {pairs * log(rotations / beta_fast), pairs * log(rotations / beta_slow)};
    if (truncate)
        ramp = (YarnRamp){floor(ramp.first), ceil(ramp.last)};
    return (YarnRamp){fmax(ramp.first, 0), fmin(ramp.last, rope->dimensions - 1)};
}

static void add_yarn_divisors(const RopeExport *rope, YarnRamp ramp, double factor)
{
    double length = ramp.last == ramp.first ? 0.001 : ramp.last - ramp.first;
    g_autofree float *divisors = g_new(float, rope->dimensions / 2);
    for (uint32_t pair = 0; pair < rope->dimensions / 2; pair++) {
        double slowed = CLAMP((pair - ramp.first) / length, 0, 1);
        divisors[pair] = (float)(1 / (slowed / factor + 1 - slowed));
    }
    add_divisors(rope, "rope_freqs.weight", divisors);
}

/* For a published ramp that no keys or tensors can make llama.cpp follow. Its flags can, and the
 * command that a job suggests takes them from these keys. */
static void state_ramp(const RopeExport *rope, double beta_fast, double beta_slow)
{
    set_real(rope, "rope.scaling.yarn_beta_fast", beta_fast);
    set_real(rope, "rope.scaling.yarn_beta_slow", beta_slow);
    g_autofree char *reason =
        g_strdup_printf("llama.cpp does not read YaRN's ramp from a %s file; always run it with "
                        "--yarn-beta-fast %g --yarn-beta-slow %g",
                        rope->architecture->name, beta_fast, beta_slow);
    if (!rope->export->only_to_run)
        warn(rope, beta_fast == DEFAULT_BETA_FAST ? "beta_slow" : "beta_fast", reason);
}

/* YaRN (Peng et al. 2023). With m(w) = 1 + 0.1 w ln(factor), transformers multiplies cos and sin by
 *
 *     A = attention_factor, or else m(mscale) / m(mscale_all_dim), or else m(1)
 *
 * and llama.cpp by F m(1), where F is the key attn_factor.
 *
 * An architecture that "scales_scores" also multiplies attention scores by the square of
 * S = m(mscale_all_dim). For it, llama.cpp takes S = A (1 + M ln(factor)), where M is the key
 * yarn_log_multiplier, and A = F unless M is 0. */
static void scale_yarn(const RopeExport *rope)
{
    uint32_t original = original_context(rope);
    double factor = scaling_real(rope, "factor", (double)context_length(rope) / original);

    double mscale = yarn_weight(rope, "mscale");
    double mscale_all_dim = yarn_weight(rope, "mscale_all_dim");
    double built_in = yarn_magnitude(factor, 1);
    double implied = built_in;
    if (mscale > 0 && mscale_all_dim > 0)
        implied = yarn_magnitude(factor, mscale) / yarn_magnitude(factor, mscale_all_dim);
    if (rope->compressed) {
        built_in = 1;
        implied = g_str_equal(rope->scaling, COMPRESSED_PARAMETERS) ? implied : 1;
    }
    double magnitude = scaling_real(rope, "attention_factor", implied);
    if (rope->compressed && magnitude != 1)
        settings_refuse(rope->config, scaling_key(rope, "attention_factor").text,
                        "llama.cpp takes it to be 1 in a %s model; check the value",
                        rope->architecture->name);

    /* llama.cpp reads no ramp from most files, and always rounds its ends. Where it
     * has Llama 3's scaling, it reads each pair's divisor, and so does quantplan's runtime
     * everywhere. */
    double fast = scaling_real(rope, "beta_fast", DEFAULT_BETA_FAST);
    double slow = scaling_real(rope, "beta_slow", DEFAULT_BETA_SLOW);
    bool truncate = settings_flag(rope->config, scaling_key(rope, "truncate").text, true);
    YarnRamp ramp = yarn_ramp(rope, fast, slow, truncate);
    const json_t *description = architecture_part(rope->architecture, "rope");
    YarnRamp assumed = yarn_ramp(rope, DEFAULT_BETA_FAST, DEFAULT_BETA_SLOW, true);
    if (!truncate && !rope->export->only_to_run &&
        json_is_true(json_object_get(description, "rounds_ramp"))) {
        truncate = true;
        ramp = yarn_ramp(rope, fast, slow, truncate);
        warn(rope, "truncate",
             "llama.cpp rounds the ends of YaRN's ramp in every file of this architecture, which "
             "slightly changes some frequencies");
    }
    bool scales_scores = json_is_true(json_object_get(description, "scales_scores"));
    double score_root = yarn_magnitude(factor, mscale_all_dim);
    bool is_assumed = ramp.first == assumed.first && ramp.last == assumed.last;
    if (is_assumed || (truncate && json_is_true(json_object_get(description, "ramp_by_flags")))) {
        if (!is_assumed)
            state_ramp(rope, fast, slow);
        set_scaling_type(rope, "yarn");
        set_real(rope, "rope.scaling.factor", factor);
        set_count(rope, "rope.scaling.original_context_length", original);
        if (scales_scores && factor > 1 && score_root != magnitude) {
            set_real(rope, "rope.scaling.yarn_log_multiplier",
                     (score_root / magnitude - 1) / log(factor));
            built_in = 1;
        }
        if (magnitude != built_in)
            set_real(rope, "rope.scaling.attn_factor", magnitude / built_in);
    } else if (list_has_text(json_object_get(description, "scalings"), "llama3") ||
               rope->export->only_to_run) {
        add_yarn_divisors(rope, ramp, factor);
        set_real(rope, "rope.scaling.attn_factor", magnitude);
        if (scales_scores)
            set_real(rope, "attention.scale",
                     score_root * score_root / sqrt(settings_count(rope->config, "qk_head_dim")));
    } else if (!truncate) {
        settings_refuse(rope->config, scaling_key(rope, "truncate").text,
                        "llama.cpp always rounds the ends of YaRN's ramp in a %s model; choose "
                        "another format, as with --type int8",
                        rope->architecture->name);
    } else {
        const char *name = ramp.first != assumed.first ? "beta_fast" : "beta_slow";
        settings_refuse(
            rope->config, scaling_key(rope, name).text,
            "llama.cpp does not read YaRN's ramp from a %s file; choose another format, "
            "or remove beta_fast and beta_slow and always run llama.cpp with "
            "--yarn-beta-fast %g --yarn-beta-slow %g",
            rope->architecture->name, fast, slow);
    }
}

static void add_longrope_factors(const RopeExport *rope, const char *name, const char *tensor)
{
    ConfigKey key = scaling_key(rope, name);
    const json_t *list = settings_get(rope->config, key.text);
    uint32_t count = rope->dimensions / 2;
    g_autofree float *divisors = g_new0(float, count);
    bool valid = json_array_size(list) == count;
    for (uint32_t i = 0; valid && i < count; i++) {
        double divisor = json_number_value(json_array_get(list, i));
        valid = divisor >= FLT_MIN && divisor <= FLT_MAX;
        divisors[i] = valid ? (float)divisor : 1;
    }
    if (!valid)
        settings_refuse(rope->config, key.text, "it must list %u numbers above 0; correct it",
                        count);
    add_divisors(rope, tensor, divisors);
}

/* LongRoPE (Ding et al. 2024): a divisor for each pair in long contexts and in short ones, and cos
 * and sin times sqrt(1 + ln(factor) / ln(original context)). */
static void scale_longrope(const RopeExport *rope)
{
    uint32_t original = original_context(rope);
    double factor = scaling_real(rope, "factor", (double)context_length(rope) / original);
    double implied = factor <= 1 ? 1 : sqrt(1 + log(factor) / log(original));
    set_count(rope, "rope.scaling.original_context_length", original);
    set_real(rope, "rope.scaling.attn_factor", scaling_real(rope, "attention_factor", implied));
    add_longrope_factors(rope, "long_factor", "rope_factors_long.weight");
    add_longrope_factors(rope, "short_factor", "rope_factors_short.weight");
}

/* Gemma 4's proportional RoPE: the frequencies are those of a whole head, but only the fastest
 * pairs rotate. A huge divisor freezes the others. */
static void scale_proportionally(const RopeExport *rope)
{
    const float frozen = 1e30F;
    double share = scaling_real(rope, "partial_rotary_factor", 1);
    float factor = (float)scaling_real(rope, "factor", 1);
    if (share > 1)
        settings_refuse(rope->config, scaling_key(rope, "partial_rotary_factor").text,
                        "it cannot be above 1; correct it");
    g_autofree float *divisors = g_new(float, rope->dimensions / 2);
    for (uint32_t pair = 0; pair < rope->dimensions / 2; pair++)
        divisors[pair] = pair + 1 <= share * rope->dimensions / 2 ? factor : frozen;
    add_divisors(rope, "rope_freqs.weight", divisors);
}

static const struct {
    const char *name;
    void (*apply)(const RopeExport *rope);
    const char *const *members; /* besides those that every kind may have */
} scalings[] = {
    {"linear", scale_linear, (const char *const[]){NULL}},
    {"dynamic", scale_dynamic, (const char *const[]){NULL}},
    {"llama3", scale_llama3, (const char *const[]){"low_freq_factor", "high_freq_factor", NULL}},
    {"yarn", scale_yarn,
     (const char *const[]){"attention_factor", "mscale", "mscale_all_dim", "beta_fast", "beta_slow",
                           "truncate", "finetuned", NULL}},
    {"longrope", scale_longrope,
     (const char *const[]){"attention_factor", "long_factor", "short_factor", NULL}},
    {"proportional", scale_proportionally, (const char *const[]){NULL}},
};

static void warn_of_unknown_members(const RopeExport *rope, const char *const *known)
{
    static const char *const common[] = {"type",
                                         "rope_type",
                                         "rope_theta",
                                         "factor",
                                         "partial_rotary_factor",
                                         ORIGINAL_CONTEXT,
                                         "mrope_section",
                                         "mrope_interleaved",
                                         "max_position_embeddings",
                                         NULL};
    const char *temperature =
        member_text(architecture_part(rope->architecture, "rope"), "temperature");
    const char *name;
    json_t *value;
    json_object_foreach (settings_get(rope->config, rope->scaling), name, value)
        if (!g_strv_contains(common, name) && !g_strv_contains(known, name) &&
            g_strcmp0(name, temperature) != 0 && !json_is_null(value))
            warn(rope, name, "that is no parameter of this kind of scaling, so it is left out");
}

static void apply_scaling(const RopeExport *rope, const json_t *description)
{
    ConfigKey key = scaling_key(
        rope, scaling_has(rope, "type") && !scaling_has(rope, "rope_type") ? "type" : "rope_type");
    /* A factor without a type is a mistake, and does not mean no scaling. */
    const char *type =
        settings_text(rope->config, key.text, scaling_has(rope, "factor") ? "" : "default");
    bool optional = !json_is_true(json_object_get(description, "always_scaled"));
    const char *alias = member_text(json_object_get(description, "aliases"), type);
    type = alias ? alias : type;
    if (optional && strcmp(type, "default") == 0)
        return;

    g_autoptr(GString) possible = g_string_new(optional ? "default" : "");
    for (size_t i = 0; i < G_N_ELEMENTS(scalings); i++) {
        if (!list_has_text(json_object_get(description, "scalings"), scalings[i].name))
            continue;
        if (strcmp(type, scalings[i].name) == 0) {
            scalings[i].apply(rope);
            warn_of_unknown_members(rope, scalings[i].members);
            return;
        }
        g_string_append_printf(possible, "%s%s", possible->len ? ", " : "", scalings[i].name);
    }
    settings_refuse(rope->config, key.text, "a %s GGUF can hold only these: %s; check the value",
                    rope->architecture->name, possible->str);
}

/* Ministral 3 sharpens its queries each time that the original context has passed. */
static void set_temperature(const RopeExport *rope, const char *name)
{
    double beta = yarn_weight(rope, name);
    if (beta == 0)
        return;
    set_real(rope, "attention.temperature_scale", beta);
    set_count(rope, "rope.scaling.original_context_length", original_context(rope));
}

/* Sliding-window layers have a base of their own, and no scaling. */
static void set_sliding_base(const RopeExport *rope, const char *old_key)
{
    static const char new_key[] = "rope_parameters.sliding_attention.rope_theta";
    static const char type_key[] = "rope_parameters.sliding_attention.rope_type";
    settings_get_typed(rope->config, "rope_parameters.sliding_attention", JSON_OBJECT);
    if (strcmp(settings_text(rope->config, type_key, "default"), "default") != 0)
        settings_refuse(rope->config, type_key,
                        "llama.cpp never scales sliding-window layers; check the value");
    const char *key = settings_get(rope->config, new_key) ? new_key : old_key;
    set_real(rope, "rope.freq_base_swa", settings_real(rope->config, key, 0));
}

/* M-RoPE (Qwen2-VL) assigns pairs to an image's time, height and width. Text has one position for
 * all three, but where the axes take the pairs in turn, llama.cpp does not rotate a pair that
 * none of the sections takes. Qwen3-VL has two such, which hardly turn at all. */
static void set_sections(const RopeExport *rope, const json_t *description)
{
    enum { AXES = 3 };
    const double negligible_frequency = 1e-5; /* in radians for each token */
    const json_t *defaults = json_object_get(description, "sections");
    bool in_turn = !json_is_true(json_object_get(description, "contiguous_sections"));
    ConfigKey key = moved_key(rope, "mrope_section");
    const json_t *stated = settings_get(rope->config, key.text), *list = stated ? stated : defaults;
    int32_t sections[AXES + 1] = {0};
    uint32_t total = 0;
    for (size_t axis = 0; axis < AXES; axis++) {
        json_int_t pairs = json_integer_value(json_array_get(list, axis));
        if (json_array_size(list) != AXES || pairs < 1 || pairs > UINT16_MAX) {
            settings_refuse(rope->config, key.text,
                            "it must list three whole numbers above 0; correct it");
            return;
        }
        sections[axis] = (int32_t)pairs;
        total += (uint32_t)pairs;
    }
    for (uint32_t pair = 0; in_turn && pair < MIN(total, rope->dimensions / 2); pair++)
        if (pair / AXES >= (uint32_t)sections[pair % AXES] &&
            pow(rope->base, -2.0 * pair / rope->dimensions) > negligible_frequency)
            settings_refuse(rope->config, key.text,
                            "llama.cpp turns every pair only if the sections are as even as they "
                            "can be; check the value");
    gguf_set_numbers(rope->export->metadata,
                     export_arch_key(rope->export, "rope.dimension_sections"), GGUF_I32, sections,
                     AXES + 1);
}

static uint32_t rotating_dimensions(const RopeExport *rope, const json_t *description)
{
    bool may_be_partial = json_is_true(json_object_get(description, "partial"));
    ConfigKey key = moved_key(rope, "partial_rotary_factor");
    double share = list_has_text(json_object_get(description, "scalings"), "proportional")
                       ? 1
                       : settings_real(rope->config, key.text, 1);
    double dimensions = floor(settings_count(rope->config, "head_dim") * share);
    const char *stated = member_text(description, "dimensions");
    bool is_known = stated && (settings_get(rope->config, stated) ||
                               json_object_get(rope->config->derived, stated));
    if (is_known && !settings_get(rope->config, key.text)) {
        key = key_in("", stated);
        dimensions = settings_count(rope->config, stated);
        share = dimensions / settings_count(rope->config, "head_dim");
    }
    if (share != 1 && !may_be_partial)
        settings_refuse(rope->config, key.text,
                        "llama.cpp rotates whole heads in a %s model; check the value",
                        rope->architecture->name);
    else if (share > 1 || dimensions < 2 || dimensions > VIEW_MAX_COLUMNS ||
             fmod(dimensions, 2) != 0)
        settings_refuse(rope->config, share == 1 ? "head_dim" : key.text,
                        "an even number of a head's dimensions must rotate, not %.0f; correct it",
                        dimensions);
    return rope->config->problem ? 2 : (uint32_t)dimensions;
}

/* Sliding-window layers may rotate another part of their heads than the others do. */
static void set_sliding_dimensions(const RopeExport *rope, const json_t *description)
{
    RopeExport sliding = *rope;
    sliding.parameters = sliding.scaling = "rope_parameters.sliding_attention";
    uint32_t dimensions = rotating_dimensions(&sliding, description);
    if (json_is_true(json_object_get(description, "sliding_partial")))
        set_count(rope, "rope.dimension_count_swa", dimensions);
    else if (dimensions != rope->dimensions)
        settings_refuse(
            rope->config, moved_key(&sliding, "partial_rotary_factor").text,
            "llama.cpp rotates as much of a head in every layer of a %s model; check the value",
            rope->architecture->name);
}

/* DeepSeek-V4's blocks that do not compress their keys have another base, and no scaling. */
static void set_compressed_base(RopeExport *rope)
{
    static const char type_key[] = "rope_parameters.main.rope_type";
    bool nested = g_str_equal(rope->parameters, COMPRESSED_PARAMETERS);
    if (!g_str_equal(settings_text(rope->config, type_key, "default"), "default"))
        settings_refuse(rope->config, type_key,
                        "llama.cpp never scales sliding-window layers; check the value");
    if (!nested)
        rope->base = settings_real(rope->config, "compress_rope_theta", 0);
    set_real(rope, "attention.compress_rope_freq_base", rope->base);
    set_real(
        rope, "rope.freq_base",
        settings_real(rope->config, nested ? "rope_parameters.main.rope_theta" : "rope_theta", 0));
}

bool rope_export(Export *export, const Architecture *architecture, GError **error)
{
    const json_t *description = architecture_part(architecture, "rope");
    if (!description)
        return true;

    JsonSettings *config = architecture->config;
    RopeExport rope = {.export = export, .architecture = architecture, .config = config};
    const char *sliding_base = member_text(description, "sliding_base");
    settings_get_typed(config, "rope_parameters", JSON_OBJECT);
    rope.parameters = "rope_parameters.full_attention";
    if (!settings_get_typed(config, rope.parameters, JSON_OBJECT))
        rope.parameters = "rope_parameters";
    else if (!sliding_base && settings_get(config, "rope_parameters.sliding_attention"))
        settings_refuse(config, "rope_parameters",
                        "llama.cpp gives all layers of a %s model the same; check the value",
                        architecture->name);
    rope.compressed = json_is_true(json_object_get(description, "compressed"));
    if (rope.compressed && settings_get_typed(config, COMPRESSED_PARAMETERS, JSON_OBJECT))
        rope.parameters = COMPRESSED_PARAMETERS;
    bool old_style = json_object_size(settings_get_typed(config, "rope_scaling", JSON_OBJECT)) > 0;
    rope.scaling = old_style ? "rope_scaling" : rope.parameters;
    rope.base = settings_real(config, moved_key(&rope, "rope_theta").text, 0);
    architecture_select_next(architecture, 0, "full_attention");
    rope.dimensions = rotating_dimensions(&rope, description);
    architecture_select_block(architecture, WHOLE_MODEL);

    set_count(&rope, "rope.dimension_count", rope.dimensions);
    set_real(&rope, "rope.freq_base", rope.base);
    if (rope.compressed)
        set_compressed_base(&rope);
    if (sliding_base)
        set_sliding_base(&rope, sliding_base);
    if (sliding_base && json_is_true(json_object_get(description, "partial")))
        set_sliding_dimensions(&rope, description);
    if (member_text(description, "temperature"))
        set_temperature(&rope, member_text(description, "temperature"));
    if (json_object_get(description, "sections"))
        set_sections(&rope, description);
    apply_scaling(&rope, description);
    return settings_ok(config, error);
}
