/* What each tensor costs, in KL divergence, in each type. A plan's cost is the sum of its tensors'.
 */
#pragma once

#include "calib/calibration.h"
#include "encode/encoder.h"
#include "encode/type_slot.h"

enum { SENSITIVITY_SEQUENCES = 16 };

typedef struct {
    /* By slot, then by the export's tensor: in nats for each token, after rounding with an
     * importance matrix where the type takes one. 0 where the type loses nothing, and NAN where it
     * does not fit the tensor or the format. Slots that no tensor has are NULL. */
    float *costs[TYPE_SLOT_COUNT];
    /* What a plan's sum is multiplied by to predict its KL divergence: a measured one over its sum.
     */
    double scale;
} Sensitivity;

/* Measures the KL divergence of a quantized copy from the original, on sequences that it takes. */
typedef bool KldFunction(const Export *original, const Model *copy, Sequences *sequences,
                         const Runtime *runtime, double *kld, GError **error);

/* Runs the model backward on the calibration's first sequences, unless the cache has the result.
 * The encoder's export is of the same model, in any format; its importance matrix is not used. A
 * hub model has been fetched. */
Sensitivity *sensitivity_open(const Calibration *calibration, const Encoder *encoder,
                              KldFunction *measure_kld, GPtrArray *warnings, GError **error);
/* The same from the cache alone: NULL, and no error, if it is not there. */
Sensitivity *sensitivity_find(const Calibration *calibration, const Encoder *encoder);
/* From what a file of the cache holds; NULL if that is unsound. */
Sensitivity *sensitivity_restore(GBytes *contents, size_t tensor_count);
void sensitivity_free(Sensitivity *sensitivity);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sensitivity, sensitivity_free)
