/* The logits come in slabs of the vocabulary (nn/logits.h), so the sums of kld.h are kept as in an
 * online softmax. A slab whose logits have the logsumexp l updates a token's sums by
 *
 *     log_sum = log(exp(log_sum) + exp(l))
 *     gap    += exp(l - log_sum) * (softmax(z) . (z - z') - gap)
 *
 * with the softmax over that slab alone. After the last slab, KL = gap - (log_sum - log_sum'). */
#include "eval/kld.h"

#include "calib/calibration.h"
#include "model/views/transforms.h"
#include "nn/forecast.h"
#include "nn/kernels/row_kernels.h"
#include "nn/logits.h"
#include "nn/pooling.h"

#include <math.h>
#include <string.h>

enum { MODEL, COPY, SIDES };

/* The sums for one token, over the slabs so far. */
typedef struct {
    struct {
        double log_sum; /* the logsumexp of the logits */
        float top_logit, label_logit;
        size_t top;
    } sides[SIDES];
    double gap; /* the model's logit less the copy's, averaged by the model's probabilities */
} Prediction;

typedef struct {
    const Sequences *sequences;
    const Runtime *runtime;
    Prediction *predictions; /* [windows, scored tokens] */
    const LogitsSlab *slab;  /* the one at hand */
} Scoring;

KldBaseline *kld_baseline_new(const Export *export, GError **error)
{
    g_autoptr(KldBaseline) baseline = g_new0(KldBaseline, 1);
    baseline->network = calibration_network(export, error);
    return baseline->network ? g_steal_pointer(&baseline) : NULL;
}

void kld_baseline_free(KldBaseline *baseline)
{
    if (!baseline)
        return;
    network_free(baseline->network);
    sequences_free(baseline->sequences);
    activations_free(baseline->hidden);
    g_free(baseline);
}

static size_t argmax(const float *logits, size_t count)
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

/* Turns one side's logits into probabilities within the slab, and returns the slab's share of the
 * probability so far. */
static double add_side(const Scoring *scoring, size_t row, int side, Prediction *prediction)
{
    const LogitsSlab *slab = scoring->slab;
    size_t count = slab->rows, first = slab->first_row;
    size_t label = scoring->sequences->tokens[slab->first_token + row + 1];
    float *logits = slab->models[side].logits + row * count;
    size_t top = argmax(logits, count);
    float peak = logits[top];
    if (first == 0 || peak > prediction->sides[side].top_logit) {
        prediction->sides[side].top_logit = peak;
        prediction->sides[side].top = first + top;
    }
    if (label >= first && label < first + count)
        prediction->sides[side].label_logit = logits[label - first];
    row_kernels()->softmax(logits, count, 1, 0);
    double slab_log_sum = peak - log((double)logits[top]);
    double *log_sum = &prediction->sides[side].log_sum;
    *log_sum = first == 0 ? slab_log_sum : log_add_exp(*log_sum, slab_log_sum);
    return exp(slab_log_sum - *log_sum);
}

static void add_row(const void *context, size_t row)
{
    const Scoring *scoring = context;
    const LogitsSlab *slab = scoring->slab;
    Prediction *prediction = &scoring->predictions[slab->sequence * slab->tokens + row];
    const float *original = slab->models[MODEL].logits + row * slab->rows;
    float gaps[LOGITS_SLAB];
    memcpy(gaps, original, slab->rows * sizeof *gaps);
    row_kernels()->add(gaps, slab->models[COPY].logits + row * slab->rows, -1, slab->rows);
    add_side(scoring, row, COPY, prediction);
    double share = add_side(scoring, row, MODEL, prediction);
    prediction->gap += share * (row_kernels()->dot(original, gaps, slab->rows) - prediction->gap);
}

static bool add_slab(void *context, const LogitsSlab *slab, GError **error)
{
    Scoring *scoring = context;
    scoring->slab = slab;
    return runtime_each_row(scoring->runtime, slab->tokens, add_row, scoring, error);
}

static bool sum_up(const LogitsModel *models, const Prediction *predictions, size_t count,
                   KldResult *divergence, GError **error)
{
    size_t same = 0;
    double sum = 0, squares = 0, losses[SIDES] = {0};
    for (const Prediction *each = predictions; each < predictions + count; each++) {
        double kld = each->gap - (each->sides[MODEL].log_sum - each->sides[COPY].log_sum);
        sum += kld;
        squares += kld * kld;
        same += each->sides[MODEL].top == each->sides[COPY].top;
        for (int side = 0; side < SIDES; side++)
            losses[side] += each->sides[side].log_sum - each->sides[side].label_logit;
    }
    for (int side = 0; side < SIDES; side++)
        if (!isfinite(losses[side]))
            return status_fail(error,
                               "%s: predicts NaN or infinity on this text; look for corrupt "
                               "weights with quantplan plan --measure",
                               models[side].network->export->model->path);
    double tokens = (double)count, mean = sum / tokens;
    *divergence = (KldResult){
        .windows = models->hidden->count,
        .tokens = count,
        .kld = fmax(mean, 0),
        .kld_error = sqrt(fmax(squares / tokens - mean * mean, 0) / (tokens - 1)),
        .same_top = (double)same / tokens,
        .perplexity = exp(losses[MODEL] / tokens),
        .other_perplexity = exp(losses[COPY] / tokens),
    };
    return true;
}

/* In double precision, since the distance from 1 is what matters. */
static double cosine_of(const float *a, const float *b, size_t count)
{
    double ab = 0, aa = 0, bb = 0;
    for (size_t i = 0; i < count; i++) {
        ab += (double)a[i] * b[i];
        aa += (double)a[i] * a[i];
        bb += (double)b[i] * b[i];
    }
    return ab / sqrt(aa * bb);
}

static bool add_cosines(const LogitsModel *models, KldResult *result, GError **error)
{
    const Activations *shape = models->hidden;
    size_t n_embd = shape->width;
    g_autofree float *hidden = runtime_floats((shape->length + SIDES) * n_embd, error);
    if (!hidden)
        return false;
    float *pooled[SIDES] = {hidden + shape->length * n_embd, hidden + (shape->length + 1) * n_embd};
    double sum = 0, squares = 0, greatest = 0; /* of the distances */
    for (size_t window = 0; window < shape->count; window++) {
        for (int side = 0; side < SIDES; side++) {
            if (!activations_read(models[side].hidden, window, 1, hidden, error))
                return false;
            pooling_apply(models[MODEL].network, hidden, shape->length, pooled[side]);
            if (isnan(cosine_of(pooled[side], pooled[side], n_embd)))
                return status_fail(error,
                                   "%s: gives an embedding of NaN, infinity or zeros on this text; "
                                   "look for corrupt weights with quantplan plan --measure",
                                   models[side].network->export->model->path);
        }
        double distance = fmax(1 - cosine_of(pooled[MODEL], pooled[COPY], n_embd), 0);
        sum += distance;
        squares += distance * distance;
        greatest = fmax(greatest, distance);
    }
    double windows = (double)shape->count, mean = sum / windows;
    result->pooled = true;
    result->cosine = 1 - mean;
    result->cosine_error = sqrt(fmax(squares / windows - mean * mean, 0) / fmax(windows - 1, 1));
    result->cosine_min = 1 - greatest;
    return true;
}

static bool measure(KldBaseline *baseline, const Network *other, const Runtime *runtime,
                    KldResult *divergence, GError **error)
{
    const Network *network = baseline->network;
    const Sequences *sequences = baseline->sequences;
    size_t count = sequences->count, length = sequences->length;
    size_t skipped = length / 2, scored = length - skipped - 1;

    /* The progress counts weights that meet every token. Each side's output layer meets half. */
    unsigned passes = baseline->hidden ? 1 : SIDES;
    uint64_t scoring_work = network->bidirectional ? 0 : network->n_vocab * network->n_embd;
    Forecast forecast = forecast_forward(network, count, length, runtime);
    forecast.operations =
        passes * forecast.operations + 2.0 * (double)(count * length * scoring_work);
    forecast.memory += count * scored * sizeof(Prediction);
    forecast_add_activations(&forecast, count, length, network->n_embd, runtime);
    ShortText what = text_short("Scoring %zu window%s", count, text_plural(count));
    if (!forecast_tell(&forecast, what.text, runtime, error))
        return false;
    progress_begin(runtime->progress, "Scoring", passes * network->block_weights + scoring_work);

    if (!baseline->hidden)
        baseline->hidden = forward_run(network, sequences, runtime, error);
    g_autoptr(Activations) hidden =
        baseline->hidden ? forward_run(other, sequences, runtime, error) : NULL;
    if (!hidden)
        return false;
    LogitsModel models[SIDES] = {{network, baseline->hidden}, {other, hidden}};
    *divergence = (KldResult){.windows = count};
    if (!network->bidirectional) {
        g_autofree Prediction *predictions = g_new0(Prediction, count * scored);
        Scoring scoring = {sequences, runtime, .predictions = predictions};
        if (!logits_visit(models, SIDES, skipped, scored, add_slab, &scoring, scoring_work, runtime,
                          error) ||
            !sum_up(models, predictions, count * scored, divergence, error))
            return false;
    }
    return !network->pooling || add_cosines(models, divergence, error);
}

/* The copy's tensors, as a model with the original's config.json or metadata. */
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
    if (!copy->metadata && !copy->config) {
        whole = with_settings_of(model, copy, error);
        if (!whole)
            return false;
        copy = whole;
    }
    /* An export that is only to be run has not been changed to suit llama.cpp. */
    g_autoptr(Export) export =
        network->export->only_to_run ? export_gguf_to_run(copy, error) : export_gguf(copy, error);
    g_autoptr(Network) other = export ? network_new(export, error) : NULL;
    if (!other)
        return false;
    if (other->n_vocab != network->n_vocab || other->n_embd != network->n_embd)
        return status_fail(error,
                           "%s and %s have embeddings of different shapes; compare a model with a "
                           "quantized copy of it",
                           model->path, copy->path);
    return measure(baseline, other, runtime, divergence, error);
}

bool kld_measure_once(const Export *original, const Model *copy, Sequences *sequences,
                      const Runtime *runtime, double *kld, GError **error)
{
    g_autoptr(KldBaseline) baseline = g_new0(KldBaseline, 1);
    baseline->sequences = sequences;
    baseline->network = calibration_network(original, error);
    KldResult result;
    if (!baseline->network || !kld_measure(baseline, copy, runtime, &result, error))
        return false;
    *kld = kld_result_loss(&result);
    return true;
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

ShortText cosine_text_like(double value, double cosine)
{
    return text_short("%.*f", decimals_for(1 - cosine), value);
}

ShortText cosine_text(double cosine)
{
    return cosine_text_like(cosine, cosine);
}
