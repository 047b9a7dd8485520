/* A layout's tensors as calibration has changed them. The ordinary encoders take it from there. */
#pragma once

#include "calib/store.h"
#include "nn/network.h"
#include "plan/layout/layout.h"

#define NO_TENSOR SIZE_MAX

typedef struct {
    const Layout *layout;
    const Network *network; /* the source's; needed only while searching */
    Export export;          /* the layout's, but for `tensors` and `owned` */
    size_t *places;         /* for each of the network's tensors: the layout's, or NO_TENSOR */
    GHashTable *by_source;  /* the layout's tensors */
    /* For each tensor: NULL, or the vector that its inputs are now divided by. */
    const View **input_divisors;
    bool *on_grid; /* for each tensor: it lies on its type's grid, but for any light LoRA */
    CalibStore *store;
} Refinement;

/* One that changes nothing yet. The layout must outlive it. */
Refinement *refinement_new(const Layout *layout, const Network *network);
void refinement_free(Refinement *refinement);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Refinement, refinement_free)

/* Fills `on_grid`, from a few rows of each tensor. */
bool refinement_find_grids(Refinement *refinement, GError **error);

/* Takes a view, for as long as the refinement lasts. */
const View *refinement_keep(Refinement *refinement, View *view);

/* `tensor` is one of the network's, or NULL. */
static inline size_t refinement_place(const Refinement *refinement, const ExportTensor *tensor)
{
    return tensor ? refinement->places[tensor - refinement->network->export->tensors] : NO_TENSOR;
}

/* Where one expert of the network's stack lies in the layout, which may hold them apart. */
typedef struct {
    size_t tensor; /* or NO_TENSOR */
    size_t first_row;
} ExpertPlace;

ExpertPlace refinement_expert_place(const Refinement *refinement, const ExportTensor *stack,
                                    size_t expert);

static inline const TensorStorage *refinement_storage(const Refinement *refinement, size_t tensor)
{
    return &refinement->layout->tensors[tensor].form->storage;
}

/* Whether the tensor's bytes are the source's own codes, or its weights lie on its type's grid.
 * Any change would spoil those. */
bool refinement_is_copied(const Refinement *refinement, size_t tensor);
/* Whether it is quantized on its way out. */
bool refinement_is_rounded(const Refinement *refinement, size_t tensor);

/* Refuses the first tensor that holds NaN or an infinity. It reads every weight. */
bool refinement_check_finite(const Export *export, GError **error);
/* The refusal for activations that are not finite. It blames weights, if any are. */
bool refinement_refuse_not_finite(const Refinement *refinement, GError **error);
