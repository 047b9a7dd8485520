#include "tui/alternatives.h"

#include <string.h>

enum { WORK_MICROSECONDS = 4000, MOST_TENSORS_IN_A_HURRY = 10000 };

void alternatives_start(Alternatives *alternatives)
{
    *alternatives =
        (Alternatives){.snapshots = g_ptr_array_new_with_free_func((GDestroyNotify)snapshot_free)};
}

void alternatives_clear(Alternatives *alternatives)
{
    g_ptr_array_unref(alternatives->snapshots);
    g_clear_pointer(&alternatives->wishes, g_array_unref);
    plan_free(alternatives->basis);
}

static bool same_types(const Snapshot *a, const Snapshot *b, const Workspace *workspace)
{
    return a->bytes == b->bytes && memcmp(a->slots, b->slots, workspace->catalog->count) == 0;
}

/* The presets come first, and then each again as pure, unless that changes nothing. */
static void lay_out_next(Alternatives *alternatives, const Workspace *workspace,
                         const Preset *preset, bool pure)
{
    const Catalog *catalog = workspace->catalog;
    const Format *format = catalog->export->format;
    if (!format_holds(format, preset->base) ||
        (pure && (preset != preset_named(preset->base->name) || preset->rules->len == 0)))
        return;
    g_autoptr(Plan) plan = plan_copy(alternatives->basis);
    plan_put(plan, OPTION_TYPE, preset->name, ORIGIN_PLANNER);
    if (pure)
        plan_put(plan, OPTION_PURE, "true", ORIGIN_PLANNER);
    if (!catalog_serves(catalog, plan))
        plan_put(plan, OPTION_FORMAT, format->name, ORIGIN_PLANNER);
    g_autoptr(Layout) layout = workspace_try(workspace, plan);
    if (!layout)
        return;

    Snapshot *snapshot = snapshot_new(layout);
    int position = 0;
    for (int i = 0; i < (int)alternatives->snapshots->len; i++) {
        if (pure && same_types(alternatives_at(alternatives, i), snapshot, workspace)) {
            snapshot_free(snapshot);
            return;
        }
        position += alternatives_at(alternatives, i)->bytes <= snapshot->bytes;
    }
    g_ptr_array_insert(alternatives->snapshots, position, snapshot);
    alternatives->stale = alternatives->snapshots->len;
}

static void follow_plan(Alternatives *alternatives, const Workspace *workspace)
{
    g_autoptr(Plan) basis = plan_copy(workspace_plan(workspace));
    plan_unset(basis, OPTION_TYPE);
    plan_unset(basis, OPTION_PURE);
    if (!alternatives->basis || !plan_equal(basis, alternatives->basis) ||
        alternatives->model_version != workspace->model_version) {
        alternatives_clear(alternatives);
        alternatives_start(alternatives);
        alternatives->basis = g_steal_pointer(&basis);
    }
    alternatives->model_version = workspace->model_version;
    alternatives->plan_version = workspace->plan_version;
}

bool alternatives_update(Alternatives *alternatives, const Workspace *workspace, bool hurried)
{
    gint64 deadline = g_get_monotonic_time() + WORK_MICROSECONDS;
    if (alternatives->plan_version != workspace->plan_version)
        follow_plan(alternatives, workspace);
    if (hurried && workspace->catalog->count > MOST_TENSORS_IN_A_HURRY)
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
    if (!alternatives->wishes)
        alternatives->wishes = snapshot_wishes((Snapshot **)snapshots->pdata, snapshots->len,
                                               workspace->catalog->count);

    if (alternatives->figures_version != workspace->figures_version)
        alternatives->stale = snapshots->len;
    alternatives->figures_version = workspace->figures_version;
    for (; alternatives->stale > 0 && g_get_monotonic_time() <= deadline; alternatives->stale--)
        snapshot_measure(snapshots->pdata[alternatives->next++ % snapshots->len],
                         workspace->estimates, workspace->catalog);
    return alternatives->stale == 0;
}

const Snapshot *alternatives_better(const Alternatives *alternatives, const Snapshot *snapshot)
{
    const Snapshot *best = snapshot;
    for (int i = 0; i < (int)alternatives->snapshots->len; i++) {
        const Snapshot *other = alternatives_at(alternatives, i);
        if (other->error.certainty >= FIGURE_ESTIMATE && other->bytes <= snapshot->bytes &&
            (other->error.nmse < best->error.nmse ||
             (other->error.nmse == best->error.nmse && other->bytes < best->bytes)))
            best = other;
    }
    return best == snapshot || snapshot->error.certainty < FIGURE_ESTIMATE ? NULL : best;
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
