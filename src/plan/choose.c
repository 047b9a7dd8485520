#include "plan/choose.h"

#include "plan/mix.h"

#include <string.h>

const char *const *choose_default_priority(void)
{
    /* The same three roles, by Hugging Face's names and by GGUF's. */
    static const char *const names[] = {"down_proj", "v_proj",      "o_proj", "ffn_down",
                                        "attn_v",    "attn_output", NULL};
    return names;
}

/* Where a rule was stated, to begin a message with, as a new string. */
static char *cite(OptionId option, const Value *rule)
{
    return value_is_from_file(rule)
               ? g_strdup_printf("%s: %s '%s'", rule->origin, options[option].name, rule->text)
               : g_strdup_printf("--%s '%s'", options[option].name, rule->text);
}

static void assign(Layout *layout, size_t tensor, Reason reason, const Type *type,
                   const Value *rule)
{
    layout->choices[tensor] = (Choice){reason, type, rule};
    layout->tensors[tensor].type = type;
}

static void apply_preset(Layout *layout)
{

    const Catalog *catalog = layout->catalog;
    const Preset *preset = plan_preset(layout->plan);
    bool pure = plan_is_pure(layout->plan);
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *source = &catalog->tensors[i];
        const PresetFacts *facts = &catalog->facts[i];
        if (source->fixed_type) {
            assign(layout, i, REASON_FIXED, source->fixed_type, NULL);
            continue;
        }
        const Type *type = pure ? preset->base : preset_type(preset, facts, layout->imatrix);
        assign(layout, i, REASON_PRESET, type, NULL);
        layout->tensors[i].type = preset_fitting_type(type, facts->columns);
    }
}

static const char *syntax_hint(const char *pattern)
{
    if (g_str_has_prefix(pattern, "re:"))
        return "";
    if (strpbrk(pattern, "\\^$|()"))
        return " (a regular expression starts with re:)";
    return strchr(pattern, ',') && !strchr(pattern, '[') ? " (give each pattern on its own)" : "";
}

static const Matches *match_or_warn(Layout *layout, OptionId option, const Value *rule,
                                    const char *pattern)
{
    const Matches *matches = catalog_match(layout->catalog, pattern);
    if (matches->count == 0) {
        g_autofree char *citation = cite(option, rule);
        warnings_add(layout->warnings, "%s matches no tensor; the nearest name is %s%s", citation,
                     catalog_nearest(layout->catalog, pattern), syntax_hint(pattern));
    }
    return matches;
}

/* A rule passes over the norms and biases of the block that it names. One that names nothing else
 * cannot be obeyed. */
static bool apply_rule(Layout *layout, const Value *rule, GError **error)
{
    g_autofree char *pattern = rule_pattern(rule->text);
    const Type *type = rule_type(rule->text);
    const Matches *matches = match_or_warn(layout, OPTION_SET, rule, pattern);
    bool obeyed = matches->count == 0;
    for (size_t i = 0; i < matches->count; i++) {
        size_t tensor = matches->tensors[i];
        if (layout->choices[tensor].reason != REASON_FIXED)
            assign(layout, tensor, REASON_RULE, type, rule);
        obeyed |= layout->tensors[tensor].type == type;
    }
    if (obeyed)
        return true;
    const ExportTensor *first = &layout->catalog->tensors[matches->tensors[0]];
    g_autofree char *citation = cite(OPTION_SET, rule);
    return status_fail(error,
                       "%s matches only tensors that are never quantized, such as %s (%s), which "
                       "must be %s; remove the rule",
                       citation, first->source_name, first->fixed_reason, first->fixed_type->name);
}

static void apply_exclusion(Layout *layout, const Value *rule)
{
    const Matches *matches = match_or_warn(layout, OPTION_EXCLUDE, rule, rule->text);
    for (size_t i = 0; i < matches->count; i++) {
        size_t tensor = matches->tensors[i];
        const View *view = layout->catalog->tensors[tensor].view;
        bool can_keep = view->input || type_can_encode(view->type);
        if (layout->choices[tensor].reason != REASON_FIXED)
            assign(layout, tensor, REASON_EXCLUDED, can_keep ? view->type : type_get(TYPE_F32),
                   rule);
    }
}

/* Exclusions come first, which surprises whoever adds a rule to a manifest that has one. */
static void warn_if_excluded(Layout *layout, const Value *rule)
{
    g_autofree char *pattern = rule_pattern(rule->text);
    const Matches *matches = catalog_match(layout->catalog, pattern);
    const Value *exclusion = NULL;
    for (size_t i = 0; i < matches->count; i++) {
        const Choice *choice = &layout->choices[matches->tensors[i]];
        if (choice->reason == REASON_RULE)
            return;
        exclusion = choice->rule ? choice->rule : exclusion;
    }
    g_autofree char *citation = cite(OPTION_SET, rule);
    if (exclusion && !g_str_equal(rule->origin, ORIGIN_PLANNER))
        warnings_add(layout->warnings, "%s has no effect, since '%s' excludes what it matches",
                     citation, exclusion->text);
}

static bool check_rules_fit(const Layout *layout, GError **error)
{
    for (size_t i = 0; i < layout->count; i++) {
        const Choice *choice = &layout->choices[i];
        size_t columns = layout->catalog->facts[i].columns;
        if (choice->reason != REASON_RULE || type_fits(choice->wanted, columns))
            continue;
        g_autoptr(GString) fitting = g_string_new(NULL);
        for (TypeId id = 0; id < TYPE_ENCODED_COUNT; id++)
            if (type_fits(type_get(id), columns))
                g_string_append_printf(fitting, "%s%s", fitting->len ? ", " : "",
                                       type_get(id)->name);
        g_autofree char *citation = cite(OPTION_SET, choice->rule);
        return status_fail(error,
                           "%s cannot apply to %s: its rows of %zu are not a multiple of %u; these "
                           "types fit: %s",
                           citation, layout->catalog->tensors[i].source_name, columns,
                           choice->wanted->block_length, fitting->str);
    }
    return true;
}

static bool is_no_priority(const char *text)
{
    return g_ascii_strcasecmp(text, "none") == 0;
}

static void check_priority(Layout *layout)
{
    for (size_t i = 0; i < plan_count(layout->plan, OPTION_MIX_PRIORITY); i++) {
        const Value *value = plan_value(layout->plan, OPTION_MIX_PRIORITY, i);
        if (is_no_priority(value->text) ||
            catalog_containing(layout->catalog, value->text)->count > 0)
            continue;
        g_autofree char *citation = cite(OPTION_MIX_PRIORITY, value);
        warnings_add(layout->warnings, "%s is in no tensor's name; the nearest name is %s",
                     citation, catalog_nearest(layout->catalog, value->text));
    }
}

static void mark_containing(const Layout *layout, const char *text, bool *marks)
{
    const Matches *matches = catalog_containing(layout->catalog, text);
    for (size_t i = 0; i < matches->count; i++)
        marks[matches->tensors[i]] = true;
}

/* A new array that says, for each candidate, whether the mixed ratio takes it first. */
static bool *find_priority(const Layout *layout, const size_t *candidates, size_t count)
{
    bool *priority = g_new0(bool, layout->count);
    size_t stated = plan_count(layout->plan, OPTION_MIX_PRIORITY);
    for (const char *const *text = choose_default_priority(); !stated && *text; text++)
        mark_containing(layout, *text, priority);
    for (size_t i = 0; i < stated; i++) {
        const char *text = plan_value(layout->plan, OPTION_MIX_PRIORITY, i)->text;
        if (!is_no_priority(text))
            mark_containing(layout, text, priority);
    }
    for (size_t i = 0; i < count; i++)
        priority[i] = priority[candidates[i]];
    return priority;
}

static bool would_raise(const Type *type, const Type *higher, size_t columns)
{
    higher = preset_fitting_type(higher, columns);
    return higher->block_bytes * type->block_length > type->block_bytes * higher->block_length;
}

static void apply_ratio(Layout *layout)
{
    const PresetFacts *facts = layout->catalog->facts;
    const Type *higher = plan_mix_type(layout->plan);
    g_autofree size_t *candidates = g_new(size_t, layout->count);
    size_t count = 0;
    for (size_t i = 0; i < layout->count; i++) {
        if (layout->choices[i].reason == REASON_PRESET &&
            would_raise(layout->tensors[i].type, higher, facts[i].columns))
            candidates[count++] = i;
    }
    layout->mix_candidates = count;
    layout->mix_raised = mix_count(count, plan_mix_ratio(layout->plan));
    if (count == 0 && plan_mix_ratio(layout->plan) > 0)
        warnings_add(layout->warnings,
                     "the mixed ratio has no effect, since %s would raise no layer; name a higher "
                     "--mix-type or a lower --type",
                     higher->name);
    if (layout->mix_raised == 0)
        return;

    g_autofree bool *priority = find_priority(layout, candidates, count);
    g_autofree size_t *ranking = g_new(size_t, count);
    mix_rank(priority, count, ranking);
    /* The ranking leaps about the model, and the tables are quicker to visit in order. */
    g_autofree bool *selected = g_new0(bool, count);
    for (size_t rank = 0; rank < layout->mix_raised; rank++)
        selected[ranking[rank]] = true;
    for (size_t i = 0; i < count; i++) {
        if (!selected[i])
            continue;
        size_t tensor = candidates[i];
        uint64_t before = type_bytes(layout->tensors[tensor].type, facts[tensor].weights);
        assign(layout, tensor, REASON_RATIO, higher, NULL);
        layout->tensors[tensor].type = preset_fitting_type(higher, facts[tensor].columns);
        layout->mix_bytes +=
            type_bytes(layout->tensors[tensor].type, facts[tensor].weights) - before;
    }
}

bool choose_types(Layout *layout, GError **error)
{
    const Plan *plan = layout->plan;
    apply_preset(layout);
    for (size_t i = 0; i < plan_count(plan, OPTION_SET); i++)
        if (!apply_rule(layout, plan_value(plan, OPTION_SET, i), error))
            return false;
    for (size_t i = 0; i < plan_count(plan, OPTION_EXCLUDE); i++)
        apply_exclusion(layout, plan_value(plan, OPTION_EXCLUDE, i));
    for (size_t i = 0; i < plan_count(plan, OPTION_SET); i++)
        warn_if_excluded(layout, plan_value(plan, OPTION_SET, i));
    check_priority(layout);
    apply_ratio(layout);
    return plan_count(plan, OPTION_SET) == 0 || check_rules_fit(layout, error);
}
