/* A layout as text or JSON. `stats` is NULL, or has an entry for each tensor. */
#pragma once

#include "encode/error_stats.h"
#include "plan/layout/layout.h"

void report_tensors(const Layout *layout, const ErrorStats *stats);
void report_summary(const Layout *layout, const ErrorStats *stats);
json_t *report_json(const Layout *layout, const ErrorStats *stats);

/* What `compare` prints in the same way. */
void report_mean_error(const ErrorStats *stats, size_t count);
void report_json_error(json_t *tensor, const ErrorStats *stats);
void report_json_mean_error(json_t *report, const ErrorStats *stats, size_t count);
