#include "nn/ops/ngrams.h"

#include "nn/ops/op.h"

/* With t[0] the token itself and t[i] the one i places before it, a head of n-grams takes the row
 *
 *     first_row + (t[0] m[0] xor ... xor t[n - 1] m[n - 1]) mod row_count
 *
 * The cache holds t, for the latest token. */

static void start_text(const NgramOptions *options, uint32_t *t)
{
    for (size_t i = 0; i < options->size; i++)
        t[i] = options->end_token;
}

/* Takes `t` through some tokens of one sequence, and fills `rows`: [count, heads]. */
static void hash_tokens(const NgramOptions *options, uint32_t *t, const uint32_t *tokens,
                        size_t count, uint32_t *rows)
{
    for (size_t token = 0; token < count; token++) {
        if (t[0] == options->end_token)
            start_text(options, t);
        memmove(t + 1, t, (options->size - 1) * sizeof *t);
        t[0] = tokens[token];
        uint64_t hash = t[0] * options->multipliers[0];
        for (size_t head = 0; head < ngram_head_count(options); head++) {
            size_t last = 1 + head / options->heads_per_ngram;
            if (head % options->heads_per_ngram == 0)
                hash ^= t[last] * options->multipliers[last];
            *rows++ = (uint32_t)(options->first_rows[head] + hash % options->row_counts[head]);
        }
    }
}

/* `cache` may be NULL, and counts only if the sequences `go_on` from earlier tokens. */
static uint32_t *hash_sequences(const Node *node, const uint32_t *tokens, size_t count,
                                size_t length, float *cache, bool go_on)
{
    const NgramOptions *options = node->options;
    size_t heads = ngram_head_count(options), bytes = options->size * sizeof *tokens;
    uint32_t *rows = g_new(uint32_t, count * length * heads);
    for (size_t i = 0; i < count; i++) {
        uint32_t t[MAX_NGRAM] = {0};
        start_text(options, t);
        if (cache && go_on)
            memcpy(t, cache + i * options->size, bytes);
        hash_tokens(options, t, tokens + i * length, length, rows + i * length * heads);
        if (cache)
            memcpy(cache + i * options->size, t, bytes);
    }
    return rows;
}

uint32_t *ngram_rows(const Node *node, const uint32_t *tokens, size_t count, size_t length)
{
    return hash_sequences(node, tokens, count, length, NULL, false);
}

typedef struct {
    const OpCall *call;
    const uint32_t *rows;
} NgramLookup;

static bool look_up_row(void *context, size_t task, unsigned worker G_GNUC_UNUSED, GError **error)
{
    const NgramLookup *lookup = context;
    const View *table = lookup->call->weights->view;
    return view_read(table, lookup->rows[task], 1, lookup->call->y + task * table->columns, error);
}

static bool lookup_forward(const OpCall *call, GError **error)
{
    g_autofree uint32_t *rows = hash_sequences(call->node, call->tokens, call->sequences,
                                               call->length, call->cache, call->n_past > 0);
    return runtime_spread(call->runtime, call->rows * ngram_head_count(call->node->options),
                          look_up_row, &(NgramLookup){call, rows}, error);
}

static const Op OP_NGRAM_LOOKUP = {.forward = lookup_forward, .reads_weights_lazily = true};

bool node_is_ngram_lookup(const Node *node)
{
    return node->op == &OP_NGRAM_LOOKUP;
}

Node *op_ngram_lookup(Graph *graph, const char *name, size_t dim, const NgramOptions *options)
{
    ShortText weight = text_short("%s.weight", name);
    const ExportTensor *table = graph_find(graph, weight.text);
    uint64_t rows = table ? table->view->rows : 1, usable = MIN(rows, INT32_MAX);
    Node node = {&OP_NGRAM_LOOKUP, .width = ngram_head_count(options) * dim,
                 .cache.state = options->size};
    node.parameter.weight = graph_claim(graph, weight.text, (Shape){2, {rows, dim}});
    for (size_t head = 0; head < ngram_head_count(options); head++) {
        uint64_t count = options->row_counts[head];
        if (count == 0 || count > usable || options->first_rows[head] > usable - count)
            graph_complain(graph, "%s lacks the rows of n-gram head %zu", weight.text, head);
    }
    return graph_add(graph, node, options, sizeof *options);
}

/* Below this size s counts as this much, which bounds the slope of its root. */
#define LEAST_AGREEMENT 1e-6F

static float agreement_of(const OpCall *call, size_t head, size_t dim)
{
    return row_kernels()->dot(call->x[0] + head * dim, call->x[1] + head * dim, dim) /
           sqrtf((float)dim);
}

static float gate_of(float s)
{
    return sigmoid(copysignf(sqrtf(fmaxf(fabsf(s), LEAST_AGREEMENT)), s));
}

static void agreement_forward(const OpCall *call)
{
    size_t dim = call->node->inputs[0]->width / call->node->width;
    for (size_t head = 0; head < call->node->width; head++)
        call->y[head] = gate_of(agreement_of(call, head, dim));
}

static void agreement_backward(const OpCall *call)
{
    size_t dim = call->node->inputs[0]->width / call->node->width;
    for (size_t head = 0; head < call->node->width; head++) {
        float s = agreement_of(call, head, dim), y = gate_of(s), slope = 0;
        if (fabsf(s) > LEAST_AGREEMENT)
            slope = y * (1 - y) / (2 * sqrtf(fabsf(s) * (float)dim));
        for (size_t input = 0; input < 2; input++) {
            floats_copy(call->dx[input] + head * dim, call->x[1 - input] + head * dim, dim);
            row_kernels()->scale(call->dx[input] + head * dim, dim, slope * call->dy[head]);
        }
    }
}

Node *op_agreement(Graph *graph, Node *a, Node *b, size_t n_head)
{
    static const Op op = {agreement_forward, agreement_backward, .backward_reads_x = true};
    return graph_add(graph, (Node){&op, .inputs = {a, b}, n_head}, NULL, 0);
}
