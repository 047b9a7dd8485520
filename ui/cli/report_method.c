#include "cli/report_method.h"

#include "cli/console.h"

void report_method(const Layout *layout)
{
    bool makes_imatrix = layout->method->makes_imatrix;
    size_t samples = layout_calibration(layout, 1, NULL).samples;
    if (layout->imatrix)
        console_line("Importance matrix: covers %zu of %zu quantized tensors", layout->weighted,
                     layout->quantized);
    else if (makes_imatrix && layout_calibrates_briefly(layout))
        console_line("Method: imatrix, from %zu sequence%s of the built-in text, since these types "
                     "gain from it",
                     samples, text_plural(samples));
    else if (makes_imatrix)
        console_line("Importance matrix: made on the way, for the matrices of every block");
    else if (*layout->rtn_reason.text && layout->quantized > 0)
        console_line("Method: rtn (round-to-nearest), since %s", layout->rtn_reason.text);
    if (layout->method->run)
        console_line("Method: %s", layout->method->summary);
}

void report_json_method(json_t *report, const Layout *layout)
{
    const char *method = layout_has_importance(layout) ? "imatrix" : "rtn";
    if (layout->refusal || layout->method->run)
        method = layout_method(layout);
    json_object_set_new(report, "method", json_string(method));
    if (layout->metadata && *layout->rtn_reason.text)
        json_object_set_new(report, "rtn_reason", json_string(layout->rtn_reason.text));
}

void report_forecast(const MethodForecast *forecast)
{
    if (forecast->sequences == 0)
        return;
    g_autofree char *line = method_forecast_text(forecast);
    console_line("%s", line);
}

void report_json_forecast(json_t *report, const MethodForecast *forecast)
{
    if (forecast->sequences == 0)
        return;
    uint64_t disk = forecast->cost.disk + forecast->cost.staged;
    /* Work that is too slight to be timed has no figure. */
    json_t *seconds = forecast->seconds > 0 ? json_real(forecast->seconds) : json_null();
    json_object_set_new(report, "forecast",
                        json_pack("{sI so sI sI}", "sequences", (json_int_t)forecast->sequences,
                                  "seconds", seconds, "memory_bytes",
                                  (json_int_t)forecast->cost.memory, "disk_bytes",
                                  (json_int_t)disk));
}

void report_better(const Layout *layout, unsigned threads)
{
    double seconds;
    g_autofree char *command = job_better_command(layout, threads, &seconds);
    if (command)
        console_line("Better at this size, in %s: %s", forecast_duration(seconds).text, command);
}
