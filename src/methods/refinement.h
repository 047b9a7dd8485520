/* The output's tensors as a method has changed them: with views stacked on them, or with their
 * final codes. The ordinary encoders take it from there.
 *
 * A method works on two exports of one model. The network runs the GGUF-side one, and the output
 * has its format's own, whose names and order of rows may differ. A "tensor" of type size_t is an
 * index in the output's. */
#pragma once

#include "calib/store.h"
#include "formats/storage.h"
#include "nn/network.h"

#define NO_TENSOR SIZE_MAX

typedef struct Method Method;

/* What a plan asks of a method. A refinement copies the array of storages, and borrows the rest. */
typedef struct {
    const Method *method;
    unsigned effort;
    bool static_activations;
    const Export *export;
    const FormatTarget *format;
    const TensorStorage **storages; /* for each of the export's tensors */
} MethodTarget;

typedef struct {
    MethodTarget target;
    const Network *network; /* needed only while the method runs */
    Export export;          /* the target's, but for `tensors` and `owned` */
    GHashTable *by_source;  /* those tensors; see export_by_source */
    /* For each tensor: NULL, or the vector that its inputs are now divided by. */
    const View **input_divisors;
    bool *on_grid; /* for each tensor: it lies on its type's grid, but for any small LoRA */
    CalibStore *store;
} Refinement;

/* One that changes nothing yet. */
Refinement *refinement_new(const MethodTarget *target, const Network *network);
void refinement_free(Refinement *refinement);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Refinement, refinement_free)

/* Fills `on_grid`, from a few rows of each tensor. */
bool refinement_find_grids(Refinement *refinement, GError **error);

/* Takes a view, for as long as the refinement lasts. */
const View *refinement_keep(Refinement *refinement, View *view);

/* The output's tensor for one of the network's, which may be NULL; or NO_TENSOR. */
size_t refinement_tensor(const Refinement *refinement, const ExportTensor *of_network);

/* Where one matrix of a linear node lies in the output, which may hold a stack's experts apart. */
typedef struct {
    size_t tensor; /* or NO_TENSOR */
    size_t first_row;
} MatrixLocation;

/* `expert` is 0 for a dense node. */
MatrixLocation refinement_locate(const Refinement *refinement, const Node *linear, size_t expert);

static inline const TensorStorage *refinement_storage(const Refinement *refinement, size_t tensor)
{
    return refinement->target.storages[tensor];
}

/* Whether the tensor's bytes are the source's own codes, or its weights lie on its type's grid.
 * Any change would spoil those. */
bool refinement_is_copied(const Refinement *refinement, size_t tensor);
/* Whether the tensor, which may be NO_TENSOR, is quantized anew on its way out. */
bool refinement_is_quantized(const Refinement *refinement, size_t tensor);

/* Refuses the first tensor that holds NaN or an infinity. It reads every weight. */
bool refinement_check_finite(const Export *export, GError **error);
/* The refusal for activations that are not finite. It blames weights, if any are. */
bool refinement_refuse_not_finite(const Refinement *refinement, GError **error);
