/* Errors, shapes and differences as the planner words and colours them. */
#pragma once

#include "eval/measurements.h"
#include "tui/term/theme.h"

/* "6.51%", "~6.51%" for an estimate, "…" until it is known, or "bad". */
ShortText estimate_text(NmseEstimate estimate);
Style estimate_style(NmseEstimate estimate);
/* "22.9 dB", or nothing where there is no error or none is known. */
ShortText estimate_decibels(NmseEstimate estimate);
/* The percentage that estimate_text shows, or 0. */
double estimate_percent(NmseEstimate estimate);

/* "≈0.031": a predicted KL divergence, to two significant digits; "?" for NAN. */
ShortText prediction_text(double kld);
/* "≈0.00013": the same for a column, where all have as many decimals. */
ShortText prediction_column_text(double kld);
/* "-12%" */
ShortText prediction_change_text(double before, double after);

/* "2048×8192" */
ShortText shape_glyphs(const Shape *shape);

/* "+31.0 MiB", and "-0.41%" in points of error. */
ShortText size_change_text(uint64_t before, uint64_t after);
ShortText error_change_text(NmseEstimate before, NmseEstimate after);
/* A smaller size or error is good. */
Style change_style(double before, double after);
