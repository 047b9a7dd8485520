/* Under GRAIN_TENSOR the first pass finds the extremes, and later ones narrow them. */
#include "quant/scaled/range_observer.h"

#include "quant/codec.h"
#include "quant/on_grid/tensor_grid.h"
#include "quant/scaled/groups/group_kernels.h"
#include "quant/scaled/microscaled.h"
#include "quant/scaled/range.h"

#include <glib.h>

struct Survey {
    Coding coding;
    uint64_t count; /* of weights, or of the groups that `peaks` sums */
    double peaks;
    Range range;
    RangeFinder *finder; /* after the first pass */
    Batch batch;
    GridSurvey grid;
};

SurveyNeed survey_need(const Coding *coding)
{
    if (coding->grain == GRAIN_TENSOR || coding_has_two_scales(coding))
        return SURVEY_WHOLE;
    return coding->double_quant && levels_are_table(coding->levels) ? SURVEY_SAMPLE : SURVEY_NONE;
}

unsigned survey_most_passes(RangeMethod range)
{
    if (range == RANGE_MINMAX || range == RANGE_MOVING_AVERAGE)
        return 1;
    return range == RANGE_PERCENTILE ? 3 : 2; /* a rank is found 16 bits at a time */
}

Survey *survey_new(const Coding *coding)
{
    Survey *survey = g_new0(Survey, 1);
    survey->coding = *coding;
    return survey;
}

void survey_free(Survey *survey)
{
    if (survey)
        range_finder_free(survey->finder);
    g_free(survey);
}

static void add_peaks(Survey *survey, const float *weights, size_t count)
{
    size_t length = survey->coding.group;
    for (size_t start = 0; start < count; start += length, survey->count++)
        survey->peaks += codec_peak(weights + start, MIN(length, count - start));
}

static void add_extremes(Survey *survey, const float *weights, size_t count)
{
    group_kernels()->extremes((Groups){weights, count, 1}, &survey->batch, 0);
    Range range = {survey->batch.least[0], survey->batch.greatest[0]};
    if (survey->count > 0)
        range = (Range){MIN(range.least, survey->range.least),
                        MAX(range.greatest, survey->range.greatest)};
    survey->range = range;
    survey->count += count;
    grid_survey_add(&survey->grid, &survey->coding, weights, count);
}

void survey_add(Survey *survey, const float *weights, size_t count)
{
    if (count == 0 || survey_need(&survey->coding) == SURVEY_NONE)
        return;
    bool has_one_scale = !coding_has_two_scales(&survey->coding);
    if (has_one_scale && survey->coding.grain != GRAIN_TENSOR)
        add_peaks(survey, weights, count);
    else if (has_one_scale && survey->finder)
        range_finder_add(survey->finder, weights, count);
    else
        add_extremes(survey, weights, count);
}

static bool finish_range(Survey *survey)
{
    if (survey->finder) {
        range_finder_end_pass(survey->finder);
    } else {
        survey->finder = survey->count > 0 ? range_finder_new(&survey->coding) : NULL;
        if (!survey->finder)
            return true;
        range_finder_start(survey->finder, survey->range, survey->count);
    }
    return range_finder_done(survey->finder, &survey->range);
}

bool survey_finish(Survey *survey, Shared *shared)
{
    if (coding_has_two_scales(&survey->coding)) {
        float peak = MAX(-survey->range.least, survey->range.greatest);
        *shared = (Shared){.scale = microscaled_tensor_scale(peak)};
        grid_survey_finish(&survey->grid, &survey->coding, shared);
        return true;
    }
    if (survey->coding.grain != GRAIN_TENSOR) {
        *shared = (Shared){.scale_mean = (float)(survey->peaks / (double)MAX(survey->count, 1))};
        return true;
    }
    *shared = (Shared){0};
    if (!survey->finder && grid_survey_finish(&survey->grid, &survey->coding, shared))
        return true;
    if (!finish_range(survey))
        return false;
    Scheme scheme = scheme_of(&survey->coding);
    survey->batch.least[0] = survey->range.least;
    survey->batch.greatest[0] = survey->range.greatest;
    group_kernels()->span(&scheme, 1, &survey->batch);
    *shared = (Shared){.scale = survey->batch.scales[0], .offset = survey->batch.offsets[0]};
    return true;
}
