/* What a job's methods will cost, known before any weight is read or downloaded. */
#pragma once

#include "job/job.h"

typedef struct {
    size_t sequences; /* 0 if no output calibrates, or the model turns out not to support it */
    Forecast cost;
    double seconds; /* see forecast_seconds */
} MethodForecast;

/* With `sensitivity`, measuring that for a budget counts too. What
 * would make a job fail, such as a missing text, is left for the job to report. */
MethodForecast method_forecast(const Job *job, bool sensitivity);

/* "Calibrating on 64 sequences takes about ...", as a new string. */
char *method_forecast_text(const MethodForecast *forecast);

/* Refuses a job whose calibration would not fit in memory, in TMPDIR or beside its outputs. */
bool method_forecast_check(const MethodForecast *forecast, const Job *job, GError **error);
