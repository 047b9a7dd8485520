#include "methods/gptq/matrix.h"

#include "base/integers.h"
#include "encode/encoding.h"
#include "methods/awq/rounder.h"
#include "methods/gptq/precomputed_codes.h"
#include "nn/kernels/row_kernels.h"
#include "quant/codec.h"

#include <math.h>

/* Of the move that would best cancel the drift on the calibration's tokens. More of it fits those
 * tokens at the cost of others. */
#define SHIFT_SHARE 0.5F
enum { SLAB_ROWS = 4096 };

bool rounding_take_moments(GptqMatrices *rounding, InputStats *stats, float damping, GError **error)
{
    damped_cholesky_clear(&rounding->columns);
    rounding->stats = stats;
    rounding->damping = damping;
    return hessian_finish(&stats->hessian) ||
           refinement_refuse_not_finite(rounding->refinement, error);
}

static bool find_metric(GptqMatrices *rounding, size_t tensor, const QuantizedMatrix *lattice,
                        GError **error)
{
    DampedCholesky *cholesky = &rounding->columns;
    size_t group = gptq_group_size(lattice), vector = gptq_vector_size(lattice);
    if (cholesky->group == group && cholesky->vector == vector)
        return true;
    if (!damped_cholesky_find_for_vectors(cholesky, &rounding->stats->hessian, group, vector,
                                          rounding->damping, rounding->runtime, error))
        return false;
    if (cholesky->diagonal)
        warnings_add(rounding->warnings,
                     "%s is rounded plainly, with any matrix that shares its inputs: no damping "
                     "makes their covariance positive definite",
                     rounding->refinement->export.tensors[tensor].source_name);
    return true;
}

static bool cancel_drift(const GptqMatrices *rounding, Weights *weights, GError **error)
{
    if (!rounding->stats->cross || rounding->columns.diagonal)
        return true;
    const Runtime *runtime = rounding->runtime;
    g_autofree float *cross_term = runtime_floats(weights->rows * weights->columns, error);
    return cross_term &&
           input_stats_pulls(rounding->stats, weights->values, weights->rows, cross_term, runtime,
                             error) &&
           damped_cholesky_shift(&rounding->columns, cross_term, SHIFT_SHARE, weights->values,
                                 weights->rows, runtime, error);
}

static bool find_shared(const GptqMatrices *rounding, size_t tensor, SharedScales *shared,
                        GError **error)
{
    const Type *type = refinement_storage(rounding->refinement, tensor)->type;
    TensorEncoding encoding;
    Scratch scratch = {0};
    bool done = encoding_start(&encoding, rounding->encoder, tensor, type, &scratch, error);
    scratch_clear(&scratch);
    *shared = encoding.shared;
    return done;
}

static const View *view_of(const GptqMatrices *rounding, size_t tensor)
{
    return encoder_view(&rounding->refinement->export.tensors[tensor],
                        refinement_storage(rounding->refinement, tensor)->type);
}

static bool round_slice(GptqMatrices *rounding, size_t tensor, Slice slice,
                        const DampedCholesky *rows, QuantizedMatrix *lattice, GError **error)
{
    const TensorStorage *storage = refinement_storage(rounding->refinement, tensor);
    ExportTensor source = {.view = view_of(rounding, tensor)};
    g_auto(Weights) weights = {0};
    SharedScales shared;
    if (!find_shared(rounding, tensor, &shared, error) ||
        !weights_read(&weights, (NetworkModule){.weight = &source}, slice.first_row, slice.rows,
                      rounding->runtime, error))
        return false;
    quantized_matrix_init(lattice, storage->type, &storage->scheme, shared, slice.first_row,
                          slice.rows, weights.columns);
    if (!find_metric(rounding, tensor, lattice, error) || !cancel_drift(rounding, &weights, error))
        return false;
    size_t count = weights.rows * weights.columns;
    if (!isfinite(codec_peak(weights.values, count)))
        return refinement_refuse_not_finite(rounding->refinement, error);
    /* The job refuses a source's weight beyond this; the shift must not make one. */
    float largest = round_trip_largest(storage);
    row_kernels()->limit(weights.values, count, -largest, largest, weights.values);
    GptqSolver solver = {&rounding->columns, rows};
    return gptq_quantize(&solver, lattice, weights.values, rounding->runtime, error);
}

bool rounding_whole(GptqMatrices *rounding, size_t tensor, const DampedCholesky *rows,
                    QuantizedMatrix *lattice, GError **error)
{
    return round_slice(rounding, tensor, (Slice){0, view_of(rounding, tensor)->rows}, rows, lattice,
                       error);
}

bool rounding_of_slice(GptqMatrices *rounding, size_t tensor, Slice slice, GError **error)
{
    QuantizedMatrix lattice = {0};
    bool done =
        round_slice(rounding, tensor, slice, NULL, &lattice, error) &&
        precomputed_codes_write(rounding->refinement, tensor, slice.first_row, &lattice, error);
    quantized_matrix_clear(&lattice);
    return done;
}

bool rounding_in_slabs(GptqMatrices *rounding, size_t tensor, GError **error)
{
    const TensorStorage *storage = refinement_storage(rounding->refinement, tensor);
    const View *view = view_of(rounding, tensor);
    size_t step = round_up(
        SLAB_ROWS, quantized_matrix_row_multiple(storage->type, &storage->scheme, view->columns));
    for (size_t first = 0; first < view->rows; first += step)
        if (!rounding_of_slice(rounding, tensor, (Slice){first, MIN(step, view->rows - first)},
                               error))
            return false;
    return true;
}
