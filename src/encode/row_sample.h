/* Quick error measurements from rows spread through a tensor. The same tensor always gives the same
 * rows. */
#pragma once

#include "encode/encoding.h"

enum { HISTOGRAM_BINS = 96, HISTOGRAM_REACH = 4 };

/* Bins span HISTOGRAM_REACH times the root mean square on each side of zero. */
typedef struct {
    uint32_t weights[HISTOGRAM_BINS];
    uint32_t errors[HISTOGRAM_BINS];
} Histograms;

/* Whether a sample would be the whole tensor, and so exact. */
bool sample_is_whole(const Encoder *encoder, const View *view);

/* The runs of rows of encoding->tensor->view that make up its sample. */
uint64_t sample_run_count(const TensorEncoding *encoding);
Slice sample_run_at(const TensorEncoding *encoding, uint64_t number);

bool sample_stats(const TensorEncoding *encoding, Scratch *scratch, ErrorStats *stats,
                  GError **error);
bool sample_histograms(const TensorEncoding *encoding, Scratch *scratch, Histograms *histograms,
                       GError **error);
