/* What the planner works on: the open model, the plan with its history, and its live errors.
 * It knows nothing of the terminal. */
#pragma once

#include "eval/measurements.h"
#include "plan/select/budget.h"
#include "plan/tensor_tree.h"
#include "session/cost_task.h"
#include "session/kld_task.h"

/* A tensor under the current plan: all that totals need, side by side, since every frame adds up
 * many of them. */
typedef struct {
    uint64_t bytes, weights;
    const Type *type;
    NmseEstimate error;
    Reason reason;
    TypeSlot slot;
    bool substituted;
} TensorState;

typedef struct {
    unsigned threads;
    int wake_descriptor;
    KldTask *kld_task;
    CostTask *sensitivity_task, *error_task;
    bool weighted; /* errors are shown weighted by the importance matrix */

    /* All NULL until a model is open. */
    Catalog *catalog;
    const Type *source_type;
    uint64_t download_bytes; /* what a run would first fetch from the hub */
    TensorTree *tensor_tree;
    Imatrix *imatrix;
    Preview *preview;
    const NmseEstimate *const *estimates; /* the preview's, as they are shown */
    Layout *layout;                       /* its plan is the current one */
    TensorState *tensors;
    bool *marks;
    size_t marked;
    ErrorSum total;
    const char *failure; /* why some tensor cannot be converted, or NULL */
    bool rescaled;       /* kld_scale comes from a measurement */
    bool paused;
    bool requests_stale; /* the preview's requests wait for a refresh, so as not to hold up a key */

    Costs *sensitivity; /* NULL until it is known; there are no predictions without it */
    double kld;         /* predicted for the plan */
    double kld_scale;   /* turns a sum of the sensitivity's costs into a KL divergence */
    SizeRange range;    /* cached by workspace_range, or zeros */

    Snapshot *now;
    Snapshot *before; /* the last change, or NULL */
    Snapshot *pinned; /* or NULL */

    char *manifest; /* the file that the plan was read from or written to, or NULL */
    bool imported;  /* that file is another tool's */
    Plan *saved;    /* the plan as it was then, or at the start */
    bool restored;  /* since then, an autosave was restored, which may be another manifest's */
    GPtrArray *undo, *redo;

    /* Each rises with every change, which tells a screen when to redo its own work. A change of
     * one is also a change of those after it. */
    unsigned model_version, plan_version, prediction_version, errors_version;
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
Layout *workspace_try(const Workspace *workspace, const Plan *plan, GError **error);

/* A copy of the plan with that budget, or with none for OPTION_COUNT. It goes by sensitivity where
 * that is known or on its way. */
Plan *workspace_with_budget(const Workspace *workspace, OptionId option, const char *value);
/* The sizes that a budget can reach. */
SizeRange workspace_range(Workspace *workspace);

/* The task whose costs the layout waits for, or NULL. */
CostTask *workspace_awaited(const Workspace *workspace);
/* Call after a CostTask has found costs. */
void workspace_take_costs(Workspace *workspace);

/* Whether the preview's errors hold for an earlier plan, which may be NULL. */
bool workspace_can_measure(const Workspace *workspace, const Snapshot *snapshot);

/* Predicted KL divergences, or NAN. */
double workspace_predict(const Workspace *workspace, const Snapshot *snapshot);
double workspace_predict_layout(const Workspace *workspace, const Layout *layout);
double workspace_predict_tensor(const Workspace *workspace, size_t tensor, TypeSlot slot);
/* " if imatrix" or " before gptq", where the plan is rounded in another way than the sensitivity
 * assumes and no measurement makes up for that; otherwise empty. */
ShortText workspace_prediction_caveat(const Workspace *workspace);
/* After a change of the plan, the sensitivity or the measured KL divergences. */
void workspace_update_prediction(Workspace *workspace);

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
    size_t excluded, by_rule, spared, by_budget, by_ratio, substituted;
    size_t unlike_pinned;
    uint64_t bytes, weights;
    NmseEstimate error;
    double kld; /* predicted; 0 without the sensitivity */
    /* NULL if the types differ. Tensors that are never quantized count only if all are. */
    const Type *type;
} GroupTotals;

GroupTotals workspace_total(const Workspace *workspace, const uint32_t *tensors, size_t count);

/* Why the tensors have their types: for several, the reason of the highest precedence, with its
 * count. */
ShortText workspace_reason(const Workspace *workspace, const uint32_t *tensors,
                           const GroupTotals *total);
