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
static uint64_t bytes_at(Menu *menu, Load (*pick)(const Knapsack *, uint8_t *))
{
    g_autofree uint8_t *labels = g_new(uint8_t, menu->layers->len);
    pick(menu->knapsack, labels);
    g_autofree const Type **types = menu_types(menu, labels);
    uint64_t bytes = 0;
    layout_bytes_with(menu->layout, types, &bytes, NULL);
    return bytes;
}

SizeRange budget_range(const Layout *layout)
{
    g_autoptr(Menu) menu =
        menu_new(layout, layout->costs, layout->fit.ram ? MENU_BUT_EXPERTS : MENU_ALL, false);
    return (SizeRange){bytes_at(menu, knapsack_smallest), bytes_at(menu, knapsack_cheapest)};
}

static bool is_better(const Bargain *bargain, const Bargain *other)
{
    return bargain->saving * (double)other->bytes > other->saving * (double)bargain->bytes;
}

/* Its saving is 0 if there is none. */
static Bargain best_step_up(Menu *menu, size_t tensor)
{
    const Layout *layout = menu->layout;
    Offer offers[KNAPSACK_MOST_OFFERS];
    size_t count = menu_offers(menu, tensor, offers);
    Offer now = menu_present(menu, tensor);
    Bargain best = {.bytes = 1};
    for (const Offer *offer = offers; offer < offers + count; offer++) {
        Bargain step = {tensor, NULL, offer->bytes - now.bytes, (double)now.cost - offer->cost};
        if (offer->bytes <= now.bytes || !is_better(&step, &best))
            continue;
        step.type = menu_type(menu, tensor, offer->label);
        best = layout_allows(layout, tensor, step.type) ? step : best;
    }
    return best;
}

GArray *budget_bargains(const Layout *layout, const Costs *costs, size_t count)
{
    g_autoptr(Menu) menu = menu_new(layout, costs, MENU_ALL, false);
    GArray *bargains = g_array_new(FALSE, FALSE, sizeof(Bargain));
    for (guint i = 0; i < menu->layers->len; i++) {
        Bargain bargain = best_step_up(menu, g_array_index(menu->layers, size_t, i));
        guint place = bargains->len;
        while (place > 0 && is_better(&bargain, &g_array_index(bargains, Bargain, place - 1)))
            place--;
        if (bargain.saving > 0 && place < count) {
            g_array_insert_val(bargains, place, bargain);
            g_array_set_size(bargains, (guint)MIN(bargains->len, count));
        }
    }
    return bargains;
}
