/* Sensitivity: what each tensor costs, in KL divergence, in each type. A budget chooses by it.
 *
 * The KL divergence from the original model is 0 at the original weights, and so is its gradient.
 * Its Hessian there is the Fisher information F, so small errors e raise it by e^T F e / 2. Keeping
 * only F's diagonal, as in Optimal Brain Damage (LeCun, Denker and Solla 1989) and SqueezeLLM (Kim
 * et al. 2023), makes that a sum over tensors:
 *
 *     cost(tensor, type) = 1/2 * sum over its weights of F(w) * (w - quantized(w))^2
 *     KL divergence of a plan = scale * sum over tensors of cost(tensor, its type)
 *
 *  1. fisher.c measures F on a sample of each matrix's rows, in one backward pass.
 *  2. cost_estimator.c quantizes those rows in each type, and adds up the costs.
 *  3. sensitivity.c measures the true KL divergence of one plan, which fixes `scale`, and caches
 *     the result.
 *
 * For a model that pools, the cosine distance of nn/pooling.h takes the KL divergence's place. */
#pragma once

#include "calib/calibration.h"
#include "encode/encoder.h"
#include "encode/type_slot.h"

/* Only the calibration's first sequences are used. */
enum { SENSITIVITY_SEQUENCES = 16 };

typedef struct {
    /* By slot, then by the export's tensor: in nats for each token, after rounding with an
     * importance matrix where the type takes one. 0 where the type loses nothing, and NAN where it
     * does not fit the tensor or the format. Slots that no tensor has are NULL. */
    float *costs[TYPE_SLOT_COUNT];
    double scale;
} Sensitivity;

/* Step 3 needs this from eval/kld.h: the KL divergence of a quantized copy from the original. The
 * function takes the sequences. */
typedef bool KldFunction(const Export *original, const Model *copy, Sequences *sequences,
                         const Runtime *runtime, double *kld, GError **error);

/* Measures the sensitivity, unless it is cached. The encoder's export is of the same model, in any
 * format; its importance matrix is not used. A model from the hub must have been fetched. */
Sensitivity *sensitivity_open(const Calibration *calibration, const Encoder *encoder,
                              KldFunction *measure_kld, GPtrArray *warnings, GError **error);
/* The same from the cache alone: NULL, and no error, if it is not there. */
Sensitivity *sensitivity_find(const Calibration *calibration, const Encoder *encoder);
/* From the contents of a cache's entry; NULL if they make no sense. */
Sensitivity *sensitivity_restore(GBytes *contents, size_t tensor_count);
void sensitivity_free(Sensitivity *sensitivity);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sensitivity, sensitivity_free)
