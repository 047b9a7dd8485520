/* Views that cut a tensor's values into other rows. Each borrows its source. */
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
