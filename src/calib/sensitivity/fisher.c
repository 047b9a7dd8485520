#include "calib/sensitivity/fisher.h"

#include "base/integers.h"
#include "model/views/regroup.h"
#include "nn/kernels/row_kernels.h"
#include "nn/loss.h"
#include "nn/matmul.h"
#include "nn/ops/ngrams.h"

#include <math.h>
#include <string.h>

/* A block's matrix gives one row in so many, within limits. The vocabulary's rows differ more. */
enum { ROW_STRIDE = 8, MIN_ROWS = 64, MAX_ROWS = 256, VOCABULARY_ROWS = 1024, NGRAM_ROWS = 4096 };
/* A stack's rows are shared among its experts. */
enum { STACK_ROWS = 512, MIN_EXPERT_ROWS = 4 };
/* The part of a sample that is spread evenly, since shares are only a guess. */
#define EVEN_PART 0.3

/* Picks rows by systematic sampling: their probabilities are added up, and a row is taken whenever
 * the sum passes a whole number. The caller fills in the weights. */
static void start_sample(FisherDiagonal *sample, size_t columns, size_t rows, const double *shares,
                         size_t max_rows)
{
    *sample = (FisherDiagonal){.columns = columns,
                               .rows = g_new(uint64_t, max_rows),
                               .multiplicity = g_new(float, max_rows)};
    double total = 0, cumulative = 0.5;
    for (size_t i = 0; shares && i < rows; i++)
        total += shares[i];
    bool even = !shares || !isnormal(total);
    for (size_t i = 0; i < rows && sample->count < max_rows; i++) {
        double share = even ? 1 / (double)rows
                            : EVEN_PART / (double)rows + (1 - EVEN_PART) * shares[i] / total;
        double probability = rows <= max_rows ? 1 : fmin(share * (double)max_rows, 1);
        cumulative += probability;
        if (cumulative < 1)
            continue;
        cumulative -= 1;
        sample->rows[sample->count] = i;
        sample->multiplicity[sample->count++] = (float)(1 / probability);
    }
    sample->weights = g_new(float, sample->count *columns);
    sample->curvature = g_new0(float, sample->count *columns);
}

static bool read_sample(const FisherDiagonal *sample, const View *view, GError **error)
{
    for (size_t i = 0; i < sample->count; i++)
        if (!view_read(view, sample->rows[i], 1, sample->weights + i * view->columns, error))
            return false;
    return true;
}

bool fisher_sample(FisherDiagonal *sample, const View *view, const double *shares, size_t max_rows,
                   GError **error)
{
    start_sample(sample, view->columns, view->rows, shares, max_rows);
    return read_sample(sample, view, error);
}

void fisher_clear(FisherDiagonal *sample)
{
    g_free(sample->rows);
    g_free(sample->multiplicity);
    g_free(sample->weights);
    g_free(sample->curvature);
    g_free(sample->importance);
    *sample = (FisherDiagonal){0};
}

/* The samples of one node: one, or one for each expert. Until they are flushed, `curvature`
 * holds sums of squared gradients, and `importance` sums of squared inputs. */
typedef struct {
    FisherDiagonal *samples;
    uint64_t *tokens; /* that each has seen */
    size_t count;
} NodeSamples;

static void node_samples_free(void *samples)
{
    NodeSamples *node = samples;
    for (size_t i = 0; i < node->count; i++)
        fisher_clear(&node->samples[i]);
    g_free(node->samples);
    g_free(node->tokens);
    g_free(node);
}

typedef struct {
    const Sequences *sequences;
    const Runtime *runtime;
    FisherSink *sink;
    void *context;
    size_t unscored;
    GHashTable *by_node; /* NodeSamples; the output layer's are under NULL */

    /* What the threads are adding to a stack's samples. */
    const OutputGradients *observed;
    NodeSamples *stack;
} FisherPass;

static NodeSamples *add_node(const FisherPass *pass, const Node *key, size_t count)
{
    NodeSamples *node = g_new(NodeSamples, 1);
    *node = (NodeSamples){g_new0(FisherDiagonal, count), g_new0(uint64_t, count), count};
    g_hash_table_insert(pass->by_node, (void *)key, node);
    return node;
}

/* Turns the sums of some nodes' samples into means, gives them to the sink, and frees them. */
static bool flush_samples(const FisherPass *pass, Node *const *nodes, size_t node_count,
                          GError **error)
{
    const Sequences *sequences = pass->sequences;
    float scored = (float)(sequences->count * (sequences->length - pass->unscored));
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(FisherDiagonal));
    for (size_t n = 0; n < node_count; n++) {
        const NodeSamples *node = g_hash_table_lookup(pass->by_node, nodes[n]);
        for (size_t k = 0; node && k < node->count; k++) {
            FisherDiagonal *sample = &node->samples[k];
            for (size_t row = 0; row < sample->count; row++)
                row_kernels()->scale(sample->curvature + row * sample->columns, sample->columns,
                                     sample->multiplicity[row] / (2 * scored));
            float tokens = (float)node->tokens[k];
            for (size_t i = 0; sample->importance && i < sample->columns; i++)
                sample->importance[i] = tokens > 0 ? sample->importance[i] / tokens : 1;
            g_array_append_val(all, *sample);
        }
    }
    bool done = pass->sink(pass->context, (FisherDiagonal *)(void *)all->data, all->len, error);
    for (size_t n = 0; n < node_count; n++)
        g_hash_table_remove(pass->by_node, nodes[n]);
    return done;
}

static bool block_done(void *context, const Block *block, GError **error)
{
    return flush_samples(context, block->graph->nodes, block->graph->node_count, error);
}

/* result = Aᵀ X.  A: [tokens, rows], X: [tokens, columns] */
static bool sum_over_tokens(const FisherPass *pass, const float *a, size_t rows, const float *x,
                            size_t columns, size_t tokens, float *result, bool accumulate,
                            GError **error)
{
    Matmul product = {.rows = rows,
                      .depth = tokens,
                      .columns = columns,
                      .left = {a, rows, true},
                      .right = {x, columns, false},
                      .stride = columns,
                      .accumulate = accumulate};
    product.result = result;
    return matmul(pass->runtime, &product, error);
}

/* A few rows can carry much of a matrix's cost, so row i is picked in proportion to
 * |W_i|² * sum over the first sequence's tokens of |x|² dy_i². */
static void sample_matrix(const FisherPass *pass, FisherDiagonal *sample,
                          const OutputGradients *observed)
{
    const RowKernels *kernels = row_kernels();
    const Weights *matrix = block_weights(observed->block, observed->node);
    size_t rows = matrix->rows, columns = matrix->columns;
    g_autofree double *shares = g_new0(double, rows);
    for (size_t token = 0; token < pass->sequences->length; token++) {
        const float *x = observed->inputs + token * columns,
                    *dy = observed->gradients + token * rows;
        double energy = kernels->dot(x, x, columns);
        for (size_t i = 0; i < rows; i++)
            shares[i] += energy * dy[i] * dy[i];
    }
    for (size_t i = 0; i < rows; i++) {
        const float *row = matrix->values + i * columns;
        shares[i] *= kernels->dot(row, row, columns);
    }
    start_sample(sample, columns, rows, shares, CLAMP(rows / ROW_STRIDE, MIN_ROWS, MAX_ROWS));
    sample->tensor = matrix->tensor;
    sample->importance = g_new0(float, columns);
    for (size_t i = 0; i < sample->count; i++)
        memcpy(sample->weights + i * columns, matrix->values + sample->rows[i] * columns,
               columns * sizeof(float));
}

/* For each sequence, dW = dYᵀ X on the sampled rows, and curvature += dW². */
static bool add_matrix(const FisherPass *pass, NodeSamples *node, const OutputGradients *observed,
                       GError **error)
{
    FisherDiagonal *sample = node->samples;
    if (!sample->tensor)
        sample_matrix(pass, sample, observed);
    size_t length = pass->sequences->length, count = sample->count, columns = sample->columns;
    g_autofree float *dy = g_new(float, length *count);
    g_autofree float *dw = g_new(float, count *columns);
    for (size_t start = 0; start < observed->rows; start += length) {
        const float *x = observed->inputs + start * columns;
        for (size_t token = 0; token < length; token++) {
            const float *row = observed->gradients + (start + token) * observed->node->width;
            for (size_t i = 0; i < count; i++)
                dy[token * count + i] = row[sample->rows[i]];
            row_kernels()->add_squares(sample->importance, x + token * columns, columns);
        }
        if (!sum_over_tokens(pass, dy, count, x, columns, length, dw, false, error))
            return false;
        row_kernels()->add_squares(sample->curvature, dw, count * columns);
    }
    *node->tokens += observed->rows;
    return true;
}

static bool add_expert(void *context, size_t expert, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const FisherPass *pass = context;
    const OutputGradients *observed = pass->observed;
    const Weights *stack = block_weights(observed->block, observed->node);
    FisherDiagonal *sample = &pass->stack->samples[expert];
    size_t columns = stack->columns, height = observed->node->width;
    if (!sample->tensor) {
        g_autofree View *view = view_new_row_groups(stack->view, 1, expert * height, height);
        if (!fisher_sample(sample, view, NULL,
                           MAX(STACK_ROWS / pass->stack->count, MIN_EXPERT_ROWS), error))
            return false;
        sample->tensor = stack->tensor;
        sample->expert = expert;
        sample->expert_rows = height;
        sample->importance = g_new0(float, columns);
    }

    const uint64_t *starts = observed->routing->starts;
    g_autofree float *dw = g_new(float, sample->count *columns);
    for (size_t row = starts[expert]; row < starts[expert + 1];) {
        memset(dw, 0, sample->count * columns * sizeof *dw);
        for (size_t end = routing_run_end(observed->routing, expert, row); row < end; row++) {
            const float *x = observed->inputs + row * columns;
            for (size_t i = 0; i < sample->count; i++)
                row_kernels()->add(dw + i * columns, x,
                                   observed->gradients[row * height + sample->rows[i]], columns);
            row_kernels()->add_squares(sample->importance, x, columns);
        }
        row_kernels()->add_squares(sample->curvature, dw, sample->count * columns);
    }
    pass->stack->tokens[expert] += starts[expert + 1] - starts[expert];
    return true;
}

static bool observe_linear(void *context, const OutputGradients *observed, GError **error)
{
    FisherPass *pass = context;
    if (observed->group->kind == GROUP_ROUTER)
        return true;
    NodeSamples *node = g_hash_table_lookup(pass->by_node, observed->node);
    if (!node)
        node = add_node(pass, observed->node, observed->group->n_matrix);
    if (!observed->routing)
        return add_matrix(pass, node, observed, error);
    pass->observed = observed;
    pass->stack = node;
    return runtime_spread(pass->runtime, node->count, add_expert, pass, error);
}

static FisherDiagonal *sample_of(const FisherPass *pass, const Node *node)
{
    return ((NodeSamples *)g_hash_table_lookup(pass->by_node, node))->samples;
}

/* How many of a sample's rows come before `row`. */
static size_t rank_of(const FisherDiagonal *sample, uint64_t row)
{
    return search_count_below(sample->rows, sample->count, row);
}

/* For the output layer the mean over all labels is known: a logit's curvature is p (1 - p). */
static bool observe_output(void *context, const LogitsSlab *slab, const float *slopes,
                           GError **error)
{
    const FisherPass *pass = context;
    FisherDiagonal *sample = sample_of(pass, NULL);
    size_t first = rank_of(sample, slab->first_row), columns = sample->columns;
    size_t count = rank_of(sample, slab->first_row + slab->rows) - first;
    const float *hidden = slab->models[0].hidden, *p = slab->models[0].logits;
    g_autofree float *logit_curvature = g_new(float, slab->tokens *count);
    g_autofree float *squares = g_new(float, slab->tokens *columns);
    row_kernels()->multiply(hidden, hidden, slab->tokens * columns, squares);
    for (size_t token = 0; token < slab->tokens; token++) {
        for (size_t i = 0; i < count; i++) {
            size_t at = token * slab->rows + sample->rows[first + i] - slab->first_row;
            float slope = slopes ? slopes[at] : 1;
            logit_curvature[token * count + i] = p[at] * fmaxf(1 - p[at], 0) * slope * slope;
        }
    }
    return sum_over_tokens(pass, logit_curvature, count, squares, columns, slab->tokens,
                           sample->curvature + first * columns, true, error);
}

/* An embedding's gradients come one sequence at a time. */
static bool observe_lookup(void *context, const OutputGradients *observed,
                           GError **error G_GNUC_UNUSED)
{
    FisherDiagonal *sample = sample_of(context, observed->node);
    size_t columns = sample->columns;
    g_autofree float *dw = g_new0(float, sample->count *columns);
    for (size_t token = 0; token < observed->rows; token++) {
        size_t place = rank_of(sample, observed->indices[token]);
        if (place < sample->count && sample->rows[place] == observed->indices[token])
            row_kernels()->add(dw + place * columns, observed->gradients + token * columns, 1,
                               columns);
    }
    row_kernels()->add_squares(sample->curvature, dw, sample->count * columns);
    return true;
}

static bool start_table(const FisherPass *pass, const Node *node, const ExportTensor *tensor,
                        const double *shares, size_t max_rows, GError **error)
{
    FisherDiagonal *sample = add_node(pass, node, 1)->samples;
    bool done = fisher_sample(sample, tensor->view, shares, max_rows, error);
    sample->tensor = tensor;
    return done;
}

static int compare_rows(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

/* The text reaches few of the rows of a table of n-grams, and only those are sampled, since no
 * other has a gradient. */
static bool start_ngram_table(const FisherPass *pass, const Node *node, GError **error)
{
    const Sequences *sequences = pass->sequences;
    const View *view = node->parameter.weight->view;
    size_t uses = sequences->count * sequences->length * (node->width / view->columns),
           distinct = 0;
    g_autofree uint32_t *rows =
        ngram_rows(node, sequences->tokens, sequences->count, sequences->length);
    g_autofree double *counts = g_new0(double, uses);
    qsort(rows, uses, sizeof *rows, compare_rows);
    for (size_t i = 0; i < uses; i++) {
        if (distinct == 0 || rows[i] != rows[distinct - 1])
            rows[distinct++] = rows[i];
        counts[distinct - 1]++;
    }
    FisherDiagonal *sample = add_node(pass, node, 1)->samples;
    start_sample(sample, view->columns, distinct, counts, NGRAM_ROWS);
    sample->tensor = node->parameter.weight;
    for (size_t i = 0; i < sample->count; i++)
        sample->rows[i] = rows[sample->rows[i]];
    return read_sample(sample, view, error);
}

/* In the embeddings and the output layer, the rows of frequent tokens carry most of the cost. */
static bool start_tables(const FisherPass *pass, const Network *network, GError **error)
{
    const Sequences *sequences = pass->sequences;
    g_autofree double *counts = g_new0(double, network->n_vocab);
    for (size_t i = 0; i < sequences->count * sequences->length; i++)
        if (sequences->tokens[i] < network->n_vocab)
            counts[sequences->tokens[i]]++;
    for (size_t i = 0; i < network->embedding.node_count; i++) {
        const Node *node = network->embedding.nodes[i];
        size_t max_rows = node->width > network->n_embd ? MAX_ROWS : VOCABULARY_ROWS;
        bool started = true;
        if (node_is_ngram_lookup(node))
            started = start_ngram_table(pass, node, error);
        else if (node_is_lookup(node))
            started = start_table(pass, node, node->parameter.weight,
                                  node_is_token_lookup(node) ? counts : NULL, max_rows, error);
        if (!started)
            return false;
    }
    return network->pooling ||
           start_table(pass, NULL, network->output.weight, counts, VOCABULARY_ROWS, error);
}

bool fisher_measure(const Calibration *calibration, FisherSink *sink, void *context, GError **error)
{
    const Network *network = calibration->network;
    const Sequences *sequences = calibration->sequences;
    const Runtime *runtime = &calibration->runtime;
    Forecast forecast = backward_forecast(network, sequences->count, sequences->length, runtime);
    ShortText what = text_short("Measuring sensitivity on %zu sequence%s", sequences->count,
                                text_plural(sequences->count));
    if (!forecast_tell(&forecast, what.text, runtime, error))
        return false;
    progress_begin(runtime->progress, "Measuring sensitivity",
                   BACKWARD_PASSES * network_calibrated_weights(network));

    g_autoptr(GHashTable) by_node = g_hash_table_new_full(NULL, NULL, NULL, node_samples_free);
    /* Predictions count where they do in eval/kld.h. A pooled sequence has one result. */
    size_t unscored = network->pooling ? sequences->length - 1 : sequences->length / 2;
    FisherPass pass = {sequences, runtime, sink, context, unscored, .by_node = by_node};
    SampledLoss loss = {pass.unscored, observe_output, &pass};
    GradientObserver observer = {observe_linear, observe_lookup, block_done, &pass};
    return start_tables(&pass, network, error) &&
           backward_run(network, sequences, network_loss(network, &loss), &observer, runtime,
                        error) &&
           (network->pooling || flush_samples(&pass, (Node *[]){NULL}, 1, error)) &&
           flush_samples(&pass, network->embedding.nodes, network->embedding.node_count, error);
}
