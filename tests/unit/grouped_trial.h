/* Takes a matrix through a survey, the encoder and the decoder, for the tests of src/codec/grouped.
 */
#pragma once

#include "quant/scheme.h"

#include <glib.h>

typedef struct {
    SpanBuffer store;
    QuantizedSpan coded;
    float *decoded;
    double error; /* squared */
} Trial;

Trial trial_run(const QuantScheme *scheme, const float *weights, size_t rows, size_t columns);
void trial_clear(Trial *trial);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Trial, trial_clear)

/* With min/max ranges and F32 scales. A group of 0 is a row. */
QuantScheme plain_scheme(Levels levels, unsigned bits, uint32_t group);

/* Each kind of levels at each of its widths. */
enum { KIND_COUNT = 17 };
QuantScheme scheme_of_kind(size_t kind, uint32_t group);

/* Bell-shaped with long tails, as trained weights are. */
void fill_like_weights(float *weights, size_t count, uint32_t seed);
/* Rows of ties, zeros, constants, one sign, and every size up to `largest`. */
void fill_hard_rows(float *weights, size_t rows, size_t columns, float largest);
