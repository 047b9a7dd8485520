/* Sizes and errors of sets of tensors, as far as the preview knows them, and their text. */
#pragma once

#include "measure/preview.h"
#include "plan/layout.h"
#include "tui/theme.h"

/* All zeros is an empty one. */
typedef struct {
    MeanError mean;
    uint64_t weights, settled_weights;
    size_t counts[FIGURE_EXACT + 1]; /* by certainty */
} ErrorSum;

static inline void error_sum_add(ErrorSum *sum, Estimate estimate, uint64_t weights)
{
    sum->counts[estimate.certainty]++;
    sum->weights += weights;
    if (estimate.certainty >= FIGURE_ESTIMATE)
        mean_error_add(&sum->mean, estimate.nmse, weights);
    if (estimate.certainty == FIGURE_EXACT || estimate.certainty == FIGURE_FAILED)
        sum->settled_weights += weights;
}
/* An estimate as soon as some of the loss is known, and exact only when all of it is. */
Estimate error_sum_estimate(const ErrorSum *sum);

/* "6.51%", "~6.5%" for an estimate, "…" until it is known, or "bad". */
ShortText estimate_text(Estimate estimate);
Style estimate_style(Estimate estimate);
/* "22.9 dB", or nothing where there is no error or none is known. */
ShortText estimate_decibels(Estimate estimate);
/* The percentage that estimate_text shows, or 0. */
double estimate_percent(Estimate estimate);

/* "2048×8192" */
ShortText shape_glyphs(const Shape *shape);

/* "+31.0 MiB", and "-0.41%" in points of error. */
ShortText size_change_text(uint64_t before, uint64_t after);
ShortText error_change_text(Estimate before, Estimate after);
/* Less of either is good. */
Style change_style(double before, double after);

/* What a layout came to, kept small so that many can be compared. */
typedef struct {
    Plan *plan;
    ShortText name;
    uint64_t bytes;
    double bits_per_weight;
    Slot *slots; /* for each tensor */
    Estimate error;
} Snapshot;

Snapshot *snapshot_new(const Layout *layout);
void snapshot_free(Snapshot *snapshot);
void snapshot_measure(Snapshot *snapshot, const Preview *preview, const Catalog *catalog);

/* A new array of Wish, from a set of slots for each tensor. It strides through the model, so that
 * its first answers already stand for the whole. */
GArray *wishes_spread(const SlotSet *slots, size_t tensor_count);
/* Those that the snapshots' errors need. NULL snapshots are passed over. */
GArray *snapshot_wishes(Snapshot *const *snapshots, size_t count, size_t tensor_count);
