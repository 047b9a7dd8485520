#include "calib/sensitivity/fisher.h"

#include "base/search.h"
#include "calib/sensitivity/expert_fisher.h"
#include "nn/backward.h"
#include "nn/kernels/row_kernels.h"
#include "nn/matmul.h"

#include <math.h>
#include <string.h>

/* A block's matrix gives one row in so many, within limits. The vocabulary's rows differ more. */
enum { ROWS_APART = 8, FEWEST_ROWS = 64, MAX_ROWS = 256, VOCABULARY_ROWS = 1024 };
/* The part of a sample that is spread evenly, since shares are only a guess. */
#define EVEN_PART 0.3

/* A matrix that is shown in two parts stands for two modules. */
enum { MAX_SAMPLES = MODULE_COUNT };
enum { END_OUTPUT, END_EMBEDDING, END_POSITIONS, ENDS };

/* Each row's chance is added up, and one is taken whenever the sum passes a whole number. */
static void pick_rows(FisherDiagonal *sample, uint64_t first_row, size_t rows, const double *shares,
                      size_t most)
{
    double total = 0, owed = 0.5;
    for (size_t i = 0; shares && i < rows; i++)
        total += shares[i];
    bool even = !shares || !isnormal(total);
    for (size_t i = 0; i < rows && sample->count < most; i++) {
        double share = even ? 1 / (double)rows
                            : EVEN_PART / (double)rows + (1 - EVEN_PART) * shares[i] / total;
        double chance = rows <= most ? 1 : fmin(share * (double)most, 1);
        if ((owed += chance) < 1)
            continue;
        owed -= 1;
        sample->rows[sample->count] = first_row + i;
        sample->stands_for[sample->count++] = (float)(1 / chance);
    }
}

/* Its weights are left to fill. */
static void start_sample(FisherDiagonal *sample, size_t columns, uint64_t first_row, size_t rows,
                         const double *shares, size_t most)
{
    *sample = (FisherDiagonal){
        .columns = columns, .rows = g_new(uint64_t, most), .stands_for = g_new(float, most)};
    pick_rows(sample, first_row, rows, shares, most);
    sample->weights = g_new(float, sample->count *columns);
    sample->prices = g_new0(float, sample->count *columns);
}

bool fisher_sample(FisherDiagonal *sample, const View *view, const double *shares, size_t most,
                   GError **error)
{
    start_sample(sample, view->columns, 0, view->rows, shares, most);
    for (size_t i = 0; i < sample->count; i++)
        if (!view_read(view, sample->rows[i], 1, sample->weights + i * view->columns, error))
            return false;
    return true;
}

void fisher_clear(FisherDiagonal *sample)
{
    g_free(sample->rows);
    g_free(sample->stands_for);
    g_free(sample->weights);
    g_free(sample->prices);
    g_free(sample->importance);
    *sample = (FisherDiagonal){0};
}

/* Until they are handed over, prices are sums of squared gradients. */
typedef struct {
    const Network *network;
    const Sequences *sequences;
    const Runtime *runtime;
    FisherSink *sink;
    void *context;
    size_t unscored;

    FisherDiagonal ends[ENDS], input_embedding;
    FisherDiagonal
        samples[MAX_SAMPLES]; /* of the block at hand, in the order that they are shown */
    size_t count, next;
    ExpertFisher experts; /* likewise */
} FisherPass;

static void study_clear(FisherPass *study)
{
    for (size_t i = 0; i < ENDS; i++)
        fisher_clear(&study->ends[i]);
    for (size_t i = 0; i < MAX_SAMPLES; i++)
        fisher_clear(&study->samples[i]);
    fisher_clear(&study->input_embedding);
    expert_fisher_clear(&study->experts);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FisherPass, study_clear)

static bool hand_over(const FisherPass *study, FisherDiagonal *samples, size_t count,
                      GError **error)
{
    const Sequences *sequences = study->sequences;
    float scored = (float)(sequences->count * (sequences->length - study->unscored));
    for (FisherDiagonal *sample = samples; sample < samples + count; sample++) {
        for (size_t row = 0; row < sample->count; row++)
            for (size_t i = 0; i < sample->columns; i++)
                sample->prices[row * sample->columns + i] *= sample->stands_for[row] / (2 * scored);
        for (size_t i = 0; sample->importance && i < sample->columns; i++)
            sample->importance[i] /= (float)(sequences->count * sequences->length);
    }
    bool done = study->sink(study->context, samples, count, error);
    for (size_t i = 0; i < count; i++)
        fisher_clear(&samples[i]);
    return done;
}

/* result = byᵀ · inputs, where both have a dense row for each token. */
static bool sum_over_tokens(const FisherPass *study, const float *by, size_t rows,
                            const float *inputs, size_t columns, size_t tokens, float *result,
                            bool accumulate, GError **error)
{
    Matmul product = {.rows = rows,
                      .depth = tokens,
                      .columns = columns,
                      .left = {by, rows, true},
                      .right = {inputs, columns, false},
                      .result = result,
                      .stride = columns,
                      .accumulate = accumulate};
    return matmul(study->runtime, &product, error);
}

/* A few rows can carry much of a matrix's cost. The first sequence tells which. */
static void sample_matrix(const FisherPass *study, FisherDiagonal *sample, const Gradients *seen)
{
    const RowKernels *kernels = row_kernels();
    const Weights *matrix = &seen->block->modules[seen->kind];
    size_t columns = matrix->columns;
    g_autofree double *shares = g_new0(double, seen->rows);
    for (size_t token = 0; token < study->sequences->length; token++) {
        const float *input = seen->inputs + token * columns,
                    *gradient = seen->gradients + token * seen->stride;
        double energy = kernels->dot(input, input, columns);
        for (size_t i = 0; i < seen->rows; i++)
            shares[i] += energy * gradient[i] * gradient[i];
    }
    for (size_t i = 0; i < seen->rows; i++) {
        const float *row = matrix->values + (seen->first_row + i) * columns;
        shares[i] *= kernels->dot(row, row, columns);
    }
    start_sample(sample, columns, seen->first_row, seen->rows, shares,
                 CLAMP(seen->rows / ROWS_APART, FEWEST_ROWS, MAX_ROWS));
    sample->tensor = matrix->tensor;
    sample->importance = g_new0(float, columns);
    for (size_t i = 0; i < sample->count; i++)
        memcpy(sample->weights + i * columns, matrix->values + sample->rows[i] * columns,
               columns * sizeof(float));
}

/* A whole sequence's gradient is squared, and not each token's: through attention, what an error
 * does to many tokens adds up or cancels. */
static bool see(void *context, const Gradients *seen, GError **error)
{
    FisherPass *study = context;
    if (seen->first_token == 0)
        sample_matrix(study, &study->samples[study->count++], seen);
    FisherDiagonal *sample = &study->samples[study->next++ % study->count];
    size_t length = study->sequences->length, count = sample->count, columns = sample->columns;
    g_autofree float *picked = g_new(float, length *count);
    g_autofree float *gradient = g_new(float, count *columns);
    for (size_t start = 0; start < seen->tokens; start += length) {
        const float *inputs = seen->inputs + start * columns;
        for (size_t token = 0; token < length; token++) {
            const float *row = seen->gradients + (start + token) * seen->stride;
            for (size_t i = 0; i < count; i++)
                picked[token * count + i] = row[sample->rows[i] - seen->first_row];
            row_kernels()->add_squares(sample->importance, inputs + token * columns, columns);
        }
        if (!sum_over_tokens(study, picked, count, inputs, columns, length, gradient, false, error))
            return false;
        row_kernels()->add_squares(sample->prices, gradient, count * columns);
    }
    return true;
}

static bool see_experts(void *context, const ExpertGradients *seen, GError **error)
{
    FisherPass *study = context;
    return expert_fisher_add(&study->experts, seen, study->runtime, error);
}

static bool block_done(void *context, const Block *block G_GNUC_UNUSED, GError **error)
{
    FisherPass *study = context;
    size_t count = study->count;
    study->count = study->next = 0;
    size_t of_experts = expert_fisher_finish(&study->experts, study->sequences);
    bool done = hand_over(study, study->samples, count, error) &&
                (of_experts == 0 || hand_over(study, study->experts.samples, of_experts, error));
    expert_fisher_clear(&study->experts);
    return done;
}

/* How many of a sample's rows come before that one. */
static size_t rank_of(const FisherDiagonal *sample, uint64_t row)
{
    return search_count_below(sample->rows, sample->count, row);
}

/* Here the mean over all labels is known: a logit's curvature is p (1 - p). */
static bool see_output(void *context, const Inputs *inputs, size_t first_token G_GNUC_UNUSED,
                       size_t first_row, size_t rows, const float *shares, const float *slopes,
                       GError **error)
{
    FisherPass *study = context;
    FisherDiagonal *sample = &study->ends[END_OUTPUT];
    size_t first = rank_of(sample, first_row), count = rank_of(sample, first_row + rows) - first;
    g_autofree float *picked = g_new(float, inputs->tokens *count);
    g_autofree float *squares = g_new(float, inputs->tokens * inputs->columns);
    row_kernels()->multiply(inputs->values, inputs->values, inputs->tokens * inputs->columns,
                            squares);
    for (size_t token = 0; token < inputs->tokens; token++) {
        for (size_t i = 0; i < count; i++) {
            size_t at = token * rows + sample->rows[first + i] - first_row;
            float slope = slopes ? slopes[at] : 1;
            picked[token * count + i] = shares[at] * fmaxf(1 - shares[at], 0) * slope * slope;
        }
    }
    return sum_over_tokens(study, picked, count, squares, inputs->columns, inputs->tokens,
                           sample->prices + first * sample->columns, true, error);
}

/* `rows` are those that a sequence's tokens looked up, or NULL for their positions. */
static void add_lookups(FisherDiagonal *sample, const uint32_t *rows, const float *gradients,
                        size_t length, float factor)
{
    size_t columns = sample->columns;
    g_autofree float *sums = g_new0(float, sample->count *columns);
    for (size_t token = 0; token < length; token++) {
        size_t row = rows ? rows[token] : token, place = rank_of(sample, row);
        if (place < sample->count && sample->rows[place] == row)
            row_kernels()->add(sums + place * columns, gradients + token * columns, factor,
                               columns);
    }
    row_kernels()->add_squares(sample->prices, sums, sample->count * columns);
}

static bool see_input_embedding(void *context, size_t sequence, const float *gradients,
                                GError **error)
{
    FisherPass *study = context;
    const Sequences *sequences = study->sequences;
    add_lookups(&study->input_embedding, sequences->tokens + sequence * sequences->length,
                gradients, sequences->length, 1);
    return sequence + 1 < sequences->count || hand_over(study, &study->input_embedding, 1, error);
}

static bool see_embedding(void *context, const Activations *gradients, GError **error)
{
    FisherPass *study = context;
    size_t length = gradients->length;
    bool has_positions = study->network->positions.weight != NULL;
    g_autofree float *rows = g_new(float, length * gradients->width);
    for (size_t i = 0; i < gradients->count; i++) {
        if (!activations_read(gradients, i, 1, rows, error))
            return false;
        add_lookups(&study->ends[END_EMBEDDING], study->sequences->tokens + i * length, rows,
                    length, 1);
        if (has_positions)
            add_lookups(&study->ends[END_POSITIONS], NULL, rows, length,
                        1 / study->network->embedding_scale);
    }
    return hand_over(study, study->ends, has_positions ? ENDS : END_POSITIONS, error);
}

/* The rows of frequent tokens carry most of the cost at both ends. */
static bool sample_ends(FisherPass *study, GError **error)
{
    const Network *network = study->network;
    const Sequences *sequences = study->sequences;
    g_autofree double *counts = g_new0(double, network->vocabulary);
    for (size_t i = 0; i < sequences->count * sequences->length; i++)
        if (sequences->tokens[i] < network->vocabulary)
            counts[sequences->tokens[i]]++;
    const ExportTensor *tensors[ENDS] = {network->output.weight, network->embedding.weight,
                                         network->positions.weight};
    for (size_t i = 0; i < ENDS && tensors[i]; i++) {
        if (!fisher_sample(&study->ends[i], tensors[i]->view, i == END_POSITIONS ? NULL : counts,
                           VOCABULARY_ROWS, error))
            return false;
        study->ends[i].tensor = tensors[i];
    }
    const ExportTensor *second = network->input_embedding.weight;
    if (second && !fisher_sample(&study->input_embedding, second->view, counts, MAX_ROWS, error))
        return false;
    study->input_embedding.tensor = second;
    return true;
}

bool fisher_measure(const Calibration *calibration, FisherSink *sink, void *context, GError **error)
{
    const Network *network = calibration->network;
    const Sequences *sequences = calibration->sequences;
    const Runtime *runtime = &calibration->runtime;
    /* Predictions count where they do in kld.h. */
    g_auto(FisherPass) study = {network, sequences, runtime,
                                sink,    context,   .unscored = sequences->length / 2};
    Forecast forecast = backward_forecast(network, sequences->count, sequences->length, runtime);
    ShortText what = text_short("Measuring sensitivity on %zu sequence%s", sequences->count,
                                text_plural(sequences->count));
    if (!forecast_tell(&forecast, what.text, runtime, error))
        return false;
    progress_begin(runtime->progress, "Measuring sensitivity",
                   BACKWARD_PASSES * network->block_weights);
    GradientObserver observer = {see,    see_output,     block_done,  see_embedding,
                                 &study, study.unscored, see_experts, see_input_embedding};
    return sample_ends(&study, error) &&
           backward_run(network, sequences, &observer, runtime, error);
}
