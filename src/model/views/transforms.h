/* Views that rearrange or adjust another view, and views of values in memory. Each borrows the
 * views that it is given. */
#pragma once

#include "model/view.h"

/* From transformers' RoPE layout (rotate_half) to llama.cpp's (adjacent pairs). Within each head of
 * h = `head_rows` rows, row 2i is the source's row i, and row 2i + 1 its row h/2 + i. h is even and
 * divides the rows. */
View *view_new_interleaved(const View *source, size_t head_rows);
/* The reverse: from adjacent pairs to transformers' layout. */
View *view_new_deinterleaved(const View *source, size_t head_rows);
/* The source's row for a row of an interleaved view. For any other view, the row itself. */
uint64_t view_source_row(const View *view, uint64_t row);

/* Gated DeltaNet's value heads that share a key head lie together in transformers: by their key
 * heads, 0 0 1 1 2 2. llama.cpp wants them tiled: 0 1 2 0 1 2. */
typedef struct {
    size_t heads, key_heads; /* key_heads divides heads */
    size_t head_dim;
    bool columns; /* the heads are the last columns; otherwise the last rows */
} HeadTiling;

View *view_new_tiled(const View *source, HeadTiling tiling);

/* The transpose of a matrix of floats with at most VIEW_MAX_COLUMNS rows, or of each in a stack. */
View *view_new_transposed(const View *source);
/* Whether a view transposes its source, and does not merely undo another transpose. */
bool view_is_transposed(const View *view);

/* The source's first rows, in this shape. */
View *view_new_unchanged(const View *source, const Shape *shape);

/* The same values in F32, for a format that lacks the source's type. */
View *view_new_widened(const View *source);

/* x + addend, for each value. */
View *view_new_shifted(const View *source, float addend);
/* -exp(x), for each value. */
View *view_new_negative_exponential(const View *source);
/* log(1 + exp(x)), for each value. */
View *view_new_softplus(const View *source);
/* The same rows in two dimensions. */
View *view_new_matrix_of_rows(const View *source);

/* W[i][j] / divisors[j]. */
View *view_new_divided(const View *source, const View *divisors);

/* Cuts the rows into as many equal runs as there are factors, and multiplies each run by its
 * factor. */
View *view_new_scaled_runs(const View *source, const View *factors);

/* The first rows of a matrix or vector, which can be copied from the file if the source's can. */
View *view_new_first_rows(const View *source, uint64_t rows);

/* A matrix of a few rows, each of which is the mean of the source's. */
View *view_new_mean_rows(const View *source);

#define VIEW_ZERO_ROW UINT64_MAX
/* Two rows of a matrix. Either may be VIEW_ZERO_ROW, which is a row of zeros. */
View *view_new_two_rows(const View *source, uint64_t first, uint64_t second);

/* A vector that holds a copy of the values. */
View *view_new_vector(const float *values, size_t count);
/* A matrix that holds a copy of the values. */
View *view_new_matrix(const float *values, size_t rows, size_t columns);
/* A vector of ones, in F16. */
View *view_new_ones(size_t count);
