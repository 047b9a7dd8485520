/* The list of changes that buy the most for the fewest bytes. */
#include "plan/select/rule_editing.h"
#include "session/budget_slider.h"
#include "tui/actions/actions.h"
#include "tui/widgets/dialogs.h"

enum {
    MAX_UPGRADES = 8,
    NAME_WIDTH = 29,
    TYPES_WIDTH = 16,
    BYTES_WIDTH = 10,
    SAVING_WIDTH = 7,
    MENU_WIDTH = 74
};

/* A row for each upgrade, and a last one that takes them all. */
typedef struct {
    GArray *upgrades;
    const Type *from[MAX_UPGRADES];
    Upgrade all;
    double cost; /* of the plan */
} UpgradeMenu;

static void upgrade_menu_free(void *menu)
{
    g_array_unref(((UpgradeMenu *)menu)->upgrades);
    g_free(menu);
}

static const Upgrade *upgrade_at(const UpgradeMenu *menu, int row)
{
    return row < (int)menu->upgrades->len ? &g_array_index(menu->upgrades, Upgrade, row)
                                          : &menu->all;
}

static int name_width(const Pen *pen)
{
    return MIN(pen_room(pen) - TYPES_WIDTH - BYTES_WIDTH - SAVING_WIDTH - 3, NAME_WIDTH);
}

static void draw_heading(Pen *pen, const char *saving)
{
    pen_left(pen, STYLE_STRONG, name_width(pen), "Matrix");
    pen_left(pen, STYLE_STRONG, TYPES_WIDTH, "Change");
    pen_right(pen, STYLE_STRONG, BYTES_WIDTH, "File");
    pen_right(pen, STYLE_STRONG, SAVING_WIDTH, saving);
    if (pen_room(pen) >= draw_width("Per byte"))
        pen_text(pen, STYLE_STRONG, "Per byte");
}

static void draw_measured_heading(Pen *pen)
{
    draw_heading(pen, "≈KLD");
}

static void draw_cosine_heading(Pen *pen)
{
    draw_heading(pen, "≈1-cos");
}

static void draw_prior_heading(Pen *pen)
{
    draw_heading(pen, "≈Loss");
}

/* The tensor's name, and how many others are fused with it. */
static char *name_of(const Workspace *workspace, const Upgrade *upgrade)
{
    g_autofree char *name = tensor_tree_name(workspace->tensor_tree, upgrade->tensor);
    size_t members = 0;
    FOR_FUSED (member, workspace->catalog, upgrade->tensor)
        members++;
    return members > 1 ? g_strdup_printf("%s +%zu", name, members - 1) : g_steal_pointer(&name);
}

static double saving_per_byte(const Upgrade *upgrade)
{
    return upgrade->saving / (double)MAX(upgrade->bytes, 1);
}

static void draw_row(App *app, Pen *pen, int row, void *data)
{
    const UpgradeMenu *menu = data;
    const Upgrade *upgrade = upgrade_at(menu, row);
    bool all = upgrade == &menu->all;
    g_autofree char *name =
        all ? g_strdup_printf("All %d of them", row) : name_of(app->workspace, upgrade);
    pen_tail(pen, all ? STYLE_STRONG : STYLE_PLAIN, name_width(pen), name);
    pen_left(pen, STYLE_PLAIN, TYPES_WIDTH,
             all ? "" : text_short("%s → %s", menu->from[row]->name, upgrade->type->name).text);
    pen_right(pen, STYLE_WARNING, BYTES_WIDTH, size_change_text(0, upgrade->bytes).text);
    pen_right(pen, STYLE_GOOD, SAVING_WIDTH,
              prediction_change_text(menu->cost, menu->cost - upgrade->saving).text);
    pen_bar(pen, STYLE_ACCENT, pen_room(pen),
            saving_per_byte(upgrade) / saving_per_byte(upgrade_at(menu, 0)));
}

static void add_rule(Plan *plan, const Workspace *workspace, const Upgrade *upgrade)
{
    g_autofree bool *selected = g_new0(bool, workspace->catalog->count);
    selected[upgrade->tensor] = true;
    rules_set_type(plan, workspace->catalog, workspace->tensor_tree, selected, upgrade->type);
}

/* A budget grows by as much, or it would take the bytes back from other matrices. */
static void choose(App *app, int row, void *data)
{
    const UpgradeMenu *menu = data;
    const Workspace *workspace = app->workspace;
    const Layout *layout = workspace->layout;
    const Upgrade *chosen = upgrade_at(menu, row);
    bool all = chosen == &menu->all;
    bool grows = layout->budget > 0 && layout->bytes + chosen->bytes > layout->budget;
    g_autoptr(Plan) plan =
        grows ? plan_with_budget(layout->plan, budget_option(layout->plan),
                                 budget_slider_enough(layout, layout->bytes + chosen->bytes).text)
              : plan_copy(layout->plan);
    for (int i = 0; i < (int)menu->upgrades->len; i++)
        if (all || i == row)
            add_rule(plan, workspace, upgrade_at(menu, i));

    ShortText budget = {""};
    if (grows)
        budget = text_short(", and the budget to %s", budget_text(plan).text);
    if (all) {
        app_change(app, plan, "Raised %d matrices%s", row, budget.text);
    } else {
        g_autofree char *name = name_of(workspace, chosen);
        app_change(app, plan, "Raised %s to %s%s", name, chosen->type->name, budget.text);
    }
}

void actions_upgrades(App *app)
{
    const Workspace *workspace = app->workspace;
    const Layout *layout = workspace->layout;
    const Costs *costs = actions_need_costs(app);
    if (!costs)
        return;
    UpgradeMenu *menu = g_new(UpgradeMenu, 1);
    *menu = (UpgradeMenu){budget_upgrades(layout, costs, MAX_UPGRADES),
                          .cost = budget_cost(layout, costs)};
    int count = (int)menu->upgrades->len;
    if (count == 0) {
        app_say(app, STYLE_DIM, "No matrix that is free to change would gain from a larger type");
        upgrade_menu_free(menu);
        return;
    }
    for (int i = 0; i < count; i++) {
        const Upgrade *upgrade = upgrade_at(menu, i);
        menu->from[i] = layout->tensors[upgrade->tensor].type;
        menu->all.bytes += upgrade->bytes;
        menu->all.saving += upgrade->saving;
    }
    Menu dialog = {.title = "The best changes, by weight error and a prior",
                   .count = count + (count > 1),
                   .width = MENU_WIDTH,
                   .draw_heading = draw_prior_heading,
                   .draw_row = draw_row,
                   .chosen = choose,
                   .closure = {menu, upgrade_menu_free}};
    if (costs->pooled) {
        dialog.title = "The best changes, by predicted cosine distance";
        dialog.draw_heading = draw_cosine_heading;
    } else if (costs->kind == COSTS_MEASURED) {
        dialog.title = "The best changes, by predicted KL divergence";
        dialog.draw_heading = draw_measured_heading;
    }
    dialog_menu(app, &dialog);
}
