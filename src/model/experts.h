/* Views between the matrices of a block's experts and one tensor [experts, outputs, inputs]. */
#pragma once

#include "model/view.h"

/* The matrices have one shape, which is not empty. It borrows them, but not the array. */
View *view_new_stack(const View *const *matrices, size_t count);

/* One matrix of a stack, which it borrows. */
View *view_new_expert(const View *stack, uint64_t index);

/* The first or the second half of the rows of each matrix of a stack, which it borrows. */
View *view_new_halves(const View *stack, bool second);
