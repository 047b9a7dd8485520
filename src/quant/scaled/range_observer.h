/* Finds what a tensor's spans share, before any of them is encoded. */
#pragma once

#include "quant/scheme.h"

typedef enum {
    SURVEY_NONE,
    SURVEY_SAMPLE, /* any fixed choice of rows will do */
    SURVEY_WHOLE
} SurveyNeed;

SurveyNeed survey_need(const Coding *coding);

/* Under GRAIN_TENSOR. */
unsigned survey_most_passes(RangeMethod range);

typedef struct Survey Survey;

Survey *survey_new(const Coding *coding);
void survey_free(Survey *survey);
/* Finite weights, in the same order and pieces on every pass. */
void survey_add(Survey *survey, const float *weights, size_t count);
/* Ends a pass. False asks for another; true sets the result. */
bool survey_finish(Survey *survey, Shared *shared);
