#include "nn/layers/connections.h"

#include "base/json.h"
#include "nn/ops/stream_softmax.h"
#include "nn/ops/streams.h"

#include <math.h>

enum { MAX_RESIDUALS = 64 };

/* `name` starts the names of the connection's tensors. Only one that `joins` has post and comb. */
typedef Connection Opener(Graph *graph, const char *name, Node *x, bool joins);

static size_t count_streams(const Graph *graph, const Node *residual)
{
    return residual->width / graph_network(graph)->n_embd;
}

static Node *mean_of_streams(Graph *graph, Node *x)
{
    size_t n_stream = count_streams(graph, x), n_embd = x->width / n_stream;
    Node *sum = op_slice(graph, x, 1, 0, n_embd);
    for (size_t i = 1; i < n_stream; i++)
        sum = op_add(graph, sum, op_slice(graph, x, 1, i * n_embd, n_embd));
    return op_scale(graph, sum, 1 / (float)n_stream);
}

static Connection open_mean(Graph *graph, const char *name G_GNUC_UNUSED, Node *x, bool joins)
{
    if (joins)
        graph_complain(graph, "a mean of the streams serves only as the output's connection");
    return (Connection){x, .input = mean_of_streams(graph, x)};
}

/* Manifold-constrained hyper-connections (mHC), as in DeepSeek-V4.  x: [n_stream, n_embd]
 *
 *     pre, post, comb = stream_weights(fn(norm(x)))     one norm over all streams, with no gains
 *     input = sum over i of pre[i] x[i] */
static Connection open_mhc(Graph *graph, const char *name, Node *x, bool joins)
{
    size_t n = count_streams(graph, x);
    StreamWeightsOptions options = {
        n,
        hparam_count(graph, "hyper_connection.sinkhorn_iterations", 0, 1, MAX_SINKHORN_ITERATIONS),
        hparam_real(graph, "hyper_connection.epsilon", NAN)};
    Node *logits = op_router_linear(graph, text_short("%s_fn", name).text, norm(graph, NULL, x),
                                    joins ? n * (2 + n) : n);
    Node *weights = op_stream_weights(graph, name, logits, options);
    Connection connection = {x, .input =
                                    op_mix_streams(graph, x, op_slice(graph, weights, 1, 0, n), n)};
    if (joins) {
        connection.post = op_slice(graph, weights, 1, n, n);
        connection.comb = op_slice(graph, weights, 1, 2 * n, n * n);
    }
    return connection;
}

/* Qwen's gated residual, which is the sublayer's norm too.  x: [n_stream, n_embd]
 *
 *     h = norm(x)                                       each stream alone, with gains of its own
 *     input = mean over streams of h * sigmoid(up(silu(down(h) / n_stream)))
 *     post = 2 sigmoid(inject(h) / n_stream)
 *
 * llama.cpp's converter may stack the rows of down and inject in one matrix. */
static Connection open_gated(Graph *graph, const char *name, Node *x, bool joins)
{
    size_t n = count_streams(graph, x);
    size_t rank = hparam_count(graph, "hyper_connection.low_rank", 0, 1, VIEW_MAX_COLUMNS);
    Node *h = stream_norm(graph, text_short("%s_norm", name).text, x);
    Node *down = NULL, *inject = NULL;
    if (joins && graph_find(graph, text_short("%s_down_inject.weight", name).text)) {
        Node *both = op_linear(graph, text_short("%s_down_inject", name).text, h, rank + n);
        down = op_slice(graph, both, 1, 0, rank);
        inject = op_slice(graph, both, 1, rank, n);
    } else {
        down = op_linear(graph, text_short("%s_down", name).text, h, rank);
        if (joins)
            inject = op_router_linear(graph, text_short("%s_inject", name).text, h, n);
    }
    Connection connection = {.residual = x};
    if (inject)
        connection.post =
            op_scale(graph, op_sigmoid(graph, op_scale(graph, inject, 1 / (float)n)), 2);
    down = op_activation(graph, ACTIVATION_SILU, op_scale(graph, down, 1 / (float)n), NULL);
    Node *gates =
        op_sigmoid(graph, op_linear(graph, text_short("%s_up", name).text, down, x->width));
    connection.input = mean_of_streams(graph, op_mul(graph, gates, h));
    return connection;
}

static Node *copy_of(Graph *graph, Node *x)
{
    return op_slice(graph, x, 1, 0, x->width);
}

/* Attention over residuals, as in Kimi K3. At the start of every so many blocks, the residual is
 * set aside and starts again from 0. With r[i] for those set aside so far, and last for x:
 *
 *     input = sum over i of softmax(query . norm(r))[i] r[i]
 */
static Connection open_attention(Graph *graph, const char *name, Node *x, bool joins)
{
    size_t period = hparam_count(graph, "attn_res.block_size", 0, 1, UINT32_MAX);
    bool starts_block = joins && x->index == 0;
    size_t end = joins ? graph->block + !starts_block : graph_network(graph)->block_count;
    if (end / period >= MAX_RESIDUALS) {
        graph_complain(graph, "it attends to more than %d residuals", MAX_RESIDUALS);
        return (Connection){x, .input = x};
    }
    Node *all = x;
    for (size_t block = 0; block < end; block += period)
        all = op_concat(graph, graph_shared(graph, "earlier residual", block), all, 1);

    Connection connection = {x, .input = x};
    ShortText query = text_short("%s.weight", name);
    size_t count = all->width / x->width;
    if (count > 1) {
        Node *normed = head_norm(graph, NULL, all, x->width);
        Node *shares = op_stream_softmax(graph, query.text, normed, count);
        connection.input = op_mix_streams(graph, all, shares, count);
    }
    graph_ignore(graph, query.text);
    if (starts_block && graph->block % period == 0) {
        graph_share(graph, "earlier residual", graph->block, copy_of(graph, x));
        connection.residual = NULL;
    }
    return connection;
}

static Connection open_described(Graph *graph, const json_t *described, Node *x, bool joins)
{
    static const struct {
        const char *kind;
        Opener *open;
    } kinds[] = {{"mean", open_mean},
                 {"mhc", open_mhc},
                 {"gated", open_gated},
                 {"attention", open_attention}};
    const char *name = member_text(described, "name");
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (g_strcmp0(member_text(described, "kind"), kinds[i].kind) == 0)
            return kinds[i].open(graph, name ? name : "", x, joins);
    if (described)
        graph_complain(graph, "its description has a connection of an unknown kind");
    return (Connection){x, .input = x};
}

Connection connection_open(Graph *graph, const json_t *described, Node *residual)
{
    return open_described(graph, described, residual, true);
}

Node *connection_merge(Graph *graph, const json_t *described, Node *residual)
{
    return open_described(graph, described, residual, false).input;
}

/* x[j] = sum over i of comb[i, j] x[i] + post[j] change */
Node *connection_close(Graph *graph, const Connection *connection, Node *change)
{
    Node *x = connection->residual;
    if (!x)
        return copy_of(graph, change);
    if (connection->comb)
        x = op_mix_streams(graph, x, connection->comb, connection->post->width);
    if (connection->post)
        change = op_mix_streams(graph, change, connection->post, 1);
    return op_add(graph, x, change);
}

static const json_t *output_connection(const Graph *graph)
{
    return json_object_get(graph->loader->options, "output_connection");
}

Node *residual_expand(Graph *graph, Node *embedded)
{
    const json_t *described = output_connection(graph);
    if (!described || g_strcmp0(member_text(described, "kind"), "attention") == 0)
        return embedded;
    return op_repeat(graph, embedded,
                     hparam_count(graph, "hyper_connection.count", 0, 2, MAX_STREAMS));
}

Node *residual_collapse(Graph *graph, Node *residual)
{
    const json_t *described = output_connection(graph);
    Node *x = connection_merge(graph, described, residual);
    bool is_normalized = g_strcmp0(member_text(described, "kind"), "gated") == 0;
    const char *name = member_text(graph->loader->options, "output_norm");
    return is_normalized ? x : norm(graph, name ? name : "output_norm", x);
}

Node *stream_norm(Graph *graph, const char *name, Node *x)
{
    Node *normed = head_norm(graph, NULL, x, graph_network(graph)->n_embd);
    return op_mul_tensor(graph, text_short("%s.weight", name).text, normed, x->width);
}
