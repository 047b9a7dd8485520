/* Quick figures from rows spread through a tensor. The same tensor always gives the same rows. */
#pragma once

#include "measure/encoding.h"

enum { HISTOGRAM_BINS = 96, HISTOGRAM_REACH = 4 };

/* Bins span HISTOGRAM_REACH times the root mean square on each side of zero. */
typedef struct {
    uint32_t weights[HISTOGRAM_BINS];
    uint32_t errors[HISTOGRAM_BINS];
} Histograms;

/* Whether a sample would be the whole tensor, and so exact. */
bool sample_is_whole(const View *view);

bool sample_stats(const Encoding *encoding, Scratch *scratch, Stats *stats, GError **error);
bool sample_histograms(const Encoding *encoding, Scratch *scratch, Histograms *histograms,
                       GError **error);
