/* Finds the scale of a whole tensor whose weights already lie on a grid: the only scale under
 * GRAIN_TENSOR, or NVFP4's upper one. */
#pragma once

#include "quant/scheme.h"

enum { GRID_SURVEY_WEIGHTS = 1024 };

/* All zeros is an empty one. */
typedef struct {
    /* NVFP4: the first groups that are not zeros. Otherwise a hash table of the values other than
     * zero, until there are more than a byte can code. */
    float weights[GRID_SURVEY_WEIGHTS];
    size_t count;
    uint64_t seen;
    bool has_zero;
} GridSurvey;

/* Takes whole groups. */
void grid_survey_add(GridSurvey *survey, const Coding *coding, const float *weights, size_t count);

/* Sets the scale and offset if there is a grid. For NVFP4 `shared` comes with the ordinary scale,
 * which is at most doubled. */
bool grid_survey_finish(const GridSurvey *survey, const Coding *coding, Shared *shared);
