#include "plan/select/budget.h"

#include "plan/layout/steps.h"
#include "plan/select/candidates.h"

double budget_tensor_cost(const Layout *layout, const Costs *costs, size_t tensor)
{
    const Placement *placed = &layout->tensors[tensor];
    return placed->form->storage.copied ? 0
                                        : costs_get(costs, layout->catalog, tensor, placed->type);
}

double budget_cost(const Layout *layout, const Costs *costs)
{
    double sum = 0;
    for (size_t i = 0; i < layout->count; i++)
        sum += budget_tensor_cost(layout, costs, i);
    return sum;
}

/* The layout was placed once, so it can be again. */
static uint64_t bytes_at(CandidateSet *set, KnapsackTotal (*pick)(const Knapsack *, uint8_t *))
{
    g_autofree uint8_t *labels = g_new(uint8_t, set->layers->len);
    pick(set->knapsack, labels);
    g_autofree const Type **types = candidates_types(set, labels);
    uint64_t bytes = 0;
    layout_bytes_with(set->layout, types, &bytes, NULL);
    return bytes;
}

SizeRange budget_range(const Layout *layout)
{
    g_autoptr(CandidateSet) set = candidates_new(
        layout, layout->costs, layout->fit.ram ? SCOPE_ALL_BUT_EXPERTS : SCOPE_ALL, false);
    return (SizeRange){bytes_at(set, knapsack_smallest), bytes_at(set, knapsack_cheapest)};
}

static bool is_better(const Upgrade *upgrade, const Upgrade *other)
{
    return upgrade->saving * (double)other->bytes > other->saving * (double)upgrade->bytes;
}

/* Its saving is 0 if there is none. */
static Upgrade best_step_up(CandidateSet *set, size_t tensor)
{
    const Layout *layout = set->layout;
    Candidate candidates[KNAPSACK_MAX_CANDIDATES];
    size_t count = candidates_of_item(set, tensor, candidates);
    Candidate now = candidates_present(set, tensor);
    Upgrade best = {.bytes = 1};
    for (const Candidate *candidate = candidates; candidate < candidates + count; candidate++) {
        Upgrade step = {tensor, NULL, candidate->bytes - now.bytes,
                        (double)now.cost - candidate->cost};
        if (candidate->bytes <= now.bytes || !is_better(&step, &best))
            continue;
        step.type = candidates_type(set, tensor, candidate->label);
        best = layout_allows(layout, tensor, step.type) ? step : best;
    }
    return best;
}

GArray *budget_upgrades(const Layout *layout, const Costs *costs, size_t count)
{
    g_autoptr(CandidateSet) set = candidates_new(layout, costs, SCOPE_ALL, false);
    GArray *upgrades = g_array_new(FALSE, FALSE, sizeof(Upgrade));
    for (guint i = 0; i < set->layers->len; i++) {
        Upgrade upgrade = best_step_up(set, g_array_index(set->layers, size_t, i));
        guint place = upgrades->len;
        while (place > 0 && is_better(&upgrade, &g_array_index(upgrades, Upgrade, place - 1)))
            place--;
        if (upgrade.saving > 0 && place < count) {
            g_array_insert_val(upgrades, place, upgrade);
            g_array_set_size(upgrades, (guint)MIN(upgrades->len, count));
        }
    }
    return upgrades;
}
