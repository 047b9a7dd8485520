/* The parts of a report that tell of a budget and of predicted damage. Each may say nothing. */
#pragma once

#include "plan/layout/layout.h"

void report_budget(const Layout *layout);
void report_json_budget(json_t *report, const Layout *layout);
void report_json_prediction(json_t *tensor, const Layout *layout, size_t index);
