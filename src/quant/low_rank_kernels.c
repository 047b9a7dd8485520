/* A lane holds one weight's sum, which runs through the rank in order. */
#include "quant/low_rank.h"
#include "quant/simd/floats.h"

/* A block's sums stay in registers. */
enum { BLOCK_ROWS = 4, BLOCK_VECTORS = 2, BLOCK_COLUMNS = BLOCK_VECTORS * LANES };
_Static_assert(LOW_RANK_STRIP % BLOCK_COLUMNS == 0, "a block lies within a strip");

INLINE void add_vector(float *weights, Floats change, ptrdiff_t columns_left)
{
    if (columns_left >= LANES) {
        store_floats(weights, load_floats(weights) + change);
        return;
    }
    for (ptrdiff_t lane = 0; lane < columns_left; lane++)
        weights[lane] += change[lane];
}

INLINE void add_block(const LowRankProduct *product, size_t row, size_t rows, size_t column,
                      float *weights, size_t stride)
{
    size_t rank = product->rank;
    const float *left = product->left + row * rank;
    const float *right = product->right + low_rank_place(rank, 0, column);
    Floats sums[BLOCK_ROWS][BLOCK_VECTORS] = {0};
    for (size_t k = 0; k < rank; k++) {
        UNROLLED
        for (size_t v = 0; v < BLOCK_VECTORS; v++) {
            Floats factors = load_floats(right + k * LOW_RANK_STRIP + v * LANES);
            UNROLLED
            for (size_t i = 0; i < rows; i++)
                sums[i][v] += splat(left[i * rank + k]) * factors;
        }
    }
    UNROLLED
    for (size_t v = 0; v < BLOCK_VECTORS; v++) {
        size_t first = column + v * LANES;
        if (first >= product->columns)
            break;
        UNROLLED
        for (size_t i = 0; i < rows; i++)
            add_vector(weights + (row + i) * stride + first, sums[i][v] * product->scale,
                       (ptrdiff_t)(product->columns - first));
    }
}

static void add(const LowRankProduct *product, float *weights, size_t stride)
{
    for (size_t column = 0; column < product->columns; column += BLOCK_COLUMNS) {
        size_t row = 0;
        for (; row + BLOCK_ROWS <= product->rows; row += BLOCK_ROWS)
            add_block(product, row, BLOCK_ROWS, column, weights, stride);
        for (; row < product->rows; row++)
            add_block(product, row, 1, column, weights, stride);
    }
}

const LowRankKernels PER_ISA(low_rank_kernels) = {add};
