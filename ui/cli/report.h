/* A layout as text or JSON. `stats` is NULL, or has an entry for each tensor. */
#pragma once

#include "job/method_forecast.h"

void report_tensors(const Layout *layout, const ErrorStats *stats);
void report_summary(const Layout *layout, const ErrorStats *stats, bool projector_spared);
json_t *report_json(const Layout *layout, const ErrorStats *stats);

/* These say nothing where there is no forecast, or no better command. */
void report_forecast(const MethodForecast *forecast);
void report_json_forecast(json_t *report, const MethodForecast *forecast);
void report_better(const Layout *layout, unsigned threads);

/* What `compare` prints in the same way. */
void report_mean_error(const ErrorStats *stats, size_t count);
void report_json_error(json_t *tensor, const ErrorStats *stats);
void report_json_mean_error(json_t *report, const ErrorStats *stats, size_t count);
