/* Everything that a layout asks calibration to change in its tensors. */
#pragma once

#include "methods/refinement.h"

static inline bool refine_is_needed(const Layout *layout)
{
    return layout->awq || layout->feedback != FEEDBACK_NONE || layout->static_activations;
}

/* What refine would cost. Of the calibration's sequences it needs only the count and length. */
bool refine_forecast(const Layout *layout, const Calibration *calibration, Forecast *forecast,
                     GError **error);

/* Runs the model, unless the cache has the result, in stages of the progress. The model's files are
 * on this machine, and the layout must outlive the result. */
Refinement *refine(const Layout *layout, CalibrationRequest request, GPtrArray *warnings,
                   GError **error);
