/* Views that rearrange or adjust another view. Each borrows its source. */
#pragma once

#include "model/view.h"

/* Within each head of `head_rows` rows, alternates the rows of its first and second halves: the
 * step from transformers' rotary layout to llama.cpp's. `head_rows` is even and divides the rows.
 */
View *view_new_interleaved(const View *source, size_t head_rows);
/* Where a row of such a view lies in its source. Any other view's rows stay where they are. */
uint64_t view_source_row(const View *view, uint64_t row);

/* The source is a matrix of floats with at most VIEW_MAX_COLUMNS rows. */
View *view_new_transposed(const View *source);
/* Whether it is one of those, and does not merely undo another. */
bool view_is_transposed(const View *view);

/* The same values in F32, for a format that lacks the source's type. */
View *view_new_widened(const View *source);

View *view_new_shifted(const View *source, float addend);
/* -exp(x), for each value. */
View *view_new_negative_exponential(const View *source);
/* The same rows in two dimensions. */
View *view_new_matrix_of_rows(const View *source);

/* Each column of a matrix divided by its element of a vector, which is borrowed too. */
View *view_new_divided(const View *source, const View *divisors);

/* The rows in equal runs, each times its element of a vector, which is borrowed too. */
View *view_new_scaled_runs(const View *source, const View *factors);

/* The first rows of a matrix. They can be copied if the source's can. */
View *view_new_first_rows(const View *source, uint64_t rows);

#define VIEW_ZERO_ROW UINT64_MAX
/* Two rows of a matrix. Either may be VIEW_ZERO_ROW, which is a row of zeros. */
View *view_new_two_rows(const View *source, uint64_t first, uint64_t second);

/* A convolution's kernel with its last axis moved to the second place: from MLX's to PyTorch's. */
View *view_new_channels_first(const View *source);

/* A vector that holds a copy of the values. */
View *view_new_vector(const float *values, size_t count);
/* Likewise a matrix. */
View *view_new_matrix(const float *values, size_t rows, size_t columns);
View *view_new_ones(size_t count);
