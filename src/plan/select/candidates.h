/* What a budget may choose among: the layers that no rule decides, and the types that each can
 * take, with their bytes and costs. Tensors that are fused count as one layer. */
#pragma once

#include "plan/layout/layout.h"
#include "plan/select/knapsack.h"

typedef struct Ladder Ladder;

/* Experts in system memory have a budget of their own. */
typedef enum { MENU_ALL, MENU_EXPERTS, MENU_BUT_EXPERTS } MenuPart;

typedef struct {
    const Layout *layout;
    const Costs *costs;
    bool doubles_tied;
    const Type *leading; /* the widths go with it, and keep its readers */
    /* An offer's label is a place here. The first is NULL, for the type that a tensor would keep.
     */
    const Type *widths[KNAPSACK_MOST_OFFERS];
    size_t width_count;
    GArray *layers; /* of size_t: the first tensor of each of the knapsack's items */
    Knapsack *knapsack;
    Ladder *ladders; /* by kind */
} Menu;

/* Without costs, a type is taken to lose what its width usually does. With `doubles_tied`, a tied
 * embedding's bytes count twice. */
Menu *menu_new(const Layout *layout, const Costs *costs, MenuPart part, bool doubles_tied);
void menu_free(Menu *menu);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Menu, menu_free)

/* Whether the tensor's type is the budget's to choose. */
bool menu_covers(const Layout *layout, size_t tensor);

/* Fills `offers` for one of the layers, and returns their number. */
size_t menu_offers(Menu *menu, size_t first_tensor, Offer *offers);
/* The same for the types that the layer has now. */
Offer menu_present(const Menu *menu, size_t first_tensor);
const Type *menu_type(Menu *menu, size_t tensor, uint8_t label);

/* A new array of every tensor's type, given a label for each layer. */
const Type **menu_types(Menu *menu, const uint8_t *labels);
