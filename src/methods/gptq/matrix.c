#include "methods/gptq/matrix.h"

#include "base/integers.h"
#include "encode/encoding.h"
#include "encode/round_trip.h"
#include "methods/gptq/precomputed_codes.h"
#include "nn/kernels/row_kernels.h"
#include "quant/codec.h"

#include <math.h>

/* The share that is made of the move Cᵀ H⁻¹, which would best cancel the drift on calibration's
 * tokens. A larger share fits those tokens at the cost of others. */
#define DRIFT_SHARE 0.5F
enum { SLAB_ROWS = 4096 };

GptqQuantizer gptq_quantizer(const Refinement *refinement, const Runtime *runtime,
                             GPtrArray *warnings)
{
    Encoder *encoder = encoder_new(&refinement->export, NULL, refinement->target.format);
    return (GptqQuantizer){refinement, encoder, runtime, .warnings = warnings};
}

void gptq_quantizer_clear(GptqQuantizer *quantizer)
{
    encoder_free(quantizer->encoder);
    input_stats_clear(&quantizer->stats);
    damped_cholesky_clear(&quantizer->cholesky);
}

bool gptq_use_stats(GptqQuantizer *quantizer, float damping, GError **error)
{
    damped_cholesky_clear(&quantizer->cholesky);
    quantizer->damping = damping;
    return hessian_finish(&quantizer->stats.hessian) ||
           refinement_refuse_not_finite(quantizer->refinement, error);
}

/* The order of the columns depends on the type's groups, so matrices of different types that share
 * their inputs need different factors. */
static bool factor_hessian(GptqQuantizer *quantizer, size_t tensor, const QuantizedMatrix *matrix,
                           GError **error)
{
    DampedCholesky *cholesky = &quantizer->cholesky;
    size_t group = gptq_group_size(matrix), vector = gptq_vector_size(matrix);
    if (cholesky->group_size == group && cholesky->vector_size == vector)
        return true;
    if (!damped_cholesky_find(cholesky, &quantizer->stats.hessian, group, vector,
                              quantizer->damping, quantizer->runtime, error))
        return false;
    if (cholesky->diagonal)
        warnings_add(quantizer->warnings, "singular-hessian",
                     "%s is rounded to nearest, with any matrix that shares its inputs: no damping "
                     "makes their Hessian positive definite",
                     quantizer->refinement->export.tensors[tensor].source_name);
    return true;
}

static const View *view_of(const GptqQuantizer *quantizer, size_t tensor)
{
    return encoder_view(&quantizer->refinement->export.tensors[tensor],
                        refinement_storage(quantizer->refinement, tensor)->type);
}

static bool quantize_rows(GptqQuantizer *quantizer, size_t tensor, Slice slice,
                          const DampedCholesky *of_rows, QuantizedMatrix *matrix, GError **error)
{
    const Runtime *runtime = quantizer->runtime;
    const TensorStorage *storage = refinement_storage(quantizer->refinement, tensor);

    /* Scales that the whole tensor shares are the ordinary encoder's. */
    TensorEncoding encoding;
    Scratch scratch = {0};
    bool started =
        encoding_start(&encoding, quantizer->encoder, tensor, storage->type, &scratch, error);
    scratch_clear(&scratch);
    ExportTensor source = {.view = view_of(quantizer, tensor)};
    g_auto(Weights) weights = {0};
    if (!started || !weights_read_rows(&weights, (Parameter){.weight = &source}, slice.first_row,
                                       slice.rows, runtime, error))
        return false;
    size_t count = slice.rows * weights.columns;
    quantized_matrix_init(matrix, storage->type, &storage->scheme, encoding.shared, slice.first_row,
                          slice.rows, weights.columns);
    if (!factor_hessian(quantizer, tensor, matrix, error))
        return false;

    if (quantizer->stats.cross && !quantizer->cholesky.diagonal) {
        g_autofree float *cross_term = runtime_floats(count, error);
        if (!cross_term ||
            !input_stats_cross_term(&quantizer->stats, weights.values, slice.rows, cross_term,
                                    runtime, error) ||
            !damped_cholesky_add_solution(&quantizer->cholesky, cross_term, DRIFT_SHARE,
                                          weights.values, slice.rows, runtime, error))
            return false;
    }
    if (!isfinite(codec_peak(weights.values, count)))
        return refinement_refuse_not_finite(quantizer->refinement, error);
    /* The job refuses a source's weight beyond this, and cancelling the drift must not make one. */
    float largest = round_trip_largest(storage);
    row_kernels()->limit(weights.values, count, -largest, largest, weights.values);
    return gptq_solve(&(GptqSolver){&quantizer->cholesky, of_rows}, matrix, weights.values, runtime,
                      error);
}

bool gptq_quantize_whole(GptqQuantizer *quantizer, size_t tensor, const DampedCholesky *of_rows,
                         QuantizedMatrix *matrix, GError **error)
{
    Slice all = {0, view_of(quantizer, tensor)->rows};
    return quantize_rows(quantizer, tensor, all, of_rows, matrix, error);
}

bool gptq_quantize_slice(GptqQuantizer *quantizer, size_t tensor, Slice slice, GError **error)
{
    QuantizedMatrix matrix = {0};
    bool done =
        quantize_rows(quantizer, tensor, slice, NULL, &matrix, error) &&
        precomputed_codes_write(quantizer->refinement, tensor, slice.first_row, &matrix, error);
    quantized_matrix_clear(&matrix);
    return done;
}

bool gptq_quantize_in_slabs(GptqQuantizer *quantizer, size_t tensor, GError **error)
{
    const TensorStorage *storage = refinement_storage(quantizer->refinement, tensor);
    const View *view = view_of(quantizer, tensor);
    size_t step = round_up(
        SLAB_ROWS, quantized_matrix_row_multiple(storage->type, &storage->scheme, view->columns));
    for (size_t first = 0; first < view->rows; first += step)
        if (!gptq_quantize_slice(quantizer, tensor, (Slice){first, MIN(step, view->rows - first)},
                                 error))
            return false;
    return true;
}

void quantized_linear_clear(QuantizedLinear *linear)
{
    g_free(linear->output_rows);
    quantized_matrix_clear(&linear->matrix);
}
