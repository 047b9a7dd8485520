/* The part of a report that says which method rounds the weights, at what cost, and what would do
 * better. */
#pragma once

#include "job/method_forecast.h"

void report_method(const Layout *layout);
void report_json_method(json_t *report, const Layout *layout);

/* These say nothing where there is no forecast, or no better command. */
void report_forecast(const MethodForecast *forecast);
void report_json_forecast(json_t *report, const MethodForecast *forecast);
void report_better(const Layout *layout, unsigned threads);
