/* A view that applies one of a LoRA's changes to the view under it. With the strength t, the scale
 * s = alpha / rank, B [outputs, rank] and A [rank, inputs]:
 *
 *     LoRA (Hu et al. 2021)     W + t s B A
 *     DoRA (Liu et al. 2024)    (1 - t) W + t m V / |V|,  V = W + s B A, normed by output
 *     a difference D            W + t s D
 *     a saved tensor S          W + t (S - W0),  W0 being the weights before any adapter
 *     trained token rows T      (1 - t) W + t T,  in those rows
 *
 * Here a tensor is a matrix with a row for each index of its first dimension, which flattens a
 * convolution's kernels and gives a bias rows of one element. */
#pragma once

#include "model/lora/factor.h"
#include "model/view.h"

/* The rows of a tensor that one of the LoRA's layers stands for. */
typedef struct {
    uint64_t first, count;
    bool halves_swapped;
    size_t head_rows; /* nonzero if the rows are in view_new_interleaved's order */
    /* The tensor is a stack of matrices, whose rows are counted through all of them. */
    bool in_stack;
    uint64_t first_in_lora; /* where the rows start among the LoRA's, if that has more */
} RowSpan;

/* A LoRA's tensor that is used as it is. */
typedef struct {
    const View *view; /* NULL if there is none */
    const Input *input;
    const char *name;
} LoraTensor;

typedef enum {
    CHANGE_PRODUCT,     /* adds the product of `left` and `right` */
    CHANGE_DIFFERENCE,  /* adds `dense` */
    CHANGE_REPLACEMENT, /* adds `dense` minus the model's own weights */
    CHANGE_TOKENS       /* blends the rows of `tokens` with those of `dense` */
} LoraChangeKind;

typedef struct {
    LoraChangeKind kind;
    RowSpan span;
    double strength;
    double scale; /* of a product or a difference */
    LoraFactor left, right;
    /* With a product, DoRA's magnitudes: one for each row, or else for each column. */
    LoraTensor dense;
    bool magnitudes_by_column;
    const uint64_t *tokens; /* a row of the tensor for each of the dense one's */
} LoraChange;

/* The length of a matrix row. */
static inline uint64_t merged_width(const Shape *shape)
{
    return shape->rank > 0 && shape->dims[0] > 0 ? shape_elements(shape) / shape->dims[0] : 1;
}

/* The shapes must fit, and a matrix row must have at most VIEW_MAX_COLUMNS elements. Reads no
 * weights, unless DoRA needs the norms of the columns. */
View *view_new_merged(const View *source, const LoraChange *change, GError **error);
/* Whether view_new_merged made the view. */
bool view_is_merged(const View *view);

/* Reads any view as if no LoRA had been merged into the views under it. */
bool view_read_unmerged(const View *view, uint64_t first_row, size_t rows, float *weights,
                        GError **error);
