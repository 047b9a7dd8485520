/* What each method with feedback does, on how much text, and what that costs. */
#pragma once

#include "calib/calibration.h"
#include "plan/layout/layout.h"

typedef struct {
    bool guided;    /* rounding follows a guide */
    size_t steps;   /* of each block's training; 0 for none */
    size_t counted; /* sequences that are learnt from; the others judge the training */
    size_t probed;  /* sequences that a tied embedding's covariance needs; 0 for none */
    unsigned training_passes;
} GptqSchedule;

/* The sequences of the model's own text that --effort adds to calibration's. */
size_t gptq_own_samples(const Layout *layout, size_t samples);

static inline bool gptq_is_guided(const Layout *layout)
{
    return layout->feedback == FEEDBACK_BEST || layout->feedback == FEEDBACK_QAT;
}

GptqSchedule gptq_schedule(const Layout *layout, const Calibration *calibration);

/* Adds what the search costs, and returns the passes that it adds to the progress. */
unsigned gptq_add_cost(const Layout *layout, const Calibration *calibration, Forecast *forecast);
