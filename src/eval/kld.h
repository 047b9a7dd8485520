/* The KL divergence of a copy's predictions q from a model's own p, averaged over tokens:
 *
 *     KL(p || q) = sum over the vocabulary of p (z - z') - (logsumexp(z) - logsumexp(z'))
 *
 * for their logits z and z'. As in llama-perplexity, each sequence is a window, and only the
 * predictions in its second half count. */
#pragma once

#include "nn/forward.h"

typedef struct {
    size_t windows, tokens;
    double kld, kld_error; /* the mean in nats, and its standard error */
    double same_top;       /* the share of tokens for which both rank the same one first */
    double perplexity, other_perplexity;
} KldResult;

/* A model and its text, for measuring any number of copies against. */
typedef struct {
    Network *network;
    Sequences *sequences;
    Activations *hidden; /* what its output layer multiplies; NULL until it has been run */
} KldBaseline;

/* The caller sets the baseline's sequences. `export` is GGUF-side, and must outlive the result. */
KldBaseline *kld_baseline_new(const Export *export, GError **error);
void kld_baseline_free(KldBaseline *baseline);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KldBaseline, kld_baseline_free)

/* Tells the forecast, and begins a stage of the progress. A copy without a config.json of its own
 * takes the model's. */
bool kld_measure(KldBaseline *baseline, const Model *copy, const Runtime *runtime,
                 KldResult *divergence, GError **error);
/* The same for a single copy: the KldFunction that sensitivity_open needs. */
bool kld_measure_once(const Export *original, const Model *copy, Sequences *sequences,
                      const Runtime *runtime, double *kld, GError **error);

/* Three significant digits, as in "0.0312"; and the standard error, to the same place. */
ShortText kld_text(double kld);
ShortText kld_error_text(const KldResult *divergence);
