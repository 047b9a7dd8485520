/* The views that fold AWQ's scales. Each borrows its source and its vector. */
#pragma once

#include "model/view.h"

/* Each column of a matrix times its element of the vector. */
View *view_new_multiplied(const View *source, const View *scales);

/* The last rows of a matrix, or elements of a vector, each divided by its element of `scales`. It
 * is a value plus `offset` that is divided. */
View *view_new_rows_divided(const View *source, const View *scales, float offset);
