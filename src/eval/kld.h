/* The KL divergence of a copy's predictions q from a model's own p, averaged over tokens:
 *
 *     KL(p || q) = sum over the vocabulary of p (z - z') - (logsumexp(z) - logsumexp(z'))
 *
 * for their logits z and z'. As in llama-perplexity, each sequence is a window, and only the
 * predictions in its second half count. A model that pools is measured by the cosine between its
 * vector for each window and the copy's. */
#pragma once

#include "nn/forward.h"

typedef struct {
    size_t windows, tokens; /* `tokens` and the next five are 0 for a model that predicts none */
    double kld, kld_error;  /* the mean in nats, and its standard error */
    double same_top;        /* the share of tokens for which both rank the same one first */
    double perplexity, other_perplexity;
    bool pooled;
    double cosine, cosine_error, cosine_min; /* the mean, its standard error and the lowest */
} KldResult;

/* The quality loss that sensitivity predicts: the cosine distance, or else the KL divergence. */
static inline double kld_result_loss(const KldResult *result)
{
    return result->pooled ? 1 - result->cosine : result->kld;
}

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
/* The same for a single copy's loss: the KldFunction that sensitivity_open needs. */
bool kld_measure_once(const Export *original, const Model *copy, Sequences *sequences,
                      const Runtime *runtime, double *kld, GError **error);

/* Three significant digits, as in "0.0312"; and the standard error, to the same place. */
ShortText kld_text(double kld);
ShortText kld_error_text(const KldResult *divergence);
/* A cosine, with three significant digits of its distance from 1, as in "0.99688"; and another
 * number, to the same place. */
ShortText cosine_text(double cosine);
ShortText cosine_text_like(double value, double cosine);
