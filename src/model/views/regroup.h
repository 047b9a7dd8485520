/* Views that pick some of a tensor's rows, or cut its values into other rows. Each borrows its
 * source. */
#pragma once

#include "model/view.h"

/* The same values in the same order, in another shape with as many elements. */
View *view_new_reshaped(const View *source, const Shape *shape);

/* The source's rows are `groups` equal groups. The view is the run of heights[0] rows from `first`
 * on in every group, then the next heights[1] rows of every group, and so on:
 *
 *     q0 k0 v0 z0 q1 k1 v1 z1    becomes    q0 q1 k0 k1 v0 v1
 */
View *view_new_gathered_runs(const View *source, uint64_t groups, uint64_t first,
                             const uint64_t *heights, size_t count);

/* One such run of `count` rows, as a stack [groups, count, columns]. */
View *view_new_row_groups(const View *source, uint64_t groups, uint64_t first, uint64_t count);

/* A matrix of `count` consecutive rows. */
View *view_new_row_range(const View *source, uint64_t first, uint64_t count);

/* One matrix of a stack. */
View *view_new_expert(const View *stack, uint64_t index);

/* The first or the second half of the rows of each matrix of a stack. */
View *view_new_halves(const View *stack, bool second);
/* The even or the odd outputs of each expert, where those of two matrices alternate. `fused` is a
 * stack or its biases [experts, outputs]. */
View *view_new_alternate(const View *fused, bool odd);
