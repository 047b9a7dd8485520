#include "tui/actions/type_menu.h"

#include "plan/select/rule_editing.h"
#include "tui/actions/selection.h"
#include "tui/widgets/dialogs.h"

enum {
    NAME_WIDTH = 12,
    BITS_WIDTH = 5,
    BYTES_WIDTH = 9,
    CHANGE_WIDTH = 10,
    ERROR_WIDTH = 7,
    MENU_WIDTH = 64
};

typedef struct {
    const Type *type;
    uint64_t bytes;
    NmseEstimate error;
} TypeMenuRow;

/* The first row hands the tensors back to the preset; the offers follow. */
typedef struct {
    GArray *selected;
    GArray *tensors; /* those of them that will change */
    char *name;
    GroupTotals now;
    uint64_t other_bytes; /* the rest of the file, once these tensors have a rule */
    TypeMenuRow choices[TYPE_NAMED_COUNT];
    int count;
    double worst_percent;
    GArray *requests;
    unsigned figures_version;
} TypeMenu;

static void type_menu_free(void *pointer)
{
    TypeMenu *menu = pointer;
    g_array_unref(menu->selected);
    g_array_unref(menu->tensors);
    g_array_unref(menu->requests);
    g_free(menu->name);
    g_free(menu);
}

static void measure(TypeMenu *menu, const Workspace *workspace)
{
    menu->figures_version = workspace->figures_version;
    menu->worst_percent = 0;
    for (TypeMenuRow *choice = menu->choices; choice < menu->choices + menu->count; choice++) {
        ErrorSum sum = {0};
        TypeSlot slot = slot_of(choice->type);
        for (guint i = 0; i < menu->tensors->len; i++) {
            uint32_t tensor = g_array_index(menu->tensors, uint32_t, i);
            error_sum_add(&sum, workspace->estimates[slot][tensor], slot,
                          catalog_weights(workspace->catalog, tensor));
        }
        choice->error = error_sum_estimate(&sum);
        menu->worst_percent = MAX(menu->worst_percent, estimate_percent(choice->error));
    }
}

static void draw_heading(Pen *pen, const char *change)
{
    pen->x += 2;
    pen_left(pen, STYLE_STRONG, NAME_WIDTH, "Type");
    pen_right(pen, STYLE_STRONG, BITS_WIDTH, "Bits");
    pen_right(pen, STYLE_STRONG, BYTES_WIDTH, "Size");
    pen_right(pen, STYLE_STRONG, CHANGE_WIDTH, change);
    pen_right(pen, STYLE_STRONG, ERROR_WIDTH, "Error");
}

static void draw_file_heading(Pen *pen)
{
    draw_heading(pen, "File");
}

/* A budget keeps the file's size, so the other tensors make up for the change. */
static void draw_budget_heading(Pen *pen)
{
    draw_heading(pen, "Change");
}

static void draw_row(App *app, Pen *pen, int row, void *data)
{
    TypeMenu *menu = data;
    if (menu->figures_version != app->workspace->figures_version)
        measure(menu, app->workspace);
    app_request_all(app, PRIORITY_CHOICES, menu->requests);
    if (row == 0) {
        pen->x += 2;
        pen_left(pen, STYLE_PLAIN, NAME_WIDTH, "automatic");
        pen_text(pen, STYLE_DIM,
                 app->workspace->layout->budget ? " as the budget decides"
                                                : " as the preset and the mixed ratio decide");
        return;
    }

    const TypeMenuRow *choice = &menu->choices[row - 1];
    bool current = choice->type == menu->now.type;
    uint64_t before = app->workspace->layout->bytes, after = menu->other_bytes + choice->bytes;
    pen_left(pen, STYLE_ACCENT, 1, current ? "◆" : "");
    pen_left(pen, current ? STYLE_STRONG : STYLE_PLAIN, NAME_WIDTH, choice->type->name);
    pen_right(pen, STYLE_DIM, BITS_WIDTH,
              text_short("%.2f", 8 * (double)choice->bytes / (double)menu->now.weights).text);
    pen_right(pen, STYLE_PLAIN, BYTES_WIDTH, text_bytes(choice->bytes).text);
    pen_right(pen, current ? STYLE_DIM : change_style((double)before, (double)after), CHANGE_WIDTH,
              current ? "now" : size_change_text(before, after).text);
    pen_right(pen, estimate_style(choice->error), ERROR_WIDTH, estimate_text(choice->error).text);
    pen_bar(pen, STYLE_WARNING, pen_room(pen),
            estimate_percent(choice->error) / menu->worst_percent);
}

/* Exclusions inside a larger selection stay, as they would against --set. A selection that is
 * excluded whole is meant to come back. */
static GArray *changing_tensors(const Workspace *workspace, GArray *selected)
{
    g_autoptr(GArray) included = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    for (guint i = 0; i < selected->len; i++)
        if (workspace->costs[g_array_index(selected, uint32_t, i)].reason != REASON_EXCLUDED)
            g_array_append_val(included, g_array_index(selected, uint32_t, i));
    return g_array_ref(included->len > 0 ? included : selected);
}

static Plan *plan_with(const Workspace *workspace, const TypeMenu *menu, const Type *type)
{
    g_autofree bool *flags = selection_flags(workspace, menu->selected);
    Plan *plan = plan_copy(workspace_plan(workspace));
    if (menu->now.excluded > 0)
        rules_exclude(plan, workspace->catalog, workspace->tensor_tree, flags, false);
    rules_set_type(plan, workspace->catalog, workspace->tensor_tree, flags, type);
    return plan;
}

/* A rule takes its tensors from the mixed ratio, which then picks its layers anew. What it picks
 * does not depend on the rule's type, so one trial serves for them all. */
static uint64_t other_bytes(const Workspace *workspace, const TypeMenu *menu)
{
    const Type *any = type_get(TYPE_F32);
    g_autoptr(Plan) plan = workspace->layout->mix_raised ? plan_with(workspace, menu, any) : NULL;
    g_autoptr(Layout) trial = plan ? workspace_try(workspace, plan, NULL) : NULL;
    return trial ? trial->bytes - type_bytes(any, menu->now.weights)
                 : workspace->layout->bytes - menu->now.bytes;
}

static void choose(App *app, int row, void *data)
{
    const TypeMenu *menu = data;
    const Type *type = row > 0 ? menu->choices[row - 1].type : NULL;
    g_autoptr(Plan) plan = plan_with(app->workspace, menu, type);
    guint kept = menu->selected->len - menu->tensors->len;
    g_autofree char *description =
        g_strdup_printf("Set %s to %s%s", menu->name, type ? type->name : "automatic",
                        kept ? text_short(", but for %u excluded", kept).text : "");
    selection_apply(app, menu->tensors, plan, description);
}

static bool fits_all(const Layout *layout, const GArray *tensors, const Type *type)
{
    for (guint i = 0; i < tensors->len; i++)
        if (!layout_allows(layout, g_array_index(tensors, uint32_t, i), type))
            return false;
    return true;
}

static uint64_t bytes_as(const Layout *layout, const GArray *tensors, const Type *type)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < tensors->len; i++)
        bytes += layout_form(layout, g_array_index(tensors, uint32_t, i), type)->storage.bytes;
    return bytes;
}

void type_menu_open(App *app, GArray *selected, const char *name)
{
    const Workspace *workspace = app->workspace;
    GArray *tensors = changing_tensors(workspace, selected);
    const uint32_t *members = &g_array_index(tensors, uint32_t, 0);
    TypeMenu *menu = g_new(TypeMenu, 1);
    *menu = (TypeMenu){.selected = selected,
                       .tensors = tensors,
                       .name = g_strdup(name),
                       .now = workspace_total(workspace, members, tensors->len)};
    menu->other_bytes = other_bytes(workspace, menu);
    int cursor = 0;
    TypeSlotSet offered = 0;
    bool all_fit = true;
    for (unsigned place = 0; place < TYPE_NAMED_COUNT; place++) {
        const Type *type = type_by_size(place);
        if (!format_holds(workspace->layout->target.format, type))
            continue;
        if (!fits_all(workspace->layout, selected, type)) {
            all_fit = false;
            continue;
        }
        offered |= TYPE_BIT(type_index(type));
        menu->choices[menu->count++] =
            (TypeMenuRow){type, bytes_as(workspace->layout, tensors, type), {0, CERTAINTY_UNKNOWN}};
        cursor = type == menu->now.type ? menu->count : cursor;
    }
    g_autofree TypeSlotSet *wanted = g_new0(TypeSlotSet, workspace->catalog->count);
    for (guint i = 0; i < tensors->len; i++)
        wanted[members[i]] = offered;
    menu->requests = measure_requests_spread(wanted, workspace->catalog->count);

    g_autofree char *title =
        g_strdup_printf("%s %s", all_fit ? "Type of" : "Types that fit the rows of", name);
    dialog_menu(app, &(Menu){.title = title,
                             .count = menu->count + 1,
                             .cursor = cursor,
                             .width = MENU_WIDTH,
                             .draw_heading = workspace->layout->budget ? draw_budget_heading
                                                                       : draw_file_heading,
                             .draw_row = draw_row,
                             .chosen = choose,
                             .closure = {menu, type_menu_free}});
}
