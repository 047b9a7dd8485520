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

bool rounding_take_moments(MatrixRounding *rounding, Moments *moments, float damping,
                           GError **error)
{
    metric_clear(&rounding->columns);
    rounding->moments = moments;
    rounding->damping = damping;
    return covariance_finish(&moments->covariance) ||
           refinement_refuse_not_finite(rounding->refinement, error);
}

static bool find_metric(MatrixRounding *rounding, size_t tensor, const Lattice *lattice,
                        GError **error)
{
    Metric *metric = &rounding->columns;
    size_t group = feedback_group(lattice), vector = feedback_vector(lattice);
    if (metric->group == group && metric->vector == vector)
        return true;
    if (!metric_find_for_vectors(metric, &rounding->moments->covariance, group, vector,
                                 rounding->damping, rounding->runtime, error))
        return false;
    if (metric->diagonal)
        warnings_add(rounding->warnings,
                     "%s is rounded plainly, with any matrix that shares its inputs: no damping "
                     "makes their covariance positive definite",
                     rounding->refinement->export.tensors[tensor].source_name);
    return true;
}

static bool cancel_drift(const MatrixRounding *rounding, Weights *weights, GError **error)
{
    if (!rounding->moments->cross || rounding->columns.diagonal)
        return true;
    const Runtime *runtime = rounding->runtime;
    g_autofree float *pulls = runtime_floats(weights->rows * weights->columns, error);
    return pulls &&
           moments_pulls(rounding->moments, weights->values, weights->rows, pulls, runtime,
                         error) &&
           metric_shift(&rounding->columns, pulls, SHIFT_SHARE, weights->values, weights->rows,
                        runtime, error);
}

static bool find_shared(const MatrixRounding *rounding, size_t tensor, Shared *shared,
                        GError **error)
{
    const Type *type = refinement_storage(rounding->refinement, tensor)->type;
    Encoding encoding;
    Scratch scratch = {0};
    bool done = encoding_start(&encoding, rounding->encoder, tensor, type, &scratch, error);
    scratch_clear(&scratch);
    *shared = encoding.shared;
    return done;
}

static const View *view_of(const MatrixRounding *rounding, size_t tensor)
{
    return encoder_view(&rounding->refinement->export.tensors[tensor],
                        refinement_storage(rounding->refinement, tensor)->type);
}

static bool round_slice(MatrixRounding *rounding, size_t tensor, Slice slice, const Metric *rows,
                        Lattice *lattice, GError **error)
{
    const Storage *storage = refinement_storage(rounding->refinement, tensor);
    ExportTensor source = {.view = view_of(rounding, tensor)};
    g_auto(Weights) weights = {0};
    Shared shared;
    if (!find_shared(rounding, tensor, &shared, error) ||
        !weights_read(&weights, (NetworkModule){.weight = &source}, slice.first_row, slice.rows,
                      rounding->runtime, error))
        return false;
    lattice_start(lattice, storage->type, &storage->coding, shared, slice.first_row, slice.rows,
                  weights.columns);
    if (!find_metric(rounding, tensor, lattice, error) || !cancel_drift(rounding, &weights, error))
        return false;
    size_t count = weights.rows * weights.columns;
    if (!isfinite(codec_peak(weights.values, count)))
        return refinement_refuse_not_finite(rounding->refinement, error);
    /* The job refuses a source's weight beyond this; the shift must not make one. */
    float largest = round_trip_largest(storage);
    row_kernels()->limit(weights.values, count, -largest, largest, weights.values);
    Feedback feedback = {&rounding->columns, rows};
    return feedback_round(&feedback, lattice, weights.values, rounding->runtime, error);
}

bool rounding_whole(MatrixRounding *rounding, size_t tensor, const Metric *rows, Lattice *lattice,
                    GError **error)
{
    return round_slice(rounding, tensor, (Slice){0, view_of(rounding, tensor)->rows}, rows, lattice,
                       error);
}

bool rounding_of_slice(MatrixRounding *rounding, size_t tensor, Slice slice, GError **error)
{
    Lattice lattice = {0};
    bool done = round_slice(rounding, tensor, slice, NULL, &lattice, error) &&
                chosen_write(rounding->refinement, tensor, slice.first_row, &lattice, error);
    lattice_clear(&lattice);
    return done;
}

bool rounding_in_slabs(MatrixRounding *rounding, size_t tensor, GError **error)
{
    const Storage *storage = refinement_storage(rounding->refinement, tensor);
    const View *view = view_of(rounding, tensor);
    size_t step =
        round_up(SLAB_ROWS, lattice_row_quantum(storage->type, &storage->coding, view->columns));
    for (size_t first = 0; first < view->rows; first += step)
        if (!rounding_of_slice(rounding, tensor, (Slice){first, MIN(step, view->rows - first)},
                               error))
            return false;
    return true;
}
