/* The part of a layout that gives each tensor its type by the preset, rules and exclusions. */
#include "plan/layout/steps.h"
#include "plan/resolved_target.h"

#include <string.h>

char *choose_citation(OptionId option, const PlanValue *value)
{
    return value_is_from_file(value)
               ? g_strdup_printf("%s: %s '%s'", value->origin, options[option].name, value->text)
               : g_strdup_printf("--%s '%s'", options[option].name, value->text);
}

static void assign(Layout *layout, size_t tensor, TypeChoice choice)
{
    layout->choices[tensor] = choice;
    layout->tensors[tensor].type = choice.wanted;
}

const Type *choose_kept_type(const Layout *layout, size_t tensor)
{
    const View *view = layout->catalog->tensors[tensor].view;
    const Type *stored = view->stored_type;
    if (layout->float_type)
        return layout->float_type;
    const Format *format = layout->target.format;
    bool can_copy = view_can_copy(view) && format->container->holds(stored);
    /* A layer stays quantized only in its own format, and only if that needs no config.json. */
    bool can_encode =
        stored->kind != TYPE_KIND_SCALED || (layout->catalog->model->format == format &&
                                             !format->needs_config && format_keeps(format, stored));
    if (can_copy || (can_encode && layout_allows(layout, tensor, stored)))
        return stored;
    bool is_for_ggml = format->block_types && !(layout->engines & ENGINE_COMFYUI);
    return is_for_ggml ? type_get(TYPE_F32) : layout->catalog->float_type;
}

static const Type *find_fitting_type(const Layout *layout, size_t tensor, const Type *type)
{
    if (layout_allows(layout, tensor, type))
        return type;
    const Type *substitute = preset_fallback(type);
    if (substitute && layout_allows(layout, tensor, substitute))
        return substitute;
    const Format *format = layout->target.format;
    if (format->mixes_types)
        return type_get(TYPE_F16);
    substitute = type_get(format->default_type);
    bool no_narrower = type_bits(substitute) >= type_bits(type);
    return no_narrower && layout_allows(layout, tensor, substitute)
               ? substitute
               : choose_kept_type(layout, tensor);
}

const Type *choose_fitting_type(const Layout *layout, size_t tensor, const Type *type)
{
    TypeFallback *latest = &layout->fallbacks[layout->catalog->kinds[tensor]];
    if (latest->wanted != type)
        *latest = (TypeFallback){type, find_fitting_type(layout, tensor, type)};
    return latest->taken;
}

/* The type for a tensor of a model that is published in the preset's FP4 type. What the publisher
 * left wider gets 8 bits. So that codes which cannot be copied are not rounded to 4 bits twice,
 * they get 5. */
static const Type *type_beside_fp4(const Preset *preset, const View *view)
{
    if (view->stored_type == preset->base)
        return preset->base;
    return type_get(type_is_scaled_e2m1(view->stored_type) ? TYPE_Q5_K : TYPE_Q8_0);
}

static void apply_preset(Layout *layout, bool keeps_all)
{
    const Catalog *catalog = layout->catalog;
    const Preset *preset = layout->preset;
    bool pure = plan_is_pure(layout->plan);
    bool has_importance = layout_has_importance(layout);
    bool follows_source =
        !pure && type_counterpart(preset->base) && preset == fp4_source_preset(catalog->model);
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *source = &catalog->tensors[i];
        const PresetFacts *facts = &catalog->facts[i];
        if (source->fixed_type) {
            bool converts = layout->float_type && facts->decodable;
            assign(layout, i,
                   (TypeChoice){REASON_FIXED,
                                .wanted = converts ? layout->float_type : source->fixed_type});
        } else if (keeps_all || (source->spared_reason && !layout->plan->is_drop_in)) {
            assign(layout, i, (TypeChoice){REASON_SPARED, .wanted = choose_kept_type(layout, i)});
        } else {
            const Type *type = pure ? preset->base : preset_type(preset, facts, has_importance);
            if (follows_source)
                type = type_beside_fp4(preset, source->view);
            if (layout_forbids(layout, i, type)) {
                type = preset_type(preset, facts, has_importance);
                warnings_add(layout->warnings, "type-replaced",
                             WHY_FORBIDDEN ", so %s is %s despite --pure", source->source_name,
                             choose_fitting_type(layout, i, type)->name);
            }
            assign(layout, i, (TypeChoice){REASON_PRESET, .wanted = type});
            layout->tensors[i].type = choose_fitting_type(layout, i, type);
        }
    }
}

/* Gives the type to the matches and to the tensors that are fused with them, unless a rule has
 * named one of the latter for that type already. A NULL type excludes. */
static void assign_matches(Layout *layout, const Matches *matches, const PlanValue *rule,
                           const Type *type)
{
    Reason reason = type ? REASON_RULE : REASON_EXCLUDED;
    g_autofree bool *visited = g_new0(bool, layout->count);
    for (size_t i = 0; i < matches->count; i++) {
        size_t match = matches->tensors[i];
        if (layout->choices[match].reason == REASON_FIXED)
            continue;
        FOR_FUSED (tensor, layout->catalog, match) {
            if (visited[tensor] && tensor != match)
                break;
            visited[tensor] = true;
            const TypeChoice *choice = &layout->choices[tensor];
            bool named =
                choice->reason == reason && !choice->follows && (!type || choice->wanted == type);
            if (choice->reason != REASON_FIXED && (tensor == match || !named))
                assign(layout, tensor,
                       (TypeChoice){reason, tensor != match,
                                    type ? type : choose_kept_type(layout, tensor), rule});
        }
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

static const Matches *match_or_warn(Layout *layout, OptionId option, const PlanValue *rule,
                                    const char *pattern)
{
    const Matches *matches = catalog_match(layout->catalog, pattern);
    if (matches->count == 0) {
        g_autofree char *citation = choose_citation(option, rule);
        warnings_add(layout->warnings, "pattern-unmatched",
                     "%s matches no tensor; the nearest name is %s%s", citation,
                     catalog_nearest(layout->catalog, pattern), syntax_hint(pattern));
    }
    return matches;
}

/* A rule passes over the norms and biases of the block that it names. One that names nothing else
 * cannot be obeyed. */
static bool apply_rule(Layout *layout, const PlanValue *rule, GError **error)
{
    g_autofree char *pattern = rule_pattern(rule->text);
    const Type *type = format_own_type(layout->target.format, rule_type(rule->text));
    const Matches *matches = match_or_warn(layout, OPTION_SET, rule, pattern);
    bool obeyed = matches->count == 0;
    assign_matches(layout, matches, rule, type);
    for (size_t i = 0; i < matches->count; i++)
        obeyed |= layout->tensors[matches->tensors[i]].type == type;
    if (obeyed)
        return true;
    const ExportTensor *first = &layout->catalog->tensors[matches->tensors[0]];
    g_autofree char *citation = choose_citation(OPTION_SET, rule);
    return status_fail(error,
                       "%s matches only tensors that are never quantized, such as %s (%s), which "
                       "must be %s; remove the rule",
                       citation, first->source_name, first->fixed_reason,
                       layout->tensors[matches->tensors[0]].type->name);
}

/* Exclusions come first, which surprises whoever adds a rule to a manifest that has one. */
static void warn_if_excluded(Layout *layout, const PlanValue *rule)
{
    g_autofree char *pattern = rule_pattern(rule->text);
    const Matches *matches = catalog_match(layout->catalog, pattern);
    const PlanValue *exclusion = NULL;
    for (size_t i = 0; i < matches->count; i++) {
        const TypeChoice *choice = &layout->choices[matches->tensors[i]];
        if (choice->reason == REASON_RULE)
            return;
        if (choice->rule)
            exclusion = choice->rule;
    }
    g_autofree char *citation = choose_citation(OPTION_SET, rule);
    if (exclusion && !g_str_equal(rule->origin, ORIGIN_PLANNER))
        warnings_add(layout->warnings, "no-effect",
                     "%s has no effect, since '%s' excludes what it matches", citation,
                     exclusion->text);
}

static void warn_of_followers(Layout *layout)
{
    size_t count = 0, first = 0;
    for (size_t i = 0; i < layout->count; i++)
        if (layout->choices[i].follows && count++ == 0)
            first = i;
    if (count > 0)
        warnings_add(layout->warnings, "fused-tensors",
                     "%s, so they are planned alike: '%s' also decides "
                     "%s, one of %zu such tensor%s",
                     layout->target.format->fuses ? "vLLM fuses some projections"
                                                  : "mlx-lm stacks a block's experts",
                     layout->choices[first].rule->text, layout->catalog->tensors[first].source_name,
                     count, text_plural(count));
}

static ShortText why_not_allowed(const Layout *layout, size_t tensor, const Type *type)
{
    const Format *format = layout->target.format;
    size_t columns = layout->catalog->facts[tensor].columns;
    if (!format_holds(format, type))
        return text_short("the %s format has no %s", format->name, type->name);
    if (layout_forbids(layout, tensor, type))
        return text_short(WHY_FORBIDDEN);
    if (type->kind != TYPE_KIND_SCALED)
        return text_short("its rows of %zu are not a multiple of %u", columns, type->block_length);
    if (!layout_form(layout, tensor, type)->storage.fits)
        return text_short("its %zu rows of %zu do not fit %s",
                          (size_t)catalog_weights(layout->catalog, tensor) / MAX(columns, 1),
                          columns, type->name);
    if (layout->catalog->tensors[tensor].keeps_shape)
        return text_short("the engine detects the architecture by its shape");
    return text_short("the %s format holds one width%s", format->name,
                      format->one_width ? "" : " for this model");
}

static bool check_rules_fit(const Layout *layout, GError **error)
{
    for (size_t i = 0; i < layout->count; i++) {
        const TypeChoice *choice = &layout->choices[i];
        if (choice->reason != REASON_RULE || layout_allows(layout, i, choice->wanted))
            continue;
        g_autoptr(GString) fitting = g_string_new(NULL);
        for (TypeId id = 0; id < TYPE_NAMED_COUNT; id++)
            if (layout_allows(layout, i, type_get(id)))
                g_string_append_printf(fitting, "%s%s", fitting->len ? ", " : "",
                                       type_get(id)->name);
        g_autofree char *citation = choose_citation(OPTION_SET, choice->rule);
        return status_fail(error, "%s cannot apply to %s: %s; these types fit: %s", citation,
                           layout->catalog->tensors[i].source_name,
                           why_not_allowed(layout, i, choice->wanted).text, fitting->str);
    }
    return true;
}

/* Under a float preset, only the rules say which width such a format has. */
static bool check_one_width(const Layout *layout, GError **error)
{
    const Type *first = NULL;
    for (size_t i = 0; i < layout->count && layout->target.format->one_width; i++) {
        const Type *type = layout->tensors[i].type;
        if (type->kind != TYPE_KIND_SCALED)
            continue;
        if (first && type_bits(type) != type_bits(first))
            return status_fail(error, "the %s format cannot hold both %s and %s; set only one",
                               layout->target.format->name, first->name, type->name);
        first = type;
    }
    return true;
}

bool choose_types(Layout *layout, GError **error)
{
    const Plan *plan = layout->plan;
    bool is_off = plan_is_off(plan);
    apply_preset(layout, is_off || layout->preset->copies);
    if (is_off || plan_count(plan, OPTION_SET) + plan_count(plan, OPTION_EXCLUDE) == 0)
        return true;
    for (size_t i = 0; i < plan_count(plan, OPTION_SET); i++)
        if (!apply_rule(layout, plan_value(plan, OPTION_SET, i), error))
            return false;
    for (size_t i = 0; i < plan_count(plan, OPTION_EXCLUDE); i++) {
        const PlanValue *rule = plan_value(plan, OPTION_EXCLUDE, i);
        assign_matches(layout, match_or_warn(layout, OPTION_EXCLUDE, rule, rule->text), rule, NULL);
    }
    for (size_t i = 0; i < plan_count(plan, OPTION_SET); i++)
        warn_if_excluded(layout, plan_value(plan, OPTION_SET, i));
    warn_of_followers(layout);
    return check_rules_fit(layout, error) && check_one_width(layout, error);
}
