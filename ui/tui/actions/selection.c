#include "tui/actions/selection.h"

#include "plan/select/rule_editing.h"
#include "tui/widgets/dialogs.h"

/* A new array with an entry for each of the model's tensors. */
static bool *selection_flags(const Workspace *workspace, const GArray *tensors)
{
    bool *flags = g_new0(bool, workspace->catalog->count);
    for (guint i = 0; i < tensors->len; i++)
        flags[g_array_index(tensors, uint32_t, i)] = true;
    return flags;
}

/* The selected tensors that can be quantized, and those fused with them. If there are none, says
 * so and returns NULL. */
static GArray *editable_tensors(App *app, Selection selection)
{
    const ExportTensor *all = app->workspace->catalog->tensors;
    g_autoptr(GArray) tensors = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    g_autofree bool *listed = g_new0(bool, app->workspace->catalog->count);
    for (size_t i = 0; i < selection.count; i++) {
        if (listed[selection.tensors[i]])
            continue;
        FOR_FUSED (member, app->workspace->catalog, selection.tensors[i]) {
            if (!all[member].fixed_type)
                g_array_append_vals(tensors, &(uint32_t){(uint32_t)member}, 1);
            listed[member] = true;
        }
    }
    if (tensors->len > 0)
        return g_steal_pointer(&tensors);
    if (selection.count > 0)
        app_say(app, STYLE_WARNING, "%s is never quantized (%s)", selection.name,
                all[selection.tensors[0]].fixed_reason);
    return NULL;
}

static GArray *marked_tensors(const Workspace *workspace)
{
    GArray *tensors = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    for (uint32_t i = 0; i < workspace->catalog->count; i++)
        if (workspace->marks[i])
            g_array_append_val(tensors, i);
    return tensors;
}

/* Marked tensors may be out of sight, so the first is named. */
static char *name_marked(const Workspace *workspace, const GArray *tensors)
{
    g_autofree char *first =
        tensor_tree_name(workspace->tensor_tree, g_array_index(tensors, uint32_t, 0));
    return tensors->len == 1 ? g_strdup_printf("the marked %s", first)
                             : g_strdup_printf("%s and %u more marked", first, tensors->len - 1);
}

static GroupTotals total_of(const Workspace *workspace, const GArray *tensors)
{
    return workspace_total(workspace, &g_array_index(tensors, uint32_t, 0), tensors->len);
}

static void toggle_marks(Workspace *workspace, const GArray *tensors)
{
    size_t marked = total_of(workspace, tensors).marked;
    bool mark = marked < tensors->len;
    for (guint i = 0; i < tensors->len; i++)
        workspace->marks[g_array_index(tensors, uint32_t, i)] = mark;
    workspace->marked += (mark ? tensors->len : 0) - marked;
}

/* Makes the change that an edit of these tensors led to, and clears the marks. */
static void selection_apply(App *app, const GArray *tensors, const Plan *plan,
                            const char *description)
{
    Workspace *workspace = app->workspace;
    unsigned version = workspace->plan_version;
    if (!app_change(app, plan, "%s", description))
        return;
    workspace_clear_marks(workspace);
    if (workspace->plan_version == version)
        return;
    g_autofree bool *edited = selection_flags(workspace, tensors);
    size_t others = 0;
    for (size_t i = 0; i < workspace->catalog->count; i++)
        others += !edited[i] && workspace->before->slots[i] != workspace->now->slots[i];
    const char *mover = workspace->layout->budget ? "budget" : "ratio";
    if (others > 0)
        app_say(app, STYLE_PLAIN, "%s; the %s moved %zu other %s", description, mover, others,
                others == 1 ? "matrix" : "matrices");
}

static void toggle_exclusion(App *app, const GArray *tensors, const char *name)
{
    Workspace *workspace = app->workspace;
    bool exclude = total_of(workspace, tensors).excluded < tensors->len;
    g_autofree bool *flags = selection_flags(workspace, tensors);
    g_autoptr(Plan) plan = plan_copy(workspace_plan(workspace));
    rules_exclude(plan, workspace->catalog, workspace->tensor_tree, flags, exclude);
    g_autofree char *description = g_strconcat(exclude ? "Excluded " : "Included ", name, NULL);
    selection_apply(app, tensors, plan, description);
}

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

/* The menu of the types that fit a selection, each with its size and measured error. Its first row
 * hands the tensors back to the preset. */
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
    unsigned errors_version;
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
    menu->errors_version = workspace->errors_version;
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
    if (menu->errors_version != app->workspace->errors_version)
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
    if (current)
        pen_right(pen, STYLE_DIM, CHANGE_WIDTH, "now");
    else
        pen_right(pen, change_style((double)before, (double)after), CHANGE_WIDTH,
                  size_change_text(before, after).text);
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
        if (workspace->tensors[g_array_index(selected, uint32_t, i)].reason != REASON_EXCLUDED)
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

/* A rule takes its tensors from the mixed ratio, which then picks its matrices anew. The pick
 * does not depend on the rule's type, so one trial layout serves for all types. */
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
    ShortText but = kept ? text_short(", but for %u excluded", kept) : (ShortText){""};
    g_autofree char *description =
        g_strdup_printf("Set %s to %s%s", menu->name, type ? type->name : "automatic", but.text);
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

/* Takes `selected`, in which every tensor can be quantized. */
static void type_menu_open(App *app, GArray *selected, const char *name)
{
    const Workspace *workspace = app->workspace;
    GArray *tensors = changing_tensors(workspace, selected);
    TypeMenu *menu = g_new(TypeMenu, 1);
    *menu = (TypeMenu){.selected = selected,
                       .tensors = tensors,
                       .name = g_strdup(name),
                       .now = total_of(workspace, tensors)};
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
        wanted[g_array_index(tensors, uint32_t, i)] = offered;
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

void selection_handle(App *app, Selection selection, Event event)
{
    Workspace *workspace = app->workspace;
    if (event.action != ACTION_MARK && event.action != ACTION_EXCLUDE &&
        event.action != ACTION_TYPE)
        return;
    bool use_marks = workspace->marked > 0 && event.action != ACTION_MARK;
    g_autoptr(GArray) tensors =
        use_marks ? marked_tensors(workspace) : editable_tensors(app, selection);
    if (!tensors)
        return;
    bool widened =
        !use_marks &&
        tensors->len > workspace_total(workspace, selection.tensors, selection.count).editable;
    const char *fused = widened ? " and what vLLM fuses with it" : "";
    g_autofree char *name =
        use_marks ? name_marked(workspace, tensors) : g_strconcat(selection.name, fused, NULL);
    if (event.action == ACTION_MARK)
        toggle_marks(workspace, tensors);
    else if (event.action == ACTION_EXCLUDE)
        toggle_exclusion(app, tensors, name);
    else
        type_menu_open(app, g_steal_pointer(&tensors), name);
}
