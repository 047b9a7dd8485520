/* Each kind of RoPE scaling follows transformers' modeling_rope_utils.py, and becomes either GGUF
 * keys or a tensor with a divisor for each pair's frequency. */
#include "export/gguf/rope/rope.h"

#include "model/views/transforms.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define ORIGINAL_CONTEXT "original_max_position_embeddings"

static double scaling_real(const RopeExport *rope, const char *name, double absent)
{
    return settings_real(rope->config, scaling_key(rope, name).text, absent);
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
    rope_set_real(rope, "rope.scaling.factor", scaling_real(rope, "factor", 0));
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
    if (ramp.first == assumed.first && ramp.last == assumed.last) {
        set_scaling_type(rope, "yarn");
        rope_set_real(rope, "rope.scaling.factor", factor);
        rope_set_count(rope, "rope.scaling.original_context_length", original);
        if (scales_scores && factor > 1 && score_root != magnitude) {
            rope_set_real(rope, "rope.scaling.yarn_log_multiplier",
                          (score_root / magnitude - 1) / log(factor));
            built_in = 1;
        }
        if (magnitude != built_in)
            rope_set_real(rope, "rope.scaling.attn_factor", magnitude / built_in);
    } else if (list_has_text(json_object_get(description, "scalings"), "llama3") ||
               rope->export->only_to_run) {
        add_yarn_divisors(rope, ramp, factor);
        rope_set_real(rope, "rope.scaling.attn_factor", magnitude);
        if (scales_scores)
            rope_set_real(rope, "attention.scale",
                          score_root * score_root /
                              sqrt(settings_count(rope->config, "qk_head_dim")));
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
    rope_set_count(rope, "rope.scaling.original_context_length", original);
    rope_set_real(rope, "rope.scaling.attn_factor",
                  scaling_real(rope, "attention_factor", implied));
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

void rope_apply_scaling(const RopeExport *rope, const json_t *description)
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

void rope_set_temperature(const RopeExport *rope, const char *name)
{
    double beta = yarn_weight(rope, name);
    if (beta == 0)
        return;
    rope_set_real(rope, "attention.temperature_scale", beta);
    rope_set_count(rope, "rope.scaling.original_context_length", original_context(rope));
}
