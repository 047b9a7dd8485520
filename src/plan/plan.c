#include "plan/plan.h"

#include <string.h>

#define DEFAULT_PRESET "Q4_K_M"

static void value_free(void *pointer)
{
    Value *value = pointer;
    g_free(value->text);
    g_free(value->origin);
    g_free(value);
}

Plan *plan_new(void)
{
    Plan *plan = g_new(Plan, 1);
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

bool plan_set(Plan *plan, OptionId option, const char *text, const char *origin,
              GPtrArray *warnings, GError **error)
{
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
        Value *value = g_new(Value, 1);
        *value = (Value){g_strdup(text), g_strdup(origin)};
        g_ptr_array_insert(values, (int)position++, value);
    }
    if (replaces)
        g_ptr_array_remove_index(values, position);
}

void plan_unset(Plan *plan, OptionId option)
{
    g_ptr_array_set_size(plan->values[option], 0);
}

void plan_override(Plan *plan, const Plan *above)
{
    for (OptionId option = 0; option < OPTION_COUNT; option++) {
        if (plan_count(above, option) > 0 && options[option].kind != OPTION_KIND_RULES)
            plan_unset(plan, option);
        for (size_t i = 0; i < plan_count(above, option); i++) {
            const Value *value = plan_value(above, option, i);
            plan_put(plan, option, value->text, value->origin);
        }
    }
}

const char *plan_text(const Plan *plan, OptionId option)
{
    return plan_count(plan, option) > 0 ? plan_value(plan, option, 0)->text : NULL;
}

bool value_is_from_file(const Value *value)
{
    return !g_str_equal(value->origin, ORIGIN_FLAG) && !g_str_equal(value->origin, ORIGIN_PLANNER);
}

void plan_prefix_error(const Plan *plan, OptionId option, GError **error)
{
    const Value *value = plan_value(plan, option, 0);
    if (value_is_from_file(value))
        g_prefix_error(error, "%s: ", value->origin);
}

const Preset *plan_preset(const Plan *plan)
{
    const char *name = plan_text(plan, OPTION_TYPE);
    return preset_named(name ? name : DEFAULT_PRESET);
}

bool plan_is_pure(const Plan *plan)
{
    return g_strcmp0(plan_text(plan, OPTION_PURE), "true") == 0;
}

double plan_mix_ratio(const Plan *plan)
{
    const char *ratio = plan_text(plan, OPTION_MIX_RATIO);
    return ratio ? g_ascii_strtod(ratio, NULL) : 0;
}

const Type *plan_mix_type(const Plan *plan)
{
    const char *name = plan_text(plan, OPTION_MIX_TYPE);
    if (name)
        return type_named(name);
    const Type *usual = type_get(TYPE_Q6_K);
    return type_bits(plan_preset(plan)->base) < type_bits(usual) ? usual : type_get(TYPE_Q8_0);
}

const char *plan_imatrix(const Plan *plan)
{
    bool plain = g_strcmp0(plan_text(plan, OPTION_METHOD), "rtn") == 0;
    return plain ? NULL : plan_text(plan, OPTION_IMATRIX);
}

bool plan_rounds_alike(const Plan *a, const Plan *b)
{
    return g_strcmp0(plan_imatrix(a), plan_imatrix(b)) == 0;
}

char *plan_file_name(const Plan *plan, const Model *model, const char *suffix)
{
    /* The name may come from a file's metadata, so it must not lead to another folder. */
    g_autofree char *name = g_strndup(model->name, 128);
    g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-", '-');
    return g_strdup_printf("%s-%s%s%s", name + strspn(name, ".-"), plan_preset(plan)->name,
                           plan_is_pure(plan) ? "-pure" : "", suffix);
}

char *plan_output(const Plan *plan, const Model *model)
{
    const char *stated = plan_text(plan, OPTION_OUTPUT);
    return stated ? g_strdup(stated) : plan_file_name(plan, model, ".gguf");
}

char *rule_pattern(const char *rule)
{
    return g_strndup(rule, (size_t)(strrchr(rule, '=') - rule));
}

const Type *rule_type(const char *rule)
{
    return type_named(strrchr(rule, '=') + 1);
}
