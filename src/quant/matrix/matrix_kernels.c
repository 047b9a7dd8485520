#include "quant/matrix/matrix_kernels.h"

#include "quant/matrix/blocks_apart.h"
#include "quant/matrix/gptq_group.h"

INLINE void decode_some(const QuantizedMatrix *matrix, size_t group, size_t first, size_t count,
                        float *weights)
{
    Bytes bytes = {0};
    memcpy(&bytes, matrix->codes + first, count);
    Ints codes = from_bytes(bytes);
    Rungs rungs = matrix->ladder.rungs;
    Floats levels = rungs == RUNGS_EVEN
                        ? to_floats(codes) + matrix->ladder.lowest
                        : look_up(rungs == RUNGS_IQ4 ? iq4_levels : e2m1_levels, codes);
    Floats values = matrix->scales[group] * levels + matrix->offsets[group];
    memcpy(weights, &values, count * sizeof *weights);
}

static void decode_matrix(const QuantizedMatrix *matrix, size_t first, size_t count, float *weights)
{
    for (size_t group = first / matrix->group, done = 0; done < count; group++) {
        size_t end = (group + 1) * matrix->group - first;
        end = end < count ? end : count;
        for (; done + LANES <= end; done += LANES)
            decode_some(matrix, group, first + done, LANES, weights + done);
        if (done < end)
            decode_some(matrix, group, first + done, end - done, weights + done);
        done = end;
    }
}

const MatrixKernels PER_ISA(matrix_kernels) = {describe_blocks, encode_apart, pack_apart,
                                               snap_lines,      search_strip, round_strip,
                                               decode_matrix};
