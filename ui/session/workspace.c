#include "session/workspace.h"

#include "model/fetch.h"
#include "plan/config/manifest.h"
#include "plan/options/gguf_overrides.h"
#include "session/budget_slider.h"

#include <string.h>

typedef struct {
    Plan *plan;       /* to go back to; NULL for a change of pin */
    Snapshot *pinned; /* to go back to then, or NULL */
    char *description;
} UndoStep;

static void step_free(void *pointer)
{
    UndoStep *step = pointer;
    plan_free(step->plan);
    snapshot_free(step->pinned);
    g_free(step->description);
    g_free(step);
}

Workspace *workspace_new(unsigned threads, int wake_descriptor)
{
    Workspace *workspace = g_new(Workspace, 1);
    *workspace = (Workspace){
        .threads = threads,
        .wake_descriptor = wake_descriptor,
        .kld_task = kld_task_new(threads, wake_descriptor),
        .sensitivity_task = cost_task_new(COSTS_MEASURED, threads, wake_descriptor),
        .error_task = cost_task_new(COSTS_BY_ERROR, threads, wake_descriptor),
        .undo = g_ptr_array_new_with_free_func(step_free),
        .redo = g_ptr_array_new_with_free_func(step_free),
    };
    return workspace;
}

static void close_preview(Workspace *workspace)
{
    g_clear_pointer(&workspace->preview, preview_free);
    g_clear_pointer(&workspace->imatrix, imatrix_close);
}

static void close_model(Workspace *workspace)
{
    g_clear_pointer(&workspace->now, snapshot_free);
    g_clear_pointer(&workspace->before, snapshot_free);
    g_clear_pointer(&workspace->pinned, snapshot_free);
    g_clear_pointer(&workspace->tensors, g_free);
    g_clear_pointer(&workspace->marks, g_free);
    g_clear_pointer(&workspace->tensor_tree, tensor_tree_free);
    g_clear_pointer(&workspace->catalog, catalog_free);
    workspace->marked = 0;
}

void workspace_free(Workspace *workspace)
{
    kld_task_free(workspace->kld_task);
    cost_task_free(workspace->sensitivity_task);
    cost_task_free(workspace->error_task);
    costs_unref(workspace->sensitivity);
    close_preview(workspace);
    layout_free(workspace->layout);
    close_model(workspace);
    g_free(workspace->manifest);
    plan_free(workspace->saved);
    g_ptr_array_unref(workspace->undo);
    g_ptr_array_unref(workspace->redo);
    g_free(workspace);
}

/* The preview measures under one recipe, so a plan made under another keeps its old error. */
bool workspace_can_measure(const Workspace *workspace, const Snapshot *snapshot)
{
    return snapshot && snapshot->count == workspace->now->count &&
           g_str_equal(snapshot->recipe, workspace->now->recipe);
}

static void update_errors(Workspace *workspace)
{
    const Catalog *catalog = workspace->catalog;
    const TypeSlot *slots = workspace->now->slots;
    ErrorSum total = {0};
    workspace->failure = NULL;
    for (size_t i = 0; i < catalog->count; i++) {
        NmseEstimate error = workspace->estimates[slots[i]][i];
        workspace->tensors[i].error = error;
        error_sum_add(&total, error, slots[i], workspace->tensors[i].weights);
        if (error.certainty == CERTAINTY_FAILED && !workspace->failure)
            workspace->failure = preview_failure(workspace->preview, i, slots[i]);
    }
    workspace->total = total;
    workspace->now->error = error_sum_estimate(&total);
    workspace->errors_version++;
}

static GPtrArray *earlier_plans(const Workspace *workspace)
{
    GPtrArray *plans = g_ptr_array_new();
    if (workspace->before)
        g_ptr_array_add(plans, workspace->before);
    if (workspace->pinned)
        g_ptr_array_add(plans, workspace->pinned);
    const GPtrArray *results = workspace->kld_task->results;
    for (guint i = 0; i < results->len; i++)
        g_ptr_array_add(plans, ((KldMeasurement *)results->pdata[i])->snapshot);
    if (workspace->kld_task->pending && !workspace->kld_task->outdated)
        g_ptr_array_add(plans, workspace->kld_task->pending->snapshot);
    return plans;
}

static void update_earlier_errors(Workspace *workspace)
{
    g_autoptr(GPtrArray) earlier = earlier_plans(workspace);
    for (guint i = 0; i < earlier->len; i++)
        if (workspace_can_measure(workspace, earlier->pdata[i]))
            snapshot_measure(earlier->pdata[i], workspace->estimates, workspace->catalog);
}

static void take_preview(Workspace *workspace, Preview *preview)
{
    workspace->preview = preview;
    workspace->estimates =
        workspace->weighted ? preview_weighted_estimates(preview) : preview_estimates(preview);
}

void workspace_toggle_weighting(Workspace *workspace)
{
    workspace->weighted = !workspace->weighted;
    take_preview(workspace, workspace->preview);
    g_autoptr(GPtrArray) earlier = earlier_plans(workspace);
    for (guint i = 0; i < earlier->len; i++) {
        Snapshot *snapshot = earlier->pdata[i];
        NmseEstimate left = snapshot->error;
        snapshot->error = snapshot->other_error;
        snapshot->other_error = left;
    }
    update_errors(workspace);
    update_earlier_errors(workspace);
}

static void request_plan_errors(const Workspace *workspace)
{
    Snapshot *plans[] = {workspace->now, workspace->before, workspace->pinned};
    for (size_t i = 0; i < G_N_ELEMENTS(plans); i++)
        plans[i] = workspace_can_measure(workspace, plans[i]) ? plans[i] : NULL;
    g_autoptr(GArray) all =
        snapshot_requests(plans, G_N_ELEMENTS(plans), workspace->catalog->count);
    g_autoptr(GArray) current = snapshot_requests(plans, 1, workspace->catalog->count);
    const GArray *ranking = workspace->layout->unmeasured;
    g_array_append_vals(all, ranking->data, ranking->len);
    g_array_prepend_vals(current, ranking->data, ranking->len);
    preview_request(workspace->preview, PRIORITY_PLAN, all);
    preview_request(workspace->preview, PRIORITY_PLAN_EXACT, current);
}

static void take_model(Workspace *workspace, Catalog *catalog)
{
    if (!workspace->catalog || workspace->catalog->model != catalog->model) {
        kld_task_forget(workspace->kld_task);
        cost_task_forget(workspace->sensitivity_task);
        cost_task_forget(workspace->error_task);
    }
    close_model(workspace);
    workspace->catalog = catalog;
    workspace->source_type = model_main_type(catalog->model);
    workspace->download_bytes = model_missing_bytes(catalog->model);
    workspace->tensor_tree = tensor_tree_new(catalog->export);
    workspace->tensors = g_new0(TensorState, catalog->count);
    workspace->marks = g_new0(bool, catalog->count);
    workspace->model_version++;
}

static bool differ_only_in_budget(const Layout *a, const Layout *b)
{
    g_autoptr(Plan) first = plan_with_budget(a->plan, OPTION_COUNT, NULL);
    g_autoptr(Plan) second = plan_with_budget(b->plan, OPTION_COUNT, NULL);
    return a->catalog == b->catalog && a->costs == b->costs && plan_equal(first, second);
}

static void take_layout(Workspace *workspace, Layout *layout)
{
    if (workspace->range.greatest > 0 && !differ_only_in_budget(workspace->layout, layout))
        workspace->range = (SizeRange){0};
    layout_free(workspace->layout);
    workspace->layout = layout;
    snapshot_free(workspace->now);
    workspace->now = snapshot_new(layout);
    for (size_t i = 0; i < layout->count; i++)
        workspace->tensors[i] = (TensorState){
            .bytes = layout->tensors[i].bytes,
            .weights = catalog_weights(layout->catalog, i),
            .type = layout->tensors[i].type,
            .reason = layout->choices[i].reason,
            .slot = workspace->now->slots[i],
            .substituted = layout_is_substitute(layout, i),
        };
    workspace_update_prediction(workspace);
    workspace->plan_version++;
    workspace->requests_stale = true;
    update_errors(workspace);
}

static CostTask *cost_task_of(const Workspace *workspace, CostKind kind)
{
    return kind == COSTS_MEASURED ? workspace->sensitivity_task : workspace->error_task;
}

CostTask *workspace_awaited(const Workspace *workspace)
{
    const Layout *layout = workspace->layout;
    return layout_lacks_costs(layout) ? cost_task_of(workspace, layout->wants_costs) : NULL;
}

/* Only a layout can tell which costs it wants, so the first guess is the current one's. */
static Layout *lay_out(const Workspace *workspace, const Catalog *catalog, const Plan *plan,
                       const Imatrix *imatrix, const NmseEstimate *const *errors, GError **error)
{
    const Layout *current = workspace->layout;
    const Costs *costs = current->costs ? current->costs : current->interim_costs;
    g_autoptr(Layout) layout = layout_new(catalog, plan, imatrix, errors, costs, error);
    if (!layout || !layout_lacks_costs(layout))
        return g_steal_pointer(&layout);
    costs = cost_task_find(cost_task_of(workspace, layout->wants_costs), catalog, plan);
    if (!costs && layout->budget && !layout->interim_costs)
        costs = cost_task_find(workspace->error_task, catalog, plan);
    return costs ? layout_new(catalog, plan, imatrix, errors, costs, error)
                 : g_steal_pointer(&layout);
}

Layout *workspace_try(const Workspace *workspace, const Plan *plan, GError **error)
{
    return lay_out(workspace, workspace->catalog, plan, workspace->imatrix,
                   preview_estimates(workspace->preview), error);
}

Plan *workspace_with_budget(const Workspace *workspace, OptionId option, const char *value)
{
    Plan *plan = plan_with_budget(workspace_plan(workspace), option, value);
    const Format *format = workspace->catalog->export->format;
    /* Where sensitivity takes the imatrix method, a method that the user named stays. */
    bool keeps_method = format->takes_importance && plan_named_method(plan);
    if (option != OPTION_COUNT && !keeps_method &&
        (workspace->sensitivity || cost_task_is_measuring(workspace->sensitivity_task)))
        plan_use_sensitivity(plan, format);
    return plan;
}

SizeRange workspace_range(Workspace *workspace)
{
    if (workspace->range.greatest == 0)
        workspace->range = budget_range(workspace->layout);
    return workspace->range;
}

static void lay_out_again(Workspace *workspace)
{
    Layout *layout = workspace_try(workspace, workspace_plan(workspace), NULL);
    if (layout)
        take_layout(workspace, layout);
}

/* A mixed ratio that goes by error follows the errors as they come in. */
static void settle_layout(Workspace *workspace)
{
    if (workspace->layout->unmeasured->len > 0)
        lay_out_again(workspace);
}

void workspace_take_costs(Workspace *workspace)
{
    if (layout_lacks_costs(workspace->layout))
        lay_out_again(workspace);
    workspace_update_prediction(workspace);
}

/* Makes a plan the current one. Opens what the plan needs and the workspace lacks (the catalog, the
 * importance matrix, the preview), and replaces nothing until all of them have opened. */
static bool adopt(Workspace *workspace, const Plan *asked, bool reopen, GError **error)
{
    g_autoptr(Plan) plan = plan_copy(asked);
    bool new_model = reopen || !catalog_serves(workspace->catalog, plan);
    g_autoptr(Catalog) opened = NULL;
    if (reopen)
        opened = catalog_open_suited(plan, error);
    else if (new_model)
        opened = catalog_open(plan, workspace->catalog, error);
    const Catalog *catalog = new_model ? opened : workspace->catalog;
    if (!catalog)
        return false;
    g_autofree char *recipe = catalog_recipe(catalog, plan);
    bool new_preview = new_model || !g_str_equal(recipe, workspace->now->recipe);

    const char *importance = new_preview ? plan_imatrix(plan) : NULL;
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(Imatrix) imatrix = importance ? plan_open_imatrix(plan, warnings, error) : NULL;
    if (importance && !imatrix)
        return plan_cite(plan, OPTION_IMATRIX, error);
    g_autoptr(Layout) layout = NULL;
    if (reopen)
        layout = layout_new(catalog, plan, imatrix, NULL, NULL, error);
    else if (new_preview)
        layout = lay_out(workspace, catalog, plan, imatrix, NULL, error);
    else
        layout = workspace_try(workspace, plan, error);
    if (!layout)
        return false;
    warnings_copy(layout->warnings, warnings);

    if (new_preview) {
        Preview *preview =
            preview_new(encoder_new(catalog->export, layout->imatrix, &layout->target), recipe,
                        workspace->threads, workspace->wake_descriptor, error);
        if (!preview)
            return false;
        preview_pause(preview, workspace->paused);
        if (workspace->weighted && !imatrix)
            workspace_toggle_weighting(workspace);
        close_preview(workspace);
        take_preview(workspace, preview);
        workspace->imatrix = g_steal_pointer(&imatrix);
    }
    if (new_model)
        take_model(workspace, g_steal_pointer(&opened));
    snapshot_free(workspace->before);
    workspace->before = g_steal_pointer(&workspace->now);
    take_layout(workspace, g_steal_pointer(&layout));
    if (new_preview)
        settle_layout(workspace);
    return true;
}

bool workspace_follow_download(Workspace *workspace, GError **error)
{
    const Catalog *catalog = workspace->catalog;
    const Layout *layout = workspace->layout;
    workspace->download_bytes = model_missing_bytes(catalog->model);
    if (!preview_is_remote(workspace->preview) || model_is_remote(catalog->model))
        return true;
    Preview *preview =
        preview_new(encoder_new(catalog->export, layout->imatrix, &layout->target),
                    workspace->now->recipe, workspace->threads, workspace->wake_descriptor, error);
    if (!preview)
        return false;
    preview_free(workspace->preview);
    take_preview(workspace, preview);
    workspace->requests_stale = true;
    update_errors(workspace);
    return true;
}

bool workspace_open(Workspace *workspace, const Plan *plan, const char *manifest, GError **error)
{
    if (!plan_text(plan, OPTION_MODEL))
        return status_fail(error, "%s: names no model; add 'model: PATH' or pass --model",
                           manifest);
    if (!adopt(workspace, plan, true, error))
        return false;
    g_ptr_array_set_size(workspace->undo, 0);
    g_ptr_array_set_size(workspace->redo, 0);
    workspace_note_saved(workspace, manifest);
    return true;
}

static void record(Workspace *workspace, UndoStep step)
{
    g_ptr_array_add(workspace->undo, g_memdup2(&step, sizeof step));
    g_ptr_array_set_size(workspace->redo, 0);
}

bool workspace_change(Workspace *workspace, const Plan *plan, const char *description,
                      GError **error)
{
    if (plan_equal(plan, workspace_plan(workspace)))
        return true;
    g_autoptr(Plan) previous = plan_copy(workspace_plan(workspace));
    if (!adopt(workspace, plan, false, error))
        return false;
    record(workspace, (UndoStep){g_steal_pointer(&previous), NULL, g_strdup(description)});
    return true;
}

/* Exchanges what the step remembers with what is current. */
static bool swap_with(Workspace *workspace, UndoStep *step, GError **error)
{
    if (step->plan) {
        g_autoptr(Plan) left = plan_copy(workspace_plan(workspace));
        if (!adopt(workspace, step->plan, false, error))
            return false;
        plan_free(step->plan);
        step->plan = g_steal_pointer(&left);
        return true;
    }
    /* The model may have been changed on disk and opened again since. */
    if (step->pinned && step->pinned->count != workspace->catalog->count)
        g_clear_pointer(&step->pinned, snapshot_free);
    Snapshot *left = workspace->pinned;
    workspace->pinned = step->pinned;
    step->pinned = left;
    workspace->requests_stale = true;
    update_earlier_errors(workspace);
    return true;
}

static const char *move_step(Workspace *workspace, GPtrArray *from, GPtrArray *to, const char *verb,
                             GError **error)
{
    if (from->len == 0) {
        status_fail(error, "There is nothing to %s", verb);
        return NULL;
    }
    UndoStep *step = from->pdata[from->len - 1];
    if (!swap_with(workspace, step, error))
        return NULL;
    g_ptr_array_add(to, g_ptr_array_steal_index(from, from->len - 1));
    return step->description;
}

const char *workspace_undo(Workspace *workspace, GError **error)
{
    return move_step(workspace, workspace->undo, workspace->redo, "undo", error);
}

const char *workspace_redo(Workspace *workspace, GError **error)
{
    return move_step(workspace, workspace->redo, workspace->undo, "redo", error);
}

bool workspace_is_modified(const Workspace *workspace)
{
    return workspace->layout && !plan_equal(workspace_plan(workspace), workspace->saved);
}

void workspace_note_saved(Workspace *workspace, const char *manifest)
{
    char *path = g_strdup(manifest);
    g_free(workspace->manifest);
    workspace->manifest = path;
    workspace->imported = path && manifest_foreign_tool(path);
    workspace->restored = false;
    plan_free(workspace->saved);
    workspace->saved = plan_copy(workspace_plan(workspace));
}

char *workspace_manifest_path(const Workspace *workspace)
{
    if (workspace->manifest && !workspace->imported)
        return g_strdup(workspace->manifest);
    return layout_file_name(workspace->layout, ".yaml");
}

void workspace_toggle_pin(Workspace *workspace)
{
    bool is_pinned =
        workspace->pinned && plan_equal(workspace->pinned->plan, workspace_plan(workspace));
    UndoStep step = {.description = g_strdup(is_pinned ? "Unpinned the plan" : "Pinned the plan")};
    if (!is_pinned)
        step.pinned = snapshot_new(workspace->layout);
    swap_with(workspace, &step, NULL);
    record(workspace, step);
}

void workspace_clear_marks(Workspace *workspace)
{
    memset(workspace->marks, 0, workspace->catalog->count * sizeof(bool));
    workspace->marked = 0;
}

bool workspace_refresh(Workspace *workspace)
{
    bool answered = workspace->preview && preview_collect(workspace->preview);
    if (answered) {
        settle_layout(workspace);
        update_errors(workspace);
        update_earlier_errors(workspace);
    }
    if (workspace->requests_stale)
        request_plan_errors(workspace);
    workspace->requests_stale = false;
    return answered;
}
