#include "job/better_command.h"

#include "job/method_forecast.h"
#include "plan/config/manifest.h"

#include <inttypes.h>

/* Rounded down to three figures or more, so that the better file is no larger. */
static ShortText size_flag(uint64_t bytes)
{
    if (bytes >= 100000000)
        return text_short("%" PRIu64 "MB", bytes / 1000000);
    return text_short("%" PRIu64 "kB", bytes / 1000);
}

static bool has_narrow_types(const Layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        if (type_bits(layout->tensors[i].type) < 8)
            return true;
    return false;
}

char *better_command(const Layout *layout, unsigned threads, double *seconds)
{
    if (!plan_method_is_auto(layout->plan) || !has_narrow_types(layout))
        return NULL;
    g_autoptr(Plan) plan = plan_copy(layout->plan);
    static const OptionId unwanted[] = {OPTION_OUTPUT,       OPTION_ALSO_TYPE,   OPTION_REUSE,
                                        OPTION_STREAM,       OPTION_SAMPLES,     OPTION_IMATRIX,
                                        OPTION_IMATRIX_ONLY, OPTION_IMATRIX_SKIP};
    for (size_t i = 0; i < G_N_ELEMENTS(unwanted); i++)
        plan_unset(plan, unwanted[i]);
    /* A pipe has been used up. */
    const char *data = plan_text(plan, OPTION_CALIBRATION);
    if (data && option_is_path(OPTION_CALIBRATION, data) &&
        !g_file_test(data, G_FILE_TEST_IS_REGULAR | G_FILE_TEST_IS_DIR))
        plan_unset(plan, OPTION_CALIBRATION);
    plan_put(plan, OPTION_METHOD, "best", ORIGIN_FLAG);
    /* The output's name may have decided the format. */
    if (plan_text(layout->plan, OPTION_OUTPUT) && !layout->metadata)
        plan_put(plan, OPTION_FORMAT, layout->target.format->name, ORIGIN_FLAG);

    /* The present types cost as much to calibrate as those that a budget would choose. */
    g_autoptr(Layout) best = layout_new(layout->catalog, plan, NULL, NULL, NULL, NULL);
    if (!best || best->method != &method_best)
        return NULL;
    bool has_budget = layout->metadata || layout->budget;
    Job job = {.layout = best, .threads = threads};
    MethodForecast forecast = method_forecast(&job, 1, has_budget);
    if (forecast.sequences == 0 || !method_forecast_check(&forecast, &job, 1, NULL))
        return NULL;
    *seconds = forecast.seconds;

    if (has_budget && !layout->budget) {
        plan_unset(plan, OPTION_TYPE);
        plan_unset(plan, OPTION_PURE);
        for (OptionId option = OPTION_MIX_RATIO; option <= OPTION_MIX_ORDER; option++)
            plan_unset(plan, option);
        plan_put(plan, OPTION_SIZE, size_flag(layout->bytes).text, ORIGIN_FLAG);
    } else if (!plan_text(layout->plan, OPTION_OUTPUT)) {
        /* The default name is the one that this run takes. */
        g_autofree char *taken = layout_output(layout);
        g_autofree char *name = g_strconcat("best-", taken, NULL);
        plan_put(plan, OPTION_OUTPUT, name, ORIGIN_FLAG);
    }
    g_autoptr(GPtrArray) words = manifest_command(plan);
    g_ptr_array_add(words, NULL);
    return g_strjoinv(" ", (char **)words->pdata);
}
