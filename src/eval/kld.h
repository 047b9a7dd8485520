/* How far a copy's predictions are from a model's own. As in llama-perplexity, each sequence is a
 * window, and only the predictions in its second half count. */
#pragma once

#include "nn/forward.h"

typedef struct {
    size_t windows, tokens;
    double kld, kld_error; /* the mean in nats, and its standard error */
    double same_top;       /* the share of tokens for which both rank the same one first */
    double perplexity, other_perplexity;
} Divergence;

/* A model and its text, for measuring any number of copies against. */
typedef struct {
    Network *network;
    Sequences *sequences;
    Streams *streams; /* NULL until a measurement has run the model */
} Baseline;

/* Its sequences are the caller's to set. `export` is GGUF-side, and must outlive the result. */
Baseline *baseline_new(const Export *export, GError **error);
void baseline_free(Baseline *baseline);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Baseline, baseline_free)

/* Tells the forecast, and begins a stage of the progress. A copy without a config.json of its own
 * takes the model's. */
bool divergence_measure(Baseline *baseline, const Model *copy, const Runtime *runtime,
                        Divergence *divergence, GError **error);

/* Three figures, as in "0.0312"; and the standard error, to the same place. */
ShortText kld_text(double kld);
ShortText kld_error_text(const Divergence *divergence);
