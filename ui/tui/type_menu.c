/* The list of types that fit a selection, each with its size and measured error. */
#include "plan/rules.h"
#include "tui/dialogs.h"
#include "tui/selection.h"

enum {
    NAME_WIDTH = 9,
    BITS_WIDTH = 5,
    BYTES_WIDTH = 9,
    CHANGE_WIDTH = 10,
    ERROR_WIDTH = 7,
    BAR_WIDTH = 14
};

typedef struct {
    const Type *type;
    uint64_t bytes;
    Estimate error;
} Offer;

/* The first row hands the tensors back to the preset; the offers follow. */
typedef struct {
    GArray *tensors;
    char *name;
    Total now;
    Offer offers[TYPE_ENCODED_COUNT];
    int count;
    double worst_percent;
    GArray *wishes;
    unsigned figures_version;
} TypeMenu;

static void type_menu_free(void *pointer)
{
    TypeMenu *menu = pointer;
    g_array_unref(menu->tensors);
    g_array_unref(menu->wishes);
    g_free(menu->name);
    g_free(menu);
}

static void measure(TypeMenu *menu, const Workspace *workspace)
{
    menu->figures_version = workspace->figures_version;
    menu->worst_percent = 0;
    for (Offer *offer = menu->offers; offer < menu->offers + menu->count; offer++) {
        ErrorSum sum = {0};
        Slot slot = slot_of(offer->type);
        for (guint i = 0; i < menu->tensors->len; i++) {
            uint32_t tensor = g_array_index(menu->tensors, uint32_t, i);
            error_sum_add(&sum, workspace->estimates[slot][tensor],
                          catalog_weights(workspace->catalog, tensor));
        }
        offer->error = error_sum_estimate(&sum);
        menu->worst_percent = MAX(menu->worst_percent, estimate_percent(offer->error));
    }
}

static void draw_heading(Pen *pen)
{
    pen->x += 2;
    pen_left(pen, STYLE_STRONG, NAME_WIDTH, "Type");
    pen_right(pen, STYLE_STRONG, BITS_WIDTH, "Bits");
    pen_right(pen, STYLE_STRONG, BYTES_WIDTH, "Size");
    pen_right(pen, STYLE_STRONG, CHANGE_WIDTH, "Change");
    pen_right(pen, STYLE_STRONG, ERROR_WIDTH, "Error");
}

static void draw_row(App *app, Pen *pen, int row, void *data)
{
    TypeMenu *menu = data;
    if (menu->figures_version != app->workspace->figures_version)
        measure(menu, app->workspace);
    app_wish_all(app, LANE_CHOICES, menu->wishes);
    if (row == 0) {
        pen->x += 2;
        pen_left(pen, STYLE_PLAIN, NAME_WIDTH, "automatic");
        pen_text(pen, STYLE_DIM, " as the preset and the mixed ratio decide");
        return;
    }

    const Offer *offer = &menu->offers[row - 1];
    bool current = offer->type == menu->now.type;
    pen_left(pen, STYLE_ACCENT, 1, current ? "◆" : "");
    pen_left(pen, current ? STYLE_STRONG : STYLE_PLAIN, NAME_WIDTH, offer->type->name);
    pen_right(pen, STYLE_DIM, BITS_WIDTH, text_short("%.2f", type_bits(offer->type)).text);
    pen_right(pen, STYLE_PLAIN, BYTES_WIDTH, text_bytes(offer->bytes).text);
    pen_right(pen, change_style((double)menu->now.bytes, (double)offer->bytes), CHANGE_WIDTH,
              current ? "now" : size_change_text(menu->now.bytes, offer->bytes).text);
    pen_right(pen, estimate_style(offer->error), ERROR_WIDTH, estimate_text(offer->error).text);
    pen_bar(pen, STYLE_WARNING, BAR_WIDTH, estimate_percent(offer->error) / menu->worst_percent);
}

static void choose(App *app, int row, void *data)
{
    const TypeMenu *menu = data;
    Workspace *workspace = app->workspace;
    const Type *type = row > 0 ? menu->offers[row - 1].type : NULL;
    g_autofree bool *flags = selection_flags(workspace, menu->tensors);
    g_autoptr(Plan) plan = plan_copy(workspace_plan(workspace));
    rules_exclude(plan, workspace->catalog, workspace->outline, flags, false);
    rules_set_type(plan, workspace->catalog, workspace->outline, flags, type);
    if (app_change(app, plan, "Set %s to %s", menu->name, type ? type->name : "automatic"))
        workspace_clear_marks(workspace);
}

void selection_choose_type(App *app, GArray *tensors, const char *name)
{
    const Workspace *workspace = app->workspace;
    const uint32_t *members = &g_array_index(tensors, uint32_t, 0);
    TypeMenu *menu = g_new(TypeMenu, 1);
    *menu = (TypeMenu){tensors, g_strdup(name), workspace_total(workspace, members, tensors->len),
                       .count = 0};

    int cursor = 0;
    SlotSet offered = 0;
    for (TypeId id = 0; id < TYPE_ENCODED_COUNT; id++) {
        const Type *type = type_get(id);
        bool fits = true;
        for (guint i = 0; fits && i < tensors->len; i++)
            fits = type_fits(type, workspace->catalog->facts[members[i]].columns);
        if (!fits)
            continue;
        offered |= 1U << id;
        menu->offers[menu->count++] =
            (Offer){type, type_bytes(type, menu->now.weights), {0, FIGURE_UNKNOWN}};
        cursor = type == menu->now.type ? menu->count : cursor;
    }
    g_autofree SlotSet *wanted = g_new0(SlotSet, workspace->catalog->count);
    for (guint i = 0; i < tensors->len; i++)
        wanted[members[i]] = offered;
    menu->wishes = wishes_spread(wanted, workspace->catalog->count);

    g_autofree char *title = g_strdup_printf("Type of %s", name);
    dialog_menu(app, &(Menu){title,
                             menu->count + 1,
                             cursor,
                             NAME_WIDTH + BITS_WIDTH + BYTES_WIDTH + CHANGE_WIDTH + ERROR_WIDTH +
                                 BAR_WIDTH + 7,
                             draw_heading,
                             draw_row,
                             choose,
                             {menu, type_menu_free}});
}
