/* Where AWQ can move a scale without changing what a model computes: into the columns of the
 * matrices that share an input, and out of the rows that make it. "folds" in an architecture's
 * description names those rows' module. */
#pragma once

#include "methods/refinement.h"

enum { FOLDS_IN_BLOCK = TAPS_IN_BLOCK, MAX_USERS = 4 };

/* Tensors are the layout's. */
typedef struct {
    size_t columns;
    struct {
        ModuleKind kind;
        size_t tensor;
    } users[MAX_USERS];
    size_t user_count;
    bool rounded; /* some user is */

    /* The rest is set where scales can be folded. */
    bool scaled;
    size_t maker, maker_bias; /* the input comes from their last `channels` rows */
    size_t channels;
    size_t head_width, sharers; /* so many heads in a row use the same channels */
    bool maker_is_norm;
    float norm_offset; /* what readers add to the stored norm */
} AwqFold;

/* A new array, with FOLDS_IN_BLOCK for each block in the order of their taps. */
AwqFold *folds_find(const Refinement *refinement);

static inline size_t fold_channel(const AwqFold *fold, size_t column)
{
    return column / fold->head_width / fold->sharers * fold->head_width + column % fold->head_width;
}
