#include "tui/actions/selection.h"

#include "plan/select/rule_editing.h"
#include "tui/actions/type_menu.h"

bool *selection_flags(const Workspace *workspace, const GArray *tensors)
{
    bool *flags = g_new0(bool, workspace->catalog->count);
    for (guint i = 0; i < tensors->len; i++)
        flags[g_array_index(tensors, uint32_t, i)] = true;
    return flags;
}

/* With those that are fused with them. NULL, with a message, if nothing in the selection can be
 * changed. */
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

/* They may be out of sight, so one of them is named. */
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

static const char *text_matrices(size_t count)
{
    return count == 1 ? "matrix" : "matrices";
}

void selection_apply(App *app, const GArray *tensors, const Plan *plan, const char *description)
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
    if (others > 0)
        app_say(app, STYLE_PLAIN, "%s; the %s moved %zu other %s", description,
                workspace->layout->budget ? "budget" : "ratio", others, text_matrices(others));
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
    g_autofree char *name =
        use_marks
            ? name_marked(workspace, tensors)
            : g_strconcat(selection.name, widened ? " and what vLLM fuses with it" : "", NULL);
    if (event.action == ACTION_MARK)
        toggle_marks(workspace, tensors);
    else if (event.action == ACTION_EXCLUDE)
        toggle_exclusion(app, tensors, name);
    else
        type_menu_open(app, g_steal_pointer(&tensors), name);
}
