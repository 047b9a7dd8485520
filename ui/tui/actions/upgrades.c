/* The list of changes that buy the most for the fewest bytes. */
#include "plan/select/rule_editing.h"
#include "session/budget_slider.h"
#include "tui/actions/actions.h"
#include "tui/widgets/dialogs.h"

enum {
    MOST_BARGAINS = 8,
    NAME_WIDTH = 29,
    TYPES_WIDTH = 16,
    BYTES_WIDTH = 10,
    SAVING_WIDTH = 7,
    MENU_WIDTH = 74
};

/* The last row, past the bargains, takes them all. */
typedef struct {
    GArray *bargains;
    const Type *from[MOST_BARGAINS];
    Bargain all;
    double cost; /* of the plan */
} Offers;

static void offers_free(void *offers)
{
    g_array_unref(((Offers *)offers)->bargains);
    g_free(offers);
}

static const Bargain *bargain_at(const Offers *offers, int row)
{
    return row < (int)offers->bargains->len ? &g_array_index(offers->bargains, Bargain, row)
                                            : &offers->all;
}

static int name_width(const Pen *pen)
{
    return MIN(pen_room(pen) - TYPES_WIDTH - BYTES_WIDTH - SAVING_WIDTH - 3, NAME_WIDTH);
}

static void draw_heading(Pen *pen, const char *saving)
{
    pen_left(pen, STYLE_STRONG, name_width(pen), "Layer");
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

static void draw_guessed_heading(Pen *pen)
{
    draw_heading(pen, "≈Damage");
}

/* With the count of those that are fused with it. */
static char *name_of(const Workspace *workspace, const Bargain *bargain)
{
    g_autofree char *name = outline_name(workspace->outline, bargain->tensor);
    size_t members = 0;
    FOR_FUSED (member, workspace->catalog, bargain->tensor)
        members++;
    return members > 1 ? g_strdup_printf("%s +%zu", name, members - 1) : g_steal_pointer(&name);
}

static double worth(const Bargain *bargain)
{
    return bargain->saving / (double)MAX(bargain->bytes, 1);
}

static void draw_row(App *app, Pen *pen, int row, void *data)
{
    const Offers *offers = data;
    const Bargain *bargain = bargain_at(offers, row);
    bool all = bargain == &offers->all;
    g_autofree char *name =
        all ? g_strdup_printf("All %d of them", row) : name_of(app->workspace, bargain);
    pen_tail(pen, all ? STYLE_STRONG : STYLE_PLAIN, name_width(pen), name);
    pen_left(pen, STYLE_PLAIN, TYPES_WIDTH,
             all ? "" : text_short("%s → %s", offers->from[row]->name, bargain->type->name).text);
    pen_right(pen, STYLE_WARNING, BYTES_WIDTH, size_change_text(0, bargain->bytes).text);
    pen_right(pen, STYLE_GOOD, SAVING_WIDTH,
              prediction_change_text(offers->cost, offers->cost - bargain->saving).text);
    pen_bar(pen, STYLE_ACCENT, pen_room(pen), worth(bargain) / worth(bargain_at(offers, 0)));
}

static void add_rule(Plan *plan, const Workspace *workspace, const Bargain *bargain)
{
    g_autofree bool *selected = g_new0(bool, workspace->catalog->count);
    selected[bargain->tensor] = true;
    rules_set_type(plan, workspace->catalog, workspace->outline, selected, bargain->type);
}

/* A budget grows by as much, or it would take the bytes back from other layers. */
static void choose(App *app, int row, void *data)
{
    const Offers *offers = data;
    const Workspace *workspace = app->workspace;
    const Layout *layout = workspace->layout;
    const Bargain *chosen = bargain_at(offers, row);
    bool all = chosen == &offers->all;
    bool grows = layout->budget > 0 && layout->bytes + chosen->bytes > layout->budget;
    g_autoptr(Plan) plan = grows ? dial_set(layout->plan, dial_option(layout->plan),
                                            dial_enough(layout, layout->bytes + chosen->bytes).text)
                                 : plan_copy(layout->plan);
    for (int i = 0; i < (int)offers->bargains->len; i++)
        if (all || i == row)
            add_rule(plan, workspace, bargain_at(offers, i));

    g_autofree char *name = all ? g_strdup_printf("%d layers", row) : name_of(workspace, chosen);
    app_change(app, plan, "Raised %s%s%s%s%s", name, all ? "" : " to ",
               all ? "" : chosen->type->name, grows ? ", and the budget to " : "",
               grows ? dial_text(plan).text : "");
}

void actions_bargains(App *app)
{
    const Workspace *workspace = app->workspace;
    const Layout *layout = workspace->layout;
    const Costs *costs = actions_need_costs(app);
    if (!costs)
        return;
    Offers *offers = g_new(Offers, 1);
    *offers =
        (Offers){budget_bargains(layout, costs, MOST_BARGAINS), .cost = budget_cost(layout, costs)};
    int count = (int)offers->bargains->len;
    if (count == 0) {
        app_say(app, STYLE_DIM, "No layer that is free to change would gain from a larger type");
        offers_free(offers);
        return;
    }
    for (int i = 0; i < count; i++) {
        const Bargain *bargain = bargain_at(offers, i);
        offers->from[i] = layout->tensors[bargain->tensor].type;
        offers->all.bytes += bargain->bytes;
        offers->all.saving += bargain->saving;
    }
    bool measured = costs->kind == COSTS_MEASURED;
    dialog_menu(app,
                &(Menu){.title = measured ? "The best changes, by predicted KL divergence"
                                          : "The best changes, by weight error and a prior",
                        .count = count + (count > 1),
                        .width = MENU_WIDTH,
                        .draw_heading = measured ? draw_measured_heading : draw_guessed_heading,
                        .draw_row = draw_row,
                        .chosen = choose,
                        .closure = {offers, offers_free}});
}
