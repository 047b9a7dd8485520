#include "session/alternatives.h"

#include "session/budget_slider.h"

#include <math.h>
#include <string.h>

enum { WORK_MICROSECONDS = 4000, LARGE_MODEL_TENSORS = 10000, MIXES = 12 };

void alternatives_start(Alternatives *alternatives)
{
    *alternatives =
        (Alternatives){.snapshots = g_ptr_array_new_with_free_func((GDestroyNotify)snapshot_free)};
}

void alternatives_clear(Alternatives *alternatives)
{
    g_ptr_array_unref(alternatives->snapshots);
    g_clear_pointer(&alternatives->requests, g_array_unref);
    plan_free(alternatives->basis);
    plan_free(alternatives->mix_basis);
}

static bool same_types(const Snapshot *a, const Snapshot *b, const Workspace *workspace)
{
    return a->bytes == b->bytes && memcmp(a->slots, b->slots, workspace->catalog->count) == 0;
}

/* Takes the snapshot. If it `may_repeat`, one with the same types may be there already. */
static void insert(Alternatives *alternatives, const Workspace *workspace, Snapshot *snapshot,
                   bool may_repeat)
{
    int position = 0;
    for (int i = 0; i < (int)alternatives->snapshots->len; i++) {
        if (!may_repeat && same_types(alternatives_at(alternatives, i), snapshot, workspace)) {
            snapshot_free(snapshot);
            return;
        }
        position += alternatives_at(alternatives, i)->bytes <= snapshot->bytes;
    }
    snapshot->kld = workspace_predict(workspace, snapshot);
    g_ptr_array_insert(alternatives->snapshots, position, snapshot);
    alternatives->stale = alternatives->snapshots->len;
}

/* The presets come first, and then each again as pure, unless that changes nothing. */
static void lay_out_next(Alternatives *alternatives, const Workspace *workspace,
                         const Preset *preset, bool pure)
{
    const Catalog *catalog = workspace->catalog;
    const Format *format = catalog->export->format;
    if (!format_holds(format, preset->base) ||
        (pure && (preset != preset_of_type(preset->base) || preset->rules->len == 0)))
        return;
    g_autoptr(Plan) plan = plan_copy(alternatives->basis);
    plan_put(plan, OPTION_TYPE, preset->name, ORIGIN_PLANNER);
    if (pure)
        plan_put(plan, OPTION_PURE, "true", ORIGIN_PLANNER);
    if (!catalog_serves(catalog, plan))
        plan_put(plan, OPTION_FORMAT, format->name, ORIGIN_PLANNER);
    g_autoptr(Layout) layout = workspace_try(workspace, plan, NULL);
    if (layout)
        insert(alternatives, workspace, snapshot_new(layout), !pure);
}

/* At round sizes, from the smallest mix up to the largest preset that is no float. */
static void lay_out_mix(Alternatives *alternatives, Workspace *workspace, size_t index)
{
    SizeRange range = workspace_range(workspace);
    uint64_t largest = 0;
    for (int i = 0; i < (int)alternatives->snapshots->len; i++) {
        const Snapshot *choice = alternatives_at(alternatives, i);
        if (!alternatives_is_mix(choice) && type_is_quantized(plan_preset(choice->plan)->base))
            largest = choice->bytes;
    }
    range.greatest = CLAMP(largest, range.least, range.greatest);
    ShortText size = budget_slider_round_size(
        budget_slider_bytes(range, (double)index / (MIXES - 1)), range.least);
    g_autoptr(Plan) plan = plan_with_budget(alternatives->mix_basis, OPTION_SIZE, size.text);
    g_autoptr(Layout) layout = workspace_try(workspace, plan, NULL);
    if (!layout || layout_is_provisional(layout))
        return;
    Snapshot *snapshot = snapshot_new(layout);
    snapshot->name = text_short("Mix %s", size.text);
    insert(alternatives, workspace, snapshot, false);
}

static bool same_plans(const Plan *a, const Plan *b)
{
    return a && b ? plan_equal(a, b) : a == b;
}

static bool has_mixes(const Workspace *workspace)
{
    return workspace->sensitivity || (workspace->layout->budget && workspace->layout->costs);
}

static void follow_plan(Alternatives *alternatives, const Workspace *workspace)
{
    g_autoptr(Plan) basis = workspace_with_budget(workspace, OPTION_COUNT, NULL);
    g_autoptr(Plan) mix_basis = has_mixes(workspace) ? plan_copy(basis) : NULL;
    if (workspace->sensitivity)
        plan_use_sensitivity(mix_basis, workspace->catalog->export->format);
    plan_unset(basis, OPTION_TYPE);
    plan_unset(basis, OPTION_PURE);
    if (!same_plans(basis, alternatives->basis) ||
        !same_plans(mix_basis, alternatives->mix_basis) ||
        alternatives->model_version != workspace->model_version) {
        alternatives_clear(alternatives);
        alternatives_start(alternatives);
        alternatives->basis = g_steal_pointer(&basis);
        alternatives->mix_basis = g_steal_pointer(&mix_basis);
    }
    alternatives->predicted = workspace->sensitivity;
    alternatives->model_version = workspace->model_version;
    alternatives->plan_version = workspace->plan_version;
}

bool alternatives_update(Alternatives *alternatives, Workspace *workspace, bool key_waits)
{
    gint64 deadline = g_get_monotonic_time() + WORK_MICROSECONDS;
    if (alternatives->plan_version != workspace->plan_version ||
        alternatives->predicted != !!workspace->sensitivity)
        follow_plan(alternatives, workspace);
    if (key_waits && workspace->catalog->count > LARGE_MODEL_TENSORS)
        return false;
    GPtrArray *snapshots = alternatives->snapshots;
    size_t count;
    const Preset *list = presets(&count);
    for (; alternatives->laid_out < 2 * count; alternatives->laid_out++) {
        if (g_get_monotonic_time() > deadline)
            return false;
        lay_out_next(alternatives, workspace, &list[alternatives->laid_out % count],
                     alternatives->laid_out >= count);
    }
    for (; alternatives->mix_basis && alternatives->laid_out < 2 * count + MIXES;
         alternatives->laid_out++) {
        if (g_get_monotonic_time() > deadline)
            return false;
        lay_out_mix(alternatives, workspace, alternatives->laid_out - 2 * count);
    }
    if (!alternatives->requests)
        alternatives->requests = snapshot_requests((Snapshot **)snapshots->pdata, snapshots->len,
                                                   workspace->catalog->count);

    if (alternatives->errors_version != workspace->errors_version)
        alternatives->stale = snapshots->len;
    alternatives->errors_version = workspace->errors_version;
    for (; alternatives->stale > 0 && g_get_monotonic_time() <= deadline; alternatives->stale--) {
        Snapshot *snapshot = snapshots->pdata[alternatives->next++ % snapshots->len];
        snapshot_measure(snapshot, workspace->estimates, workspace->catalog);
        snapshot->kld = workspace_predict(workspace, snapshot);
    }
    return alternatives->stale == 0;
}

void alternatives_complete(Alternatives *alternatives, Workspace *workspace)
{
    if (workspace->catalog->count > LARGE_MODEL_TENSORS)
        return;
    do
        alternatives_update(alternatives, workspace, false);
    while (!alternatives->requests);
}

/* The predicted KL divergence or the weight error; NAN until known. */
static double loss_of(const Snapshot *snapshot, bool predicted)
{
    if (predicted)
        return snapshot->kld;
    return snapshot->error.certainty >= CERTAINTY_ESTIMATE ? snapshot->error.nmse : NAN;
}

const Snapshot *alternatives_better(const Alternatives *alternatives, const Snapshot *snapshot)
{
    const Snapshot *best = snapshot;
    bool predicted = !isnan(snapshot->kld);
    for (int i = 0; i < (int)alternatives->snapshots->len; i++) {
        const Snapshot *other = alternatives_at(alternatives, i);
        double loss = loss_of(other, predicted), least = loss_of(best, predicted);
        if (other->bytes <= snapshot->bytes && !alternatives_is_mix(other) &&
            (loss < least || (loss == least && other->bytes < best->bytes)))
            best = other;
    }
    return best == snapshot || alternatives_is_mix(snapshot) ? NULL : best;
}

int alternatives_current(const Alternatives *alternatives, const Workspace *workspace)
{
    int found = -1;
    for (int i = 0; i < (int)alternatives->snapshots->len; i++) {
        const Snapshot *choice = alternatives_at(alternatives, i);
        if (same_types(choice, workspace->now, workspace) &&
            (found < 0 || g_str_equal(choice->name.text, workspace->now->name.text)))
            found = i;
    }
    return found;
}
