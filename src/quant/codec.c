#include "quant/codec.h"

#include "quant/ggml/ggml_kernels.h"
#include "quant/on_grid/keep_grid.h"

static Isa chosen = ISA_COUNT; /* none yet */

void codec_use_isa(Isa isa)
{
    g_assert(isa_available(isa));
    chosen = isa;
}

Isa codec_isa(void)
{
    return chosen == ISA_COUNT ? isa_best() : chosen;
}

static const GgmlKernels *kernels(void)
{
    return FOR_ISA(kernels, codec_isa());
}

float codec_peak(const float *values, size_t count)
{
    return kernels()->peak(values, count);
}

void codec_encode(const Type *type, const float *weights, size_t rows, size_t columns,
                  const float *importance, void *blocks)
{
    g_assert(type_can_encode(type) && type_fits(type, columns));
    for (size_t row = 0; row < rows && columns > 0; row++) {
        size_t ordinary = keep_blocks_find_row(type, weights + row * columns, rows - row, columns);
        if (ordinary > 0)
            kernels()->encode(type, weights + row * columns, ordinary, columns, importance,
                              (char *)blocks + type_bytes(type, row * columns));
        row += ordinary;
        if (row == rows)
            break;
        QuantizedMatrix on_grid = {0};
        quantized_matrix_init(&on_grid, type, NULL, (SharedScales){0}, 0, 1, columns);
        quantized_matrix_encode(&on_grid, 0, 1, weights + row * columns, importance);
        quantized_matrix_pack(&on_grid, (char *)blocks + type_bytes(type, row * columns));
        quantized_matrix_clear(&on_grid);
    }
}

void codec_decode(const Type *type, const void *blocks, size_t count, float *weights)
{
    g_assert(type_can_decode(type) && type_fits(type, count));
    if (count > 0)
        kernels()->decode(type, blocks, count, weights);
}
