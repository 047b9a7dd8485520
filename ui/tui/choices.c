#include "tui/choices.h"

#include <string.h>

enum { WORK_MICROSECONDS = 4000, MOST_TENSORS_IN_A_HURRY = 10000 };

void choices_start(Choices *choices)
{
    *choices =
        (Choices){.snapshots = g_ptr_array_new_with_free_func((GDestroyNotify)snapshot_free)};
}

void choices_clear(Choices *choices)
{
    g_ptr_array_unref(choices->snapshots);
    g_clear_pointer(&choices->wishes, g_array_unref);
    plan_free(choices->basis);
}

static bool same_types(const Snapshot *a, const Snapshot *b, const Workspace *workspace)
{
    return a->bytes == b->bytes && memcmp(a->slots, b->slots, workspace->catalog->count) == 0;
}

/* The presets come first, and then each again as pure, unless that changes nothing. */
static void lay_out_next(Choices *choices, const Workspace *workspace, const Preset *preset,
                         bool pure)
{
    if (pure && preset != preset_named(preset->base->name))
        return;
    g_autoptr(Plan) plan = plan_copy(choices->basis);
    plan_put(plan, OPTION_TYPE, preset->name, ORIGIN_PLANNER);
    if (pure)
        plan_put(plan, OPTION_PURE, "true", ORIGIN_PLANNER);
    g_autoptr(Layout) layout = layout_new(workspace->catalog, plan, workspace->imatrix, NULL);
    if (!layout)
        return;

    Snapshot *snapshot = snapshot_new(layout);
    int position = 0;
    for (int i = 0; i < (int)choices->snapshots->len; i++) {
        if (pure && same_types(choices_at(choices, i), snapshot, workspace)) {
            snapshot_free(snapshot);
            return;
        }
        position += choices_at(choices, i)->bytes <= snapshot->bytes;
    }
    g_ptr_array_insert(choices->snapshots, position, snapshot);
    choices->stale = choices->snapshots->len;
}

static void follow_plan(Choices *choices, const Workspace *workspace)
{
    g_autoptr(Plan) basis = plan_copy(workspace_plan(workspace));
    plan_unset(basis, OPTION_TYPE);
    plan_unset(basis, OPTION_PURE);
    if (!choices->basis || !plan_equal(basis, choices->basis)) {
        choices_clear(choices);
        choices_start(choices);
        choices->basis = g_steal_pointer(&basis);
    }
    choices->plan_version = workspace->plan_version;
}

bool choices_update(Choices *choices, const Workspace *workspace, bool hurried)
{
    gint64 deadline = g_get_monotonic_time() + WORK_MICROSECONDS;
    if (choices->plan_version != workspace->plan_version)
        follow_plan(choices, workspace);
    if (hurried && workspace->catalog->count > MOST_TENSORS_IN_A_HURRY)
        return false;
    GPtrArray *snapshots = choices->snapshots;
    size_t count;
    const Preset *list = presets(&count);
    for (; choices->laid_out < 2 * count; choices->laid_out++) {
        if (g_get_monotonic_time() > deadline)
            return false;
        lay_out_next(choices, workspace, &list[choices->laid_out % count],
                     choices->laid_out >= count);
    }
    if (!choices->wishes)
        choices->wishes = snapshot_wishes((Snapshot **)snapshots->pdata, snapshots->len,
                                          workspace->catalog->count);

    if (choices->figures_version != workspace->figures_version)
        choices->stale = snapshots->len;
    choices->figures_version = workspace->figures_version;
    for (; choices->stale > 0 && g_get_monotonic_time() <= deadline; choices->stale--)
        snapshot_measure(snapshots->pdata[choices->next++ % snapshots->len], workspace->preview,
                         workspace->catalog);
    return choices->stale == 0;
}

const Snapshot *choices_better(const Choices *choices, const Snapshot *snapshot)
{
    const Snapshot *best = snapshot;
    for (int i = 0; i < (int)choices->snapshots->len; i++) {
        const Snapshot *other = choices_at(choices, i);
        if (other->error.certainty >= FIGURE_ESTIMATE && other->bytes <= snapshot->bytes &&
            (other->error.nmse < best->error.nmse ||
             (other->error.nmse == best->error.nmse && other->bytes < best->bytes)))
            best = other;
    }
    return best == snapshot || snapshot->error.certainty < FIGURE_ESTIMATE ? NULL : best;
}

int choices_current(const Choices *choices, const Workspace *workspace)
{
    int found = -1;
    for (int i = 0; i < (int)choices->snapshots->len; i++) {
        const Snapshot *choice = choices_at(choices, i);
        if (same_types(choice, workspace->now, workspace) &&
            (found < 0 || g_str_equal(choice->name.text, workspace->now->name.text)))
            found = i;
    }
    return found;
}
