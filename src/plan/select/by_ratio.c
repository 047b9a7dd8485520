/* The part of a layout that raises a share of the matrices to the mix type. Tensors that are
 * fused count as one, which the first of them stands for. */
#include "plan/layout/steps.h"
#include "plan/select/mix.h"

#include <math.h>
#include <string.h>

const char *const *choose_default_priority(const Layout *layout)
{
    /* The same three roles, by Hugging Face's names and by GGUF's. */
    static const char *const names[] = {"down_proj", "v_proj",      "o_proj", "ffn_down",
                                        "attn_v",    "attn_output", NULL};
    GStrv own = layout->catalog->export->priority_names;
    return own ? (const char *const *)own : names;
}

static bool is_no_priority(const char *text)
{
    return g_ascii_strcasecmp(text, "none") == 0;
}

/* ComfyUI's selection looks only between a key's prefix and its ".weight". */
static bool names_module(const Layout *layout, size_t tensor, const char *text)
{
    const char *module = layout->catalog->tensors[tensor].module;
    return !layout->target.format->has_families || (module && strstr(module, text));
}

static bool names_any_module(const Layout *layout, const char *text)
{
    const Matches *matches = catalog_containing(layout->catalog, text);
    for (size_t i = 0; i < matches->count; i++)
        if (names_module(layout, matches->tensors[i], text))
            return true;
    return false;
}

static void check_priority(Layout *layout)
{
    for (size_t i = 0; i < plan_count(layout->plan, OPTION_MIX_PRIORITY); i++) {
        const PlanValue *value = plan_value(layout->plan, OPTION_MIX_PRIORITY, i);
        if (is_no_priority(value->text) || names_any_module(layout, value->text))
            continue;
        g_autofree char *citation = choose_citation(OPTION_MIX_PRIORITY, value);
        if (catalog_containing(layout->catalog, value->text)->count > 0)
            warnings_add(layout->warnings, "priority-unmatched",
                         "%s is in no module's name; leave out the model's prefix and .weight",
                         citation);
        else
            warnings_add(layout->warnings, "priority-unmatched",
                         "%s is in no tensor's name; the nearest name is %s", citation,
                         catalog_nearest(layout->catalog, value->text));
    }
}

static void mark_containing(const Layout *layout, const char *text, bool *marks)
{
    const Matches *matches = catalog_containing(layout->catalog, text);
    for (size_t i = 0; i < matches->count; i++)
        marks[matches->tensors[i]] |= names_module(layout, matches->tensors[i], text);
}

/* A new array that says, for each tensor, whether the mixed ratio takes it first. */
static bool *find_priority(const Layout *layout)
{
    bool *marks = g_new0(bool, layout->count);
    size_t stated = plan_count(layout->plan, OPTION_MIX_PRIORITY);
    for (size_t i = 0; i < stated; i++) {
        const char *text = plan_value(layout->plan, OPTION_MIX_PRIORITY, i)->text;
        if (!is_no_priority(text))
            mark_containing(layout, text, marks);
    }
    if (stated > 0)
        return marks;
    if (layout->catalog->export->priority_names) {
        for (size_t i = 0; i < layout->count; i++)
            marks[i] = layout->catalog->tensors[i].priority;
    } else {
        for (const char *const *text = choose_default_priority(layout); *text; text++)
            mark_containing(layout, *text, marks);
    }
    return marks;
}

static bool can_raise(const Layout *layout, size_t tensor)
{
    return layout->choices[tensor].reason == REASON_PRESET &&
           !layout->catalog->facts[tensor].unmixed &&
           type_bits(choose_fitting_type(layout, tensor, layout->mix_type)) >
               type_bits(layout->tensors[tensor].type);
}

/* A new array that says of each tensor whether another stands for it. A block's experts are all
 * fused, so each ring is walked only once. */
static bool *find_followers(const Layout *layout)
{
    bool *follows = g_new0(bool, layout->count);
    for (size_t i = 0; i < layout->count; i++)
        if (!follows[i] && layout->catalog->facts[i].next_fused > 0 && can_raise(layout, i))
            FOR_FUSED (member, layout->catalog, i)
                follows[member] = member != i;
    return follows;
}

static bool is_candidate(const Layout *layout, size_t tensor, bool follows, bool measured)
{
    if (!can_raise(layout, tensor)) {
        Reason reason = layout->choices[tensor].reason;
        return layout->catalog->tensors[tensor].holds_place && !measured &&
               reason != REASON_EXCLUDED && reason != REASON_RULE;
    }
    return !follows;
}

/* A new array, which is empty unless the ratio could raise some matrix. */
static GArray *list_candidates(const Layout *layout, bool measured)
{
    const uint32_t *order = layout->catalog->export->mix_order;
    GArray *candidates = g_array_sized_new(FALSE, FALSE, sizeof(size_t), (guint)layout->count);
    g_autofree bool *follows = find_followers(layout);
    bool any_raised = false;
    guint count = 0;
    for (size_t i = 0; i < layout->count; i++) {
        size_t tensor = order ? order[i] : i;
        if (!is_candidate(layout, tensor, follows[tensor], measured))
            continue;
        g_array_index(candidates, size_t, count++) = tensor;
        any_raised = any_raised || can_raise(layout, tensor);
    }
    return g_array_set_size(candidates, any_raised ? count : 0);
}

static void rank_by_spread(const Layout *layout, const size_t *candidates, size_t count,
                           const bool *marks, size_t *ranking)
{
    g_autofree bool *priority = g_new0(bool, count);
    for (size_t i = 0; i < count; i++)
        FOR_FUSED (member, layout->catalog, candidates[i])
            priority[i] |= marks[member];
    mix_rank(priority, count, ranking);
}

static double fused_error(Layout *layout, size_t tensor, const NmseEstimate *const *errors)
{
    MeanError mean = {0};
    FOR_FUSED (member, layout->catalog, tensor) {
        MeasureRequest request = {(uint32_t)member, slot_of(layout->tensors[member].type)};
        NmseEstimate known = errors ? errors[request.slot][member] : (NmseEstimate){0};
        if (known.certainty != CERTAINTY_EXACT && known.certainty != CERTAINTY_FAILED)
            g_array_append_val(layout->unmeasured, request);
        mean_error_add(&mean, known.nmse, catalog_weights(layout->catalog, member));
    }
    return mean_error_nmse(&mean);
}

static int higher_first(const void *a, const void *b, void *errors)
{
    double first = ((const double *)errors)[*(const size_t *)a];
    double second = ((const double *)errors)[*(const size_t *)b];
    return (first < second) - (first > second);
}

/* The sort is stable, so matrices whose errors are still unknown stay spread through the model. */
static void rank_by_error(Layout *layout, const size_t *candidates, size_t count, size_t *ranking,
                          const NmseEstimate *const *errors)
{
    g_autofree double *losses = g_new(double, count);
    for (size_t i = 0; i < count; i++)
        losses[i] = fused_error(layout, candidates[i], errors);
    g_qsort_with_data(ranking, (int)count, sizeof *ranking, higher_first, losses);
}

/* The cost that raising the tensor and those fused with it saves, for each byte. */
static double saving_per_byte(const Layout *layout, size_t tensor)
{
    double saving = 0, bytes = 0;
    FOR_FUSED (member, layout->catalog, tensor) {
        if (!can_raise(layout, member))
            continue;
        const Type *low = layout->tensors[member].type;
        const Type *high = choose_fitting_type(layout, member, layout->mix_type);
        saving += costs_get(layout->costs, layout->catalog, member, low) -
                  costs_get(layout->costs, layout->catalog, member, high);
        bytes += (double)layout_form(layout, member, high)->storage.bytes -
                 (double)layout_form(layout, member, low)->storage.bytes;
    }
    return isfinite(saving) ? saving / MAX(bytes, 1) : 0;
}

static void rank_by_costs(const Layout *layout, const size_t *candidates, size_t count,
                          size_t *ranking)
{
    g_autofree double *savings = g_new(double, count);
    for (size_t i = 0; i < count; i++)
        savings[i] = saving_per_byte(layout, candidates[i]);
    g_qsort_with_data(ranking, (int)count, sizeof *ranking, higher_first, savings);
}

static void raise_fused(Layout *layout, size_t tensor)
{
    FOR_FUSED (member, layout->catalog, tensor) {
        if (!can_raise(layout, member))
            continue;
        Placement *placed = &layout->tensors[member];
        layout->mix_bytes -= layout_form(layout, member, placed->type)->storage.bytes;
        placed->type = choose_fitting_type(layout, member, layout->mix_type);
        layout->mix_bytes += layout_form(layout, member, placed->type)->storage.bytes;
        layout->choices[member] = (TypeChoice){REASON_RATIO, .wanted = layout->mix_type};
    }
}

void choose_by_ratio(Layout *layout, const NmseEstimate *const *errors)
{
    const Plan *plan = layout->plan;
    if (plan_is_off(plan) || layout->budget)
        return;
    check_priority(layout);
    bool by_error = plan_says(plan, OPTION_MIX_ORDER, "error");
    g_autoptr(GArray) listed = list_candidates(layout, plan_choice(plan, OPTION_MIX_ORDER) > 0);
    const size_t *candidates = &g_array_index(listed, size_t, 0);
    size_t count = layout->mix_candidates = listed->len;
    layout->mix_raised = mix_count(count, plan_mix_ratio(plan));
    if (count == 0 && plan_mix_ratio(plan) > 0)
        warnings_add(layout->warnings, "no-effect",
                     "the mixed ratio has no effect, since %s would raise no matrix; name a higher "
                     "--mix-type%s or a lower --type",
                     layout->mix_type->name,
                     type_is_quantized(layout->mix_type) && type_is_quantized(layout->preset->base)
                         ? ", such as BF16,"
                         : "");
    /* Also at a ratio of 0, so that the planner searches the names on opening, not at a key. */
    g_autofree bool *marks = find_priority(layout);
    if (layout->mix_raised == 0)
        return;

    g_autofree size_t *ranking = g_new(size_t, count);
    rank_by_spread(layout, candidates, count, marks, ranking);
    if (by_error && layout->mix_raised < count)
        rank_by_error(layout, candidates, count, ranking, errors);
    else if (layout->costs)
        rank_by_costs(layout, candidates, count, ranking);
    /* The ranking leaps about the model, and the tables are quicker to visit in order. */
    g_autofree bool *selected = g_new0(bool, count);
    for (size_t rank = 0; rank < layout->mix_raised; rank++)
        selected[ranking[rank]] = true;
    for (size_t i = 0; i < count; i++)
        if (selected[i])
            raise_fused(layout, candidates[i]);
}
