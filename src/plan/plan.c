#include "plan/plan.h"

#include "calib/data/corpus.h"

#include <math.h>
#include <string.h>

static void value_free(void *pointer)
{
    PlanValue *value = pointer;
    g_free(value->text);
    g_free(value->origin);
    g_free(value);
}

Plan *plan_new(void)
{
    Plan *plan = g_new0(Plan, 1);
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        plan->values[option] = g_ptr_array_new_with_free_func(value_free);
    return plan;
}

Plan *plan_copy(const Plan *plan)
{
    Plan *copy = plan_new();
    plan_override(copy, plan);
    return copy;
}

void plan_free(Plan *plan)
{
    if (!plan)
        return;
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        g_ptr_array_unref(plan->values[option]);
    g_free(plan);
}

bool plan_equal(const Plan *a, const Plan *b)
{
    for (OptionId option = 0; option < OPTION_COUNT; option++) {
        if (plan_count(a, option) != plan_count(b, option))
            return false;
        for (size_t i = 0; i < plan_count(a, option); i++)
            if (!g_str_equal(plan_value(a, option, i)->text, plan_value(b, option, i)->text))
                return false;
    }
    return true;
}

static bool set_types(Plan *plan, const char *list, const char *origin, GPtrArray *warnings,
                      GError **error)
{
    g_auto(GStrv) names = g_strsplit(list, ",", -1);
    g_autoptr(Plan) types = plan_new();
    for (GStrv name = names; *name; name++) {
        OptionId option = name == names ? OPTION_TYPE : OPTION_ALSO_TYPE;
        g_autofree char *standard = option_normalize(option, *name, warnings, error);
        if (!standard)
            return false;
        plan_put(types, option, standard, origin);
    }
    plan_override(plan, types);
    return true;
}

bool plan_set(Plan *plan, OptionId option, const char *text, const char *origin,
              GPtrArray *warnings, GError **error)
{
    if (option == OPTION_TYPE && strchr(text, ','))
        return set_types(plan, text, origin, warnings, error);
    g_autofree char *standard = option_normalize(option, text, warnings, error);
    if (standard)
        plan_put(plan, option, standard, origin);
    return standard != NULL;
}

void plan_put(Plan *plan, OptionId option, const char *text, const char *origin)
{
    plan_replace(plan, option, option_repeats(option) ? plan_count(plan, option) : 0, text, origin);
}

void plan_replace(Plan *plan, OptionId option, size_t index, const char *text, const char *origin)
{
    GPtrArray *values = plan->values[option];
    guint position = (guint)MIN(index, values->len);
    bool replaces = position < values->len;
    if (text) {
        PlanValue *value = g_new(PlanValue, 1);
        *value = (PlanValue){g_strdup(text), g_strdup(origin)};
        g_ptr_array_insert(values, (int)position++, value);
    }
    if (replaces)
        g_ptr_array_remove_index(values, position);
}

void plan_unset(Plan *plan, OptionId option)
{
    g_ptr_array_set_size(plan->values[option], 0);
}

void plan_unset_budget(Plan *plan)
{
    for (OptionId option = OPTION_SIZE; option <= OPTION_FIT; option++)
        plan_unset(plan, option);
}

void plan_override(Plan *plan, const Plan *above)
{
    plan->is_drop_in |= above->is_drop_in;
    plan->is_from_file |= above->is_from_file;
    if (plan_budget(above) != OPTION_COUNT)
        plan_unset_budget(plan);
    if (plan_text(above, OPTION_TYPE))
        plan_unset(plan, OPTION_ALSO_TYPE);
    for (OptionId option = 0; option < OPTION_COUNT; option++) {
        if (plan_count(above, option) > 0 && options[option].kind != OPTION_KIND_RULES)
            plan_unset(plan, option);
        for (size_t i = 0; i < plan_count(above, option); i++) {
            const PlanValue *value = plan_value(above, option, i);
            plan_put(plan, option, value->text, value->origin);
        }
    }
}

const char *plan_text(const Plan *plan, OptionId option)
{
    return plan_count(plan, option) > 0 ? plan_value(plan, option, 0)->text : NULL;
}

bool value_is_from_file(const PlanValue *value)
{
    return !g_str_equal(value->origin, ORIGIN_FLAG) && !g_str_equal(value->origin, ORIGIN_PLANNER);
}

void plan_prefix_error(const Plan *plan, OptionId option, GError **error)
{
    const PlanValue *value = plan_value(plan, option, 0);
    if (!value_is_from_file(value))
        return;
    g_prefix_error(error, "%s: ", value->origin);
    /* The mistake is then the file's, and not the command line's. */
    if (error && status_is(*error, STATUS_USAGE))
        (*error)->code = STATUS_FAILED;
}

bool plan_says(const Plan *plan, OptionId option, const char *text)
{
    return g_strcmp0(plan_text(plan, option), text) == 0;
}

int plan_choice(const Plan *plan, OptionId option)
{
    const char *const *choices = options[option].choices();
    for (int i = 0; choices[i]; i++)
        if (plan_says(plan, option, choices[i]))
            return i;
    return -1;
}

const Preset *plan_preset(const Plan *plan)
{
    const char *name = plan_text(plan, OPTION_TYPE), *stated = plan_text(plan, OPTION_FORMAT);
    const Format *format = format_named(stated ? stated : "gguf");
    return preset_named(name ? name : type_get(format->default_type)->name);
}

bool plan_is_pure(const Plan *plan)
{
    return plan_says(plan, OPTION_PURE, "true");
}

bool plan_is_off(const Plan *plan)
{
    return plan_says(plan, OPTION_QUANTIZE, "false");
}

double plan_mix_ratio(const Plan *plan)
{
    const char *ratio = plan_text(plan, OPTION_MIX_RATIO);
    return ratio ? g_ascii_strtod(ratio, NULL) : plan_preset(plan)->mix_ratio;
}

OptionId plan_budget(const Plan *plan)
{
    for (OptionId option = OPTION_SIZE; option <= OPTION_FIT; option++)
        if (plan_text(plan, option))
            return option;
    return OPTION_COUNT;
}

bool plan_method_is_auto(const Plan *plan)
{
    if (plan_text(plan, OPTION_METHOD))
        return plan_says(plan, OPTION_METHOD, "auto");
    return !plan->is_from_file && !plan->is_drop_in;
}

const Method *plan_method(const Plan *plan)
{
    return method_named(plan_text(plan, OPTION_METHOD));
}

const char *plan_named_method(const Plan *plan)
{
    return plan_method(plan) ? plan_method(plan)->name : NULL;
}

bool plan_names_calibrated_method(const Plan *plan)
{
    return plan_method(plan) && method_calibrates(plan_method(plan));
}

const char *plan_imatrix(const Plan *plan)
{
    bool used = !plan_method(plan) || plan_method(plan)->makes_imatrix;
    return used ? plan_text(plan, OPTION_IMATRIX) : NULL;
}

static size_t count_or(const Plan *plan, OptionId option, size_t unstated)
{
    return plan_text(plan, option) ? g_ascii_strtoull(plan_text(plan, option), NULL, 10) : unstated;
}

unsigned plan_shards(const Plan *plan)
{
    return (unsigned)count_or(plan, OPTION_SHARDS, 0);
}

unsigned plan_effort(const Plan *plan)
{
    return (unsigned)count_or(plan, OPTION_EFFORT, 1);
}

CalibrationRequest plan_calibration(const Plan *plan, unsigned threads, Progress *progress)
{
    Runtime runtime = runtime_default(threads, progress);
    runtime.float32 = plan_says(plan, OPTION_PRECISION, "float32");
    runtime.batch = count_or(plan, OPTION_BATCH_SIZE, runtime.batch);
    if (plan_text(plan, OPTION_MEMORY))
        text_parse_bytes(plan_text(plan, OPTION_MEMORY), &runtime.memory);
    return (CalibrationRequest){.text = corpus_path(plan_text(plan, OPTION_CALIBRATION)),
                                .samples = count_or(plan, OPTION_SAMPLES, CORPUS_SAMPLES),
                                .pre_tokenizer = plan_text(plan, OPTION_PRE_TOKENIZER),
                                .keep_temp = plan_says(plan, OPTION_KEEP_TEMP, "true"),
                                .runtime = runtime};
}

char *lora_path(const char *value, double *strength)
{
    const char *colon = strrchr(value, ':');
    char *end = NULL;
    *strength = colon ? g_ascii_strtod(colon + 1, &end) : 1;
    if (colon && colon[1] && !*end && isfinite(*strength))
        return g_strndup(value, (size_t)(colon - value));
    *strength = 1;
    return g_strdup(value);
}

char *rule_pattern(const char *rule)
{
    return g_strndup(rule, (size_t)(strrchr(rule, '=') - rule));
}

const Type *rule_type(const char *rule)
{
    return type_named(strrchr(rule, '=') + 1);
}
