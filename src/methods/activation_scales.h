/* Static scales for activations: one for each quantized matrix's inputs, from the range that they
 * take during calibration. Matrices that share their inputs share the scale. */
#pragma once

#include "calib/calibration.h"
#include "methods/refinement.h"

typedef struct ActivationScales ActivationScales;

/* Reserves their place in the store. Refuses a quantized matrix that the network never runs. */
ActivationScales *activation_scales_new(Refinement *refinement, GError **error);
void activation_scales_free(ActivationScales *scales);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ActivationScales, activation_scales_free)

/* The forward passes that the search takes. */
unsigned activation_scales_passes(const ActivationScales *scales);

/* After any search that changes the inputs. */
bool activation_scales_search(ActivationScales *scales, const Calibration *calibration,
                              GError **error);
/* Gives the refinement's tensors what the store holds. */
bool activation_scales_apply(const ActivationScales *scales, GError **error);
