/* What the planner works on: the open model, the plan with its history, and the live figures.
 * It knows nothing of the terminal. */
#pragma once

#include "measure/error_sum.h"
#include "plan/outline.h"
#include "tui/gauge.h"

/* A tensor under the current plan: all that totals need, side by side, since every frame adds up
 * many of them. */
typedef struct {
    uint64_t bytes, weights;
    const Type *type;
    Estimate error;
    Reason reason;
    Slot slot;
    bool substituted;
} Cost;

typedef struct {
    unsigned threads;
    int wake_descriptor;
    Gauge *gauge;
    bool weighted; /* errors are shown weighted by the importance matrix */

    /* All NULL until a model is open. */
    Catalog *catalog;
    const Type *source_type;
    uint64_t download_bytes; /* what a run would first fetch from the hub */
    Outline *outline;
    Imatrix *imatrix;
    Preview *preview;
    const Estimate *const *estimates; /* the preview's, as they are shown */
    Layout *layout;                   /* its plan is the current one */
    Cost *costs;
    bool *marks;
    size_t marked;
    ErrorSum total;
    const char *failure; /* why some tensor cannot be converted, or NULL */
    bool paused;
    bool wishes_stale; /* they wait for the next refresh, so as not to hold up a key */

    Snapshot *now;
    Snapshot *before; /* the last change, or NULL */
    Snapshot *pinned; /* or NULL */

    char *manifest; /* the file that the plan was read from or written to, or NULL */
    bool imported;  /* that file is another tool's */
    Plan *saved;    /* the plan as it was then, or at the start */
    bool restored;  /* since then, a draft of unknown parentage was taken up */
    GPtrArray *undo, *redo;

    /* Each rises with every change, which tells a screen when to redo its own work. A change of
     * one is also a change of those after it. */
    unsigned model_version, plan_version, figures_version;
} Workspace;

Workspace *workspace_new(unsigned threads, int wake_descriptor);
void workspace_free(Workspace *workspace);

static inline const Plan *workspace_plan(const Workspace *workspace)
{
    return workspace->layout->plan;
}

/* A failure of any of these changes nothing. */

/* Starts afresh from a plan, which came from `manifest` unless that is NULL. */
bool workspace_open(Workspace *workspace, const Plan *plan, const char *manifest, GError **error);
/* A step that can be undone; the description says what it did. */
bool workspace_change(Workspace *workspace, const Plan *plan, const char *description,
                      GError **error);
/* Each returns the step's description, which lasts until the next change. */
const char *workspace_undo(Workspace *workspace, GError **error);
const char *workspace_redo(Workspace *workspace, GError **error);

/* The layout of a plan that differs from the current one only in its choice of types, or NULL. */
Layout *workspace_try(const Workspace *workspace, const Plan *plan);

/* After a run, which may have downloaded the model: measures it in full from then on. */
bool workspace_follow_download(Workspace *workspace, GError **error);

bool workspace_is_modified(const Workspace *workspace);
void workspace_note_saved(Workspace *workspace, const char *manifest);
/* Where the manifest would be written, as a new string. */
char *workspace_manifest_path(const Workspace *workspace);

/* Pins the current plan, or unpins it if it is the one pinned. This too can be undone. */
void workspace_toggle_pin(Workspace *workspace);

void workspace_toggle_weighting(Workspace *workspace);

void workspace_clear_marks(Workspace *workspace);

/* Tells the preview what the plans need, and takes in its answers; false if there were none. */
bool workspace_refresh(Workspace *workspace);

/* Some tensors under the current plan, added up. */
typedef struct {
    size_t tensors, editable, marked;
    size_t excluded, by_rule, spared, by_ratio, substituted;
    size_t unlike_pinned;
    uint64_t bytes, weights;
    Estimate error;
    /* NULL where they differ. Tensors that are never quantized count only if there are no others.
     */
    const Type *type;
} Total;

Total workspace_total(const Workspace *workspace, const uint32_t *tensors, size_t count);

/* Why they have their types: for several, the reason of the highest precedence, with its count. */
ShortText workspace_reason(const Workspace *workspace, const uint32_t *tensors, const Total *total);
