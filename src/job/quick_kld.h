/* A quick measurement of a plan's KL divergence. It opens the model for itself and shares nothing,
 * so it can run beside a planner that goes on changing. */
#pragma once

#include "eval/kld.h"
#include "plan/layout/layout.h"

enum { QUICK_KLD_WINDOWS = 8 };

/* What one measurement leaves for the next on the same model and text. All zeros is an empty one.
 */
typedef struct {
    Catalog *catalog; /* for GGUF, as calibration runs it */
    KldBaseline *baseline;
    char *text;  /* a key for the windows */
    bool unseen; /* the windows come after those that calibration takes */
} QuickKldCache;

void quick_kld_cache_clear(QuickKldCache *cache);

/* Scoring rounds no activations. Warns of that if the plan's engines would, or without a
 * `layout`, those of the written model. */
void quick_kld_warn_of_activations(const Layout *layout, const Model *written, GPtrArray *warnings);

/* Scores the plan on windows of its calibration file or of the built-in text: those after the ones
 * that calibration would take, as far as there are any. */
bool quick_kld_measure(QuickKldCache *cache, const Plan *plan, unsigned threads, Progress *progress,
                       KldResult *divergence, GPtrArray *warnings, GError **error);
