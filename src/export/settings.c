#include "export/settings.h"

#include <float.h>
#include <math.h>
#include <string.h>

JsonSettings *settings_new(const Model *model, const char *name, json_t *values)
{
    JsonSettings *settings = g_new0(JsonSettings, 1);
    settings->path = model_file_path(model, name);
    settings->values = values;
    return settings;
}

JsonSettings *settings_read(const Model *model, const char *name, GError **error)
{
    json_t *values = NULL;
    return model_read_json(model, name, &values, error) ? settings_new(model, name, values) : NULL;
}

void settings_free(JsonSettings *settings)
{
    if (!settings)
        return;
    g_free(settings->path);
    json_decref(settings->values);
    g_clear_error(&settings->problem);
    g_free(settings);
}

bool settings_ok(const JsonSettings *settings, GError **error)
{
    return !settings->problem || status_fail(error, "%s", settings->problem->message);
}

json_t *settings_get(const JsonSettings *settings, const char *key)
{
    g_auto(GStrv) parts = g_strsplit(key, ".", -1);
    json_t *value = settings->values;
    for (char **part = parts; *part; part++)
        value = json_object_get(value, *part);
    return json_is_null(value) ? NULL : value;
}

static char *settings_complaint(const JsonSettings *settings, const char *key, const char *reason)
{
    enum { LONGEST_SHOWN = 60 };
    json_t *value = settings_get(settings, key);
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    const char *shown = text ? text : "not set";
    char *complaint =
        g_strdup_printf("%s: %s is %.*s%s, but %s", settings->path, key, LONGEST_SHOWN, shown,
                        strlen(shown) > LONGEST_SHOWN ? "..." : "", reason);
    free(text);
    return complaint;
}

void settings_refuse(JsonSettings *settings, const char *key, const char *format, ...)
{
    if (settings->problem)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *reason = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *complaint = settings_complaint(settings, key, reason);
    status_fail(&settings->problem, "%s", complaint);
}

json_t *settings_get_typed(JsonSettings *settings, const char *key, json_type type)
{
    json_t *value = settings_get(settings, key);
    if (!value || json_typeof(value) == type)
        return value;
    static const char *const kinds[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list", [JSON_STRING] = "a string"};
    settings_refuse(settings, key, "it must be %s; correct it", kinds[type]);
    return NULL;
}

bool settings_flag(JsonSettings *settings, const char *key, bool absent)
{
    json_t *value = settings_get(settings, key);
    if (value && !json_is_boolean(value))
        settings_refuse(settings, key, "it must be true or false; correct it");
    return value ? json_is_true(value) : absent;
}

const char *settings_text(JsonSettings *settings, const char *key, const char *absent)
{
    json_t *value = settings_get_typed(settings, key, JSON_STRING);
    return value ? json_string_value(value) : absent;
}

double settings_real(JsonSettings *settings, const char *key, double absent)
{
    json_t *value = settings_get(settings, key);
    double real = value ? json_number_value(value) : absent;
    if (real >= FLT_MIN && real <= FLT_MAX)
        return real;
    settings_refuse(settings, key, "it must be a number above 0; correct it");
    return 1;
}

static bool is_count(double number)
{
    return number >= 1 && number <= UINT32_MAX && number == floor(number);
}

/* A token's id is the one kind of count that may be 0. */
static bool is_token_zero(const char *key, const json_t *value)
{
    return g_str_has_suffix(key, "_token_id") && json_is_integer(value) &&
           json_integer_value(value) == 0;
}

/* A formula's number, or the value of its key, which may be derived by another formula. */
static double operand(JsonSettings *settings, const char *word)
{
    if (g_ascii_isdigit(*word))
        return g_ascii_strtod(word, NULL);
    json_t *value = settings_get(settings, word);
    /* Where transformers needs one of several end tokens, it takes the first. */
    if (g_str_equal(word, "eos_token_id") && json_array_size(value) > 0)
        value = json_array_get(value, 0);
    const char *formula = json_string_value(json_object_get(settings->derived, word));
    if (!value && formula)
        return settings_count(settings, formula);
    if (is_count(json_number_value(value)) || is_token_zero(word, value))
        return json_number_value(value);
    settings_refuse(settings, word, "it must be a whole number from 1 to %u; correct it",
                    UINT32_MAX);
    return 1;
}

uint32_t settings_count(JsonSettings *settings, const char *formula)
{
    g_auto(GStrv) words = g_strsplit(formula, " ", -1);
    double sum = 0;
    double term = operand(settings, words[0]);
    for (char **word = words + 1; *word; word += 2) {
        double next = operand(settings, word[1]);
        if (**word == '+' || **word == '-') {
            sum += term;
            term = **word == '+' ? next : -next;
        } else {
            term = **word == '*' ? term * next : trunc(term / next);
        }
    }
    sum += term;
    if (is_count(sum))
        return (uint32_t)sum;
    if (!settings->problem)
        status_fail(&settings->problem, "%s: %s comes to %.0f, which no model has; correct it",
                    settings->path, formula, sum);
    return 1;
}

uint32_t settings_count_or_id(JsonSettings *settings, const char *formula)
{
    return is_token_zero(formula, settings_get(settings, formula))
               ? 0
               : settings_count(settings, formula);
}

static bool passes(JsonSettings *settings, const char *test)
{
    const char *rest = strchr(test, ' ');
    if (!rest)
        return settings_flag(settings, test, false);
    if (g_str_has_prefix(test, "not "))
        return !settings_flag(settings, rest + 1, false);
    if (g_str_has_prefix(test, "has "))
        return settings_get(settings, rest + 1);
    if (g_str_has_prefix(test, "lacks "))
        return !settings_get(settings, rest + 1);
    if (g_str_has_prefix(test, "any "))
        return json_array_size(settings_get_typed(settings, rest + 1, JSON_ARRAY)) > 0;

    if (g_str_has_prefix(rest, " is ")) {
        g_autofree char *key = g_strndup(test, (size_t)(rest - test));
        return g_strcmp0(settings_text(settings, key, NULL), rest + strlen(" is ")) == 0;
    }
    const char *verb = strstr(test, " divides ");
    if (verb) {
        g_autofree char *formula = g_strndup(test, (size_t)(verb - test));
        uint32_t divisor = settings_count(settings, formula);
        return settings_count(settings, verb + strlen(" divides ")) % divisor == 0;
    }

    const char *sign = test + strcspn(test, "=!<");
    g_autofree char *left_formula = g_strndup(test, (size_t)(sign - test) - 1);
    uint32_t left = settings_count_or_id(settings, left_formula);
    uint32_t right = settings_count_or_id(settings, sign + strspn(sign, "=!< "));
    return *sign == '<' ? left < right : (left == right) == (*sign == '=');
}

bool settings_hold(JsonSettings *settings, const char *condition)
{
    g_auto(GStrv) tests = g_strsplit(condition ? condition : "", " and ", -1);
    for (char **test = tests; *test; test++)
        if (!passes(settings, *test))
            return false;
    return true;
}

void settings_warn(GPtrArray *warnings, const char *id, const JsonSettings *settings,
                   const char *key, const char *reason)
{
    g_autofree char *complaint = settings_complaint(settings, key, reason);
    warnings_add(warnings, id, "%s", complaint);
}
