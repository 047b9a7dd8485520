/* Usage: preview_errors MODEL TYPE
 *
 * Prints each tensor's name, the NMSE that the planner's preview first estimates for it, and the
 * one that it settles on. The planner itself shows the first only for a moment. */
#include "eval/preview.h"
#include "plan/layout/layout.h"

#include <stdio.h>
#include <unistd.h>

static void await(Preview *preview, Priority priority, GArray *requests, Certainty certainty,
                  int wake)
{
    preview_request(preview, priority, requests);
    for (guint i = 0; i < requests->len; i++) {
        MeasureRequest request = g_array_index(requests, MeasureRequest, i);
        while (preview_measurement(preview, request.tensor, request.slot)->certainty < certainty) {
            char byte;
            if (preview_failure(preview, request.tensor, request.slot) || read(wake, &byte, 1) != 1)
                g_error("the preview failed");
            preview_collect(preview);
        }
    }
}

static double nmse_of(const Preview *preview, const GArray *requests, size_t index)
{
    MeasureRequest request = g_array_index(requests, MeasureRequest, index);
    return stats_nmse(&preview_measurement(preview, request.tensor, request.slot)->stats);
}

int main(int count, char **words)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan = plan_new();
    int wake[2];
    if (count != 3 || pipe(wake) != 0 ||
        !plan_set(plan, OPTION_MODEL, words[1], ORIGIN_FLAG, NULL, NULL) ||
        !plan_set(plan, OPTION_METHOD, "rtn", ORIGIN_FLAG, NULL, NULL) ||
        !plan_set(plan, OPTION_TYPE, words[2], ORIGIN_FLAG, NULL, NULL))
        return 2;
    g_autoptr(Catalog) catalog = catalog_open(plan, NULL, &error);
    g_autoptr(Layout) layout = catalog ? layout_new(catalog, plan, NULL, NULL, NULL, &error) : NULL;
    Preview *preview = layout ? preview_new(encoder_new(catalog->export, NULL, &layout->target),
                                            words[2], g_get_num_processors(), wake[1], &error)
                              : NULL;
    if (!preview) {
        fprintf(stderr, "%s\n", error->message);
        return 1;
    }

    g_autoptr(GArray) requests = g_array_new(FALSE, FALSE, sizeof(MeasureRequest));
    for (uint32_t i = 0; i < layout->count; i++) {
        MeasureRequest request = {i, slot_of(layout->tensors[i].type)};
        g_array_append_val(requests, request);
    }
    await(preview, PRIORITY_PLAN, requests, CERTAINTY_ESTIMATE, wake[0]);
    g_autofree double *estimates = g_new0(double, layout->count);
    for (size_t i = 0; i < layout->count; i++)
        estimates[i] = nmse_of(preview, requests, i);
    await(preview, PRIORITY_PLAN_EXACT, requests, CERTAINTY_EXACT, wake[0]);
    for (size_t i = 0; i < layout->count; i++)
        printf("%s %.17g %.17g\n", catalog->tensors[i].source_name, estimates[i],
               nmse_of(preview, requests, i));
    preview_free(preview);
    return 0;
}
