/* Views of several matrices as one. Each borrows the matrices, but not the array. */
#pragma once

#include "model/view.h"

/* One under another. They have the same columns, and there is at least one. */
View *view_new_concatenated_rows(const View *const *matrices, size_t count);

/* Side by side. They have the same shape. */
View *view_new_concatenated_columns(const View *left, const View *right);

/* A stack [count, rows, columns]. They have the same shape, and there is at least one. */
View *view_new_stack(const View *const *matrices, size_t count);
