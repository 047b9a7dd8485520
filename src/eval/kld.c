#include "eval/kld.h"

#include "calib/data/corpus.h"
#include "model/transforms.h"
#include "nn/forecast.h"
#include "nn/kernels/row_kernels.h"

#include <math.h>
#include <string.h>

/* Logits exist for only so many tokens of the vocabulary at a time. */
enum { SLAB = 4096 };
enum { MODEL, COPY, SIDES };

/* What one prediction comes to, over the slabs so far. */
typedef struct {
    struct {
        double log_total; /* of the exponentials of the logits */
        float top_logit, true_logit;
        size_t top;
    } sides[SIDES];
    double gap; /* the model's logit less the copy's, averaged by the model's probabilities */
} Prediction;

typedef struct {
    const Network *networks[SIDES];
    const Activations *streams[SIDES];
    const Sequences *sequences;
    size_t skipped, scored; /* tokens of each window */
    Prediction *predictions;

    /* One window's, for one slab. */
    size_t window, first_token, slab_tokens;
    float *hidden, *logits[SIDES];
} Scoring;

KldBaseline *kld_baseline_new(const Export *export, GError **error)
{
    g_autoptr(KldBaseline) baseline = g_new0(KldBaseline, 1);
    baseline->network = network_new(export, error);
    return baseline->network && network_check_length(baseline->network, CORPUS_LENGTH, error)
               ? g_steal_pointer(&baseline)
               : NULL;
}

void kld_baseline_free(KldBaseline *baseline)
{
    if (!baseline)
        return;
    network_free(baseline->network);
    sequences_free(baseline->sequences);
    activations_free(baseline->streams);
    g_free(baseline);
}

static double log_add(double a, double b)
{
    return fmax(a, b) + log1p(exp(-fabs(a - b)));
}

static size_t find_top(const float *logits, size_t count)
{
    size_t top = 0;
    float peak = logits[0];
    for (size_t i = 1; i < count; i++) {
        if (G_UNLIKELY(logits[i] > peak)) {
            peak = logits[i];
            top = i;
        }
    }
    return top;
}

/* Turns the logits into probabilities within the slab, and returns the slab's share of all so far.
 */
static double take_side(const Scoring *scoring, size_t row, int side)
{
    size_t count = scoring->slab_tokens, first = scoring->first_token;
    const Sequences *sequences = scoring->sequences;
    size_t truth =
        sequences->tokens[scoring->window * sequences->length + scoring->skipped + row + 1];
    Prediction *prediction = &scoring->predictions[scoring->window * scoring->scored + row];
    float *logits = scoring->logits[side] + row * count;
    size_t top = find_top(logits, count);
    float peak = logits[top];
    if (first == 0 || peak > prediction->sides[side].top_logit) {
        prediction->sides[side].top_logit = peak;
        prediction->sides[side].top = first + top;
    }
    if (truth >= first && truth < first + count)
        prediction->sides[side].true_logit = logits[truth - first];
    row_kernels()->softmax(logits, count, 1, 0);
    double own = peak - log((double)logits[top]), *total = &prediction->sides[side].log_total;
    *total = first == 0 ? own : log_add(*total, own);
    return exp(own - *total);
}

static void take_row(const void *context, size_t row)
{
    const Scoring *scoring = context;
    size_t count = scoring->slab_tokens;
    const float *own = scoring->logits[MODEL] + row * count;
    float gaps[SLAB];
    memcpy(gaps, own, count * sizeof *gaps);
    row_kernels()->add(gaps, scoring->logits[COPY] + row * count, -1, count);
    take_side(scoring, row, COPY);
    double share = take_side(scoring, row, MODEL);
    Prediction *prediction = &scoring->predictions[scoring->window * scoring->scored + row];
    prediction->gap += share * (row_kernels()->dot(own, gaps, count) - prediction->gap);
}

static bool score_window(const Scoring *scoring, const Weights *slabs, const Runtime *runtime,
                         GError **error)
{
    for (int side = 0; side < SIDES; side++) {
        const Network *network = scoring->networks[side];
        if (!activations_read(scoring->streams[side], scoring->window, 1, scoring->hidden, error) ||
            !forward_logits(network, &slabs[side],
                            scoring->hidden + scoring->skipped * network->width, scoring->scored,
                            scoring->logits[side], runtime, error))
            return false;
    }
    return runtime_each_row(runtime, scoring->scored, take_row, scoring, error);
}

/* In the progress's unit, which is a weight that meets every token: both sides' meet half. */
static uint64_t scoring_work(const Network *network, size_t tokens)
{
    return tokens * network->width;
}

static bool score_slab(Scoring *scoring, Weights *slabs, const Runtime *runtime, GError **error)
{
    for (int side = 0; side < SIDES; side++)
        if (!weights_read(&slabs[side], scoring->networks[side]->output, scoring->first_token,
                          scoring->slab_tokens, runtime, error))
            return false;
    uint64_t work = scoring_work(scoring->networks[MODEL], scoring->slab_tokens);
    size_t windows = scoring->sequences->count;
    for (scoring->window = 0; scoring->window < windows; scoring->window++) {
        if (!score_window(scoring, slabs, runtime, error))
            return false;
        runtime->progress->done += work / windows;
    }
    return true;
}

static bool score(Scoring *scoring, const Runtime *runtime, GError **error)
{
    const Network *network = scoring->networks[MODEL];
    g_autofree float *hidden = g_new(float, scoring->sequences->length * network->width);
    g_autofree float *logits = g_new(float, SIDES * scoring->scored * SLAB);
    scoring->hidden = hidden;
    scoring->logits[MODEL] = logits;
    scoring->logits[COPY] = logits + scoring->scored * SLAB;
    Weights slabs[SIDES] = {0};
    bool done = true;
    for (size_t first = 0; done && first < network->vocabulary; first += SLAB) {
        scoring->first_token = first;
        scoring->slab_tokens = MIN(SLAB, network->vocabulary - first);
        done = score_slab(scoring, slabs, runtime, error);
    }
    weights_clear(&slabs[MODEL]);
    weights_clear(&slabs[COPY]);
    return done;
}

static bool sum_up(const Scoring *scoring, KldResult *divergence, GError **error)
{
    size_t count = scoring->sequences->count * scoring->scored, same = 0;
    double sum = 0, squares = 0, losses[SIDES] = {0};
    for (const Prediction *each = scoring->predictions; each < scoring->predictions + count;
         each++) {
        double kld = each->gap - (each->sides[MODEL].log_total - each->sides[COPY].log_total);
        sum += kld;
        squares += kld * kld;
        same += each->sides[MODEL].top == each->sides[COPY].top;
        for (int side = 0; side < SIDES; side++)
            losses[side] += each->sides[side].log_total - each->sides[side].true_logit;
    }
    for (int side = 0; side < SIDES; side++)
        if (!isfinite(losses[side]))
            return status_fail(
                error,
                "%s: predicts NaN or infinity on this text; look for damaged weights "
                "with quantplan plan --measure",
                scoring->networks[side]->export->model->path);
    double tokens = (double)count, mean = sum / tokens;
    *divergence = (KldResult){
        .windows = scoring->sequences->count,
        .tokens = count,
        .kld = fmax(mean, 0),
        .kld_error = sqrt(fmax(squares / tokens - mean * mean, 0) / (tokens - 1)),
        .same_top = (double)same / tokens,
        .perplexity = exp(losses[MODEL] / tokens),
        .other_perplexity = exp(losses[COPY] / tokens),
    };
    return true;
}

static bool begin(const KldBaseline *baseline, const Runtime *runtime, GError **error)
{
    const Network *network = baseline->network;
    size_t count = baseline->sequences->count, length = baseline->sequences->length;
    unsigned passes = baseline->streams ? 1 : SIDES;
    uint64_t scoring = scoring_work(network, network->vocabulary);
    Forecast forecast = forecast_forward(network, count, length, runtime);
    forecast.operations = passes * forecast.operations + 2.0 * (double)(count * length * scoring);
    forecast.disk *= SIDES;
    forecast.memory += activations_resident(count, length, network->width, runtime) * length *
                           network->width * sizeof(float) +
                       count * length / 2 * sizeof(Prediction);
    ShortText what = text_short("Scoring %zu window%s", count, text_plural(count));
    if (!forecast_tell(&forecast, what.text, runtime, error))
        return false;
    progress_begin(runtime->progress, "Scoring", passes * network->block_weights + scoring);
    return true;
}

static bool measure(KldBaseline *baseline, const Network *other, const Runtime *runtime,
                    KldResult *divergence, GError **error)
{
    const Sequences *sequences = baseline->sequences;
    if (!begin(baseline, runtime, error))
        return false;
    if (!baseline->streams &&
        !(baseline->streams = forward_run(baseline->network, sequences, NULL, runtime, error)))
        return false;
    g_autoptr(Activations) streams = forward_run(other, sequences, NULL, runtime, error);
    size_t skipped = sequences->length / 2, scored = sequences->length - skipped - 1;
    g_autofree Prediction *predictions = g_new0(Prediction, sequences->count * scored);
    Scoring scoring = {.networks = {baseline->network, other},
                       .streams = {baseline->streams, streams},
                       .sequences = sequences,
                       .skipped = skipped,
                       .scored = scored,
                       .predictions = predictions};
    return streams && score(&scoring, runtime, error) && sum_up(&scoring, divergence, error);
}

static Model *with_settings_of(const Model *model, const Model *copy, GError **error)
{
    g_autoptr(Model) whole = model_new_like(model, copy->path);
    for (size_t i = 0; i < copy->tensor_count; i++)
        model_add_tensor(whole, copy->tensors[i].name, view_new_widened(copy->tensors[i].view));
    return model_finish(whole, error) ? g_steal_pointer(&whole) : NULL;
}

bool kld_measure(KldBaseline *baseline, const Model *copy, const Runtime *runtime,
                 KldResult *divergence, GError **error)
{
    const Network *network = baseline->network;
    const Model *model = network->export->model;
    g_autoptr(Model) whole = NULL;
    if (!copy->metadata && !copy->config && !(copy = whole = with_settings_of(model, copy, error)))
        return false;
    g_autoptr(Export) export = export_gguf(copy, error);
    g_autoptr(Network) other = export ? network_new(export, error) : NULL;
    if (!other)
        return false;
    if (other->vocabulary != network->vocabulary || other->width != network->width)
        return status_fail(error,
                           "%s and %s have embeddings of different shapes; compare a model with a "
                           "copy of itself",
                           model->path, copy->path);
    return measure(baseline, other, runtime, divergence, error);
}

static int decimals_for(double kld)
{
    enum { MAX_DECIMALS = 6 };
    return kld > 0 ? CLAMP(2 - (int)floor(log10(kld)), 0, MAX_DECIMALS) : 0;
}

ShortText kld_text(double kld)
{
    return text_short("%.*f", decimals_for(kld), kld);
}

ShortText kld_error_text(const KldResult *divergence)
{
    return text_short("%.*f", decimals_for(divergence->kld), divergence->kld_error);
}
