#include "plan/options.h"

#include "plan/pattern.h"
#include "plan/preset.h"

#include <math.h>
#include <string.h>

#define RATIO_WHEN_UNREADABLE 0.2

static const char *const *format_names(void)
{
    static const char *const names[] = {"gguf", NULL};
    return names;
}

static const char *const *method_names(void)
{
    static const char *const names[] = {"rtn", "imatrix", NULL};
    return names;
}

static const char *const *switch_names(void)
{
    static const char *const names[] = {"false", "true", NULL};
    return names;
}

static const char *const *type_names(void)
{
    static const char *names[TYPE_ENCODED_COUNT + 1];
    for (TypeId id = 0; id < TYPE_ENCODED_COUNT; id++)
        names[id] = type_get(id)->name;
    return names;
}

static char *refuse_choice(const char *text, const char *what, const char *const *choices,
                           GError **error)
{
    const char *nearest = text_nearest(text, choices);
    g_autofree char *list = g_strjoinv(", ", (char **)choices);
    g_autofree char *guess = nearest ? g_strdup_printf(" (did you mean %s?)", nearest) : NULL;
    status_usage(error, "'%s' is not %s%s; choose from %s", text, what, guess ? guess : "", list);
    return NULL;
}

static char *normalize_preset(const char *text, GPtrArray *warnings G_GNUC_UNUSED, GError **error)
{
    const Preset *preset = preset_named(text);
    return preset ? g_strdup(preset->name)
                  : refuse_choice(text, "a type that quantplan writes", preset_names(), error);
}

static char *normalize_type(const char *text, GPtrArray *warnings G_GNUC_UNUSED, GError **error)
{
    const Type *type = type_named(text);
    if (type && type_can_encode(type))
        return g_strdup(type->name);
    const Preset *preset = preset_named(text);
    if (!preset)
        return refuse_choice(text, "a type that quantplan writes", type_names(), error);
    if (g_str_equal(preset->name, preset->base->name))
        return g_strdup(preset->name);
    status_usage(error, "%s is a mix of types, and a tensor has only one; use %s", preset->name,
                 preset->base->name);
    return NULL;
}

static char *normalize_switch(const char *text, GPtrArray *warnings G_GNUC_UNUSED, GError **error)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        if (g_ascii_strcasecmp(text, words[i]) == 0)
            return g_strdup(words[i % 2]);
    return refuse_choice(text, "a truth value", switch_names(), error);
}

ShortText option_ratio_text(double ratio)
{
    ShortText out;
    g_ascii_formatd(out.text, sizeof out.text, "%.15g", ratio);
    if (g_ascii_strtod(out.text, NULL) != ratio)
        g_ascii_dtostr(out.text, sizeof out.text, ratio);
    return out;
}

static char *normalize_ratio(const char *text, GPtrArray *warnings, GError **error G_GNUC_UNUSED)
{
    char *end;
    double ratio = g_ascii_strtod(text, &end);
    if (end != text && g_str_equal(end + strspn(end, " "), "%")) {
        ratio /= 100;
        end += strlen(end);
    }
    if (end == text || *end || !isfinite(ratio)) {
        ratio = RATIO_WHEN_UNREADABLE;
        warnings_add(warnings,
                     "'%s' is not a number such as 0.3 or 30%%; using a mixed ratio of %g", text,
                     ratio);
    } else if (ratio < 0 || ratio > 1) {
        ratio = CLAMP(ratio, 0, 1);
        warnings_add(warnings, "the mixed ratio %s is outside 0 to 1; using %g%s", text, ratio,
                     ratio == 1 && !strchr(text, '%') ? " (a percentage ends in %)" : "");
    }
    return g_strdup(option_ratio_text(fabs(ratio)).text);
}

static char *normalize_pattern(const char *text, GPtrArray *warnings G_GNUC_UNUSED, GError **error)
{
    g_autoptr(Pattern) pattern = pattern_new(text, error);
    return pattern ? g_strdup(text) : NULL;
}

static char *normalize_rule(const char *text, GPtrArray *warnings, GError **error)
{
    /* The last one, since a regular expression may hold others. */
    const char *equals = strrchr(text, '=');
    if (!equals) {
        status_usage(error, "'%s' names no type; write PATTERN=TYPE, as in down_proj=Q6_K", text);
        return NULL;
    }
    g_autofree char *left = g_strstrip(g_strndup(text, (size_t)(equals - text)));
    g_autofree char *right = g_strstrip(g_strdup(equals + 1));
    g_autofree char *pattern = normalize_pattern(left, warnings, error);
    g_autofree char *type = pattern ? normalize_type(right, warnings, error) : NULL;
    return type ? g_strconcat(pattern, "=", type, NULL) : NULL;
}

const Option options[OPTION_COUNT] = {
    [OPTION_MODEL] = {"model", OPTION_KIND_PATH, "MODEL", "The model; replaces a manifest's",
                      .allowed = "a Hugging Face folder, a .safetensors or .gguf file, or demo"},
    [OPTION_OUTPUT] = {"output", OPTION_KIND_PATH, "FILE", "The file to write",
                       .allowed = "a path in a folder that exists"},
    [OPTION_FORMAT] = {"format", OPTION_KIND_WORD, "NAME", "The kind of file to write",
                       .choices = format_names},
    [OPTION_TYPE] = {"type", OPTION_KIND_WORD, "NAME", "The preset, such as Q4_K_M (the default)",
                     .choices = preset_names, .normalize = normalize_preset},
    [OPTION_PURE] = {"pure", OPTION_KIND_SWITCH, NULL,
                     "Use the preset's base type wherever it fits", .choices = switch_names,
                     .normalize = normalize_switch},
    [OPTION_MIX_RATIO] = {"mix-ratio", OPTION_KIND_NUMBER, "R",
                          "The share of layers raised to the mix type",
                          .allowed = "0 to 1, or a percentage such as 20%",
                          .normalize = normalize_ratio},
    [OPTION_MIX_TYPE] = {"mix-type", OPTION_KIND_WORD, "TYPE",
                         "The type that the mixed ratio raises layers to", .choices = type_names,
                         .normalize = normalize_type},
    [OPTION_MIX_PRIORITY] = {"mix-priority", OPTION_KIND_LIST, "TEXT",
                             "Raise layers whose name holds this text first",
                             .allowed = "any part of a name, or none"},
    [OPTION_METHOD] = {"method", OPTION_KIND_WORD, "NAME",
                       "Round plainly (rtn) or by importance (imatrix)", .choices = method_names},
    [OPTION_IMATRIX] = {"imatrix", OPTION_KIND_PATH, "FILE",
                        "An importance matrix, to spare what matters most",
                        .allowed = "a file from llama-imatrix, in either of its layouts"},
    [OPTION_PRE_TOKENIZER] = {"pre-tokenizer", OPTION_KIND_WORD, "NAME",
                              "llama.cpp's name for the way text is split",
                              .choices = export_pre_tokenizers},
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
    g_autofree char *value = is_path ? g_strdup(text) : g_strstrip(g_strdup(text));
    if (!*value || (!is_path && !g_utf8_validate(value, -1, NULL))) {
        g_autofree char *allowed = option_allowed(id);
        status_usage(error, "the value is %s; it can be %s", *value ? "not UTF-8" : "empty",
                     allowed);
        return NULL;
    }
    if (option->normalize)
        return option->normalize(value, warnings, error);
    if (!option->choices)
        return g_steal_pointer(&value);
    for (const char *const *choice = option->choices(); *choice; choice++)
        if (text_same_word(value, *choice))
            return g_strdup(*choice);
    return refuse_choice(value, text_short("a %s that quantplan supports", option->name).text,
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
    return options[id].kind == OPTION_KIND_PATH &&
           !(id == OPTION_MODEL && g_str_equal(text, MODEL_DEMO));
}
