#include "nn/ops/op.h"

static const View *claim_divisors(Graph *graph, const char *name, const Rope *rope)
{
    if (!graph_find(graph, name))
        return NULL;
    return graph_claim(graph, name, (Shape){1, {rope->dimensions / 2}})->view;
}

static void read_scaling(Graph *graph, Rope *rope)
{
    const GgufMetadata *metadata = graph_network(graph)->export->metadata;
    g_autofree char *key = gguf_arch_key(metadata, "rope.scaling.type");
    g_autofree char *type = gguf_get_string(metadata, key);
    if (type &&
        !g_strv_contains((const char *[]){"none", "linear", "yarn", "longrope", NULL}, type))
        graph_complain(graph, "%s is %s, which is not known", key, type);
    float factor =
        hparam_real(graph, "rope.scaling.factor", hparam_real(graph, "rope.scale_linear", 0));
    rope->factor = factor > 0 && g_strcmp0(type, "none") != 0 ? factor : 1;
    rope->yarn = g_strcmp0(type, "yarn") == 0;
    rope->magnitude = hparam_real(graph, "rope.scaling.attn_factor", 1);
    rope->without_growth = gguf_arch_real(metadata, "rope.scaling.yarn_log_multiplier", 0) != 0;
    if (rope->yarn && rope->factor > 1 && arch_flag(graph, "yarn_log_multiplier_divides")) {
        float multiplier = hparam_real(graph, "rope.scaling.yarn_log_multiplier", 0);
        rope->magnitude /= 1 + 0.1F * multiplier * logf(rope->factor);
        rope->without_growth = false;
    }
    rope->beta_fast = hparam_real(graph, "rope.scaling.yarn_beta_fast", 32);
    rope->beta_slow = hparam_real(graph, "rope.scaling.yarn_beta_slow", 1);
    size_t context = hparam_count(graph, "context_length", 0, 0, UINT32_MAX);
    rope->original_context =
        hparam_count(graph, "rope.scaling.original_context_length", context, 0, UINT32_MAX);
    rope->long_divisors = claim_divisors(graph, "rope_factors_long.weight", rope);
    rope->divisors = claim_divisors(
        graph, rope->long_divisors ? "rope_factors_short.weight" : "rope_freqs.weight", rope);
}

void rope_read(Graph *graph, Rope ropes[ROPE_KINDS])
{
    size_t n_head = hparam_count(graph, "attention.head_count", 0, 1, UINT32_MAX);
    size_t head_dim = hparam_count(graph, "attention.key_length",
                                   graph_network(graph)->n_embd / n_head, 2, VIEW_MAX_COLUMNS);
    Rope *full = &ropes[ROPE_FULL], *sliding = &ropes[ROPE_SLIDING];
    full->dimensions = hparam_count(graph, "rope.dimension_count", head_dim, 2, head_dim);
    full->interleaved = arch_option_is(graph, "rope", "interleaved");
    full->base = hparam_real(graph, "rope.freq_base", 10000);
    read_scaling(graph, full);

    /* Where sliding windows have a base of their own, they are not scaled. */
    double sliding_base = arch_number(graph, "window_rope_base");
    if (arch_flag(graph, "unscaled_windows"))
        sliding_base = full->base;
    *sliding = *full;
    if (sliding_base > 0)
        *sliding = (Rope){.interleaved = full->interleaved,
                          .base = hparam_real(graph, "rope.freq_base_swa", sliding_base),
                          .factor = 1,
                          .magnitude = 1};
    /* DeepSeek-V4 undoes the rotation after attending, so it must change no length. */
    if (arch_flag(graph, "compressed_rope")) {
        full->base = hparam_real(graph, "attention.compress_rope_freq_base", NAN);
        full->magnitude = 1;
        full->without_growth = true;
    }
    head_dim = hparam_count(graph, "attention.key_length_swa", head_dim, 2, VIEW_MAX_COLUMNS);
    sliding->dimensions =
        hparam_count(graph, "rope.dimension_count_swa", full->dimensions, 2, head_dim);
}

/* The pair that makes so many turns over the original context. */
static double pair_with_turns(const Rope *rope, double turns)
{
    return (double)rope->dimensions * log((double)rope->original_context / (turns * 2 * G_PI)) /
           (2 * log((double)rope->base));
}

/* How much of `factor` applies to a pair, from 0 to 1. */
static double ramp(const Rope *rope, size_t pair)
{
    if (!rope->yarn)
        return 1;
    double low = fmax(floor(pair_with_turns(rope, rope->beta_fast)), 0);
    double high = fmin(ceil(pair_with_turns(rope, rope->beta_slow)), (double)rope->dimensions - 1);
    return CLAMP(((double)pair - low) / fmax(high - low, 0.001), 0, 1);
}

double rope_magnitude(const Rope *rope)
{
    bool grows = rope->yarn && rope->factor > 1 && !rope->without_growth;
    return rope->magnitude * (grows ? 1 + 0.1 * log((double)rope->factor) : 1);
}

float *rope_table(const Rope *rope, size_t length, GError **error)
{
    size_t dimensions = rope->dimensions, pairs = dimensions / 2;
    bool is_long = rope->long_divisors && length > rope->original_context;
    const View *view = is_long ? rope->long_divisors : rope->divisors;
    g_autofree float *divisors = g_new(float, view ? view->rows : 0);
    if (view && !view_read(view, 0, view->rows, divisors, error))
        return NULL;
    double magnitude = rope_magnitude(rope);

    float *table = runtime_floats(length * 2 * dimensions, error);
    for (size_t pair = 0; table && pair < pairs; pair++) {
        double slowed = ramp(rope, pair);
        double rate = pow(rope->base, -2.0 * (double)pair / (double)dimensions) /
                      (view && pair < view->rows ? divisors[pair] : 1) *
                      (1 - slowed + slowed / rope->factor);
        size_t first = rope->interleaved ? 2 * pair : pair;
        size_t second = first + (rope->interleaved ? 1 : pairs);
        for (size_t position = 0; position < length; position++) {
            float *cosines = table + position * 2 * dimensions, *sines = cosines + dimensions;
            cosines[first] = cosines[second] = (float)(magnitude * cos(rate * (double)position));
            sines[second] = (float)(magnitude * sin(rate * (double)position));
            sines[first] = -sines[second];
        }
    }
    return table;
}

typedef struct {
    RopeKind kind;
    size_t head_dim, dimensions;
    bool interleaved;
    RopeUse use;
} RopeOptions;

/* The backward pass of a rotation is the opposite rotation, which `sense` -1 gives. */
static void rotate(const OpCall *call, const float *from, float *to, float sense)
{
    const RopeOptions *options = call->node->options;
    size_t position = *call->positions - *call->positions % MAX(options->use.pool, 1);
    const float *angles = call->rope_tables[options->kind] + position * 2 * options->dimensions;
    size_t first = options->use.at_end ? options->head_dim - options->dimensions : 0;
    if (options->use.undoes)
        sense = -sense;
    floats_copy(to, from, call->node->width);
    for (size_t at = first; at < call->node->width; at += options->head_dim)
        row_kernels()->rope(to + at, angles, options->dimensions, options->interleaved, sense);
}

static void rope_forward(const OpCall *call)
{
    rotate(call, call->x[0], call->y, 1);
}

static void rope_backward(const OpCall *call)
{
    rotate(call, call->dy, call->dx[0], -1);
}

static const Op OP_ROPE = {.forward_row = rope_forward, .backward_row = rope_backward};

Node *op_rope(Graph *graph, Node *x, size_t n_head, RopeKind kind)
{
    return op_rope_as(graph, x, n_head, kind, (RopeUse){0});
}

Node *op_rope_as(Graph *graph, Node *x, size_t n_head, RopeKind kind, RopeUse use)
{
    const Rope *rope = &graph_network(graph)->ropes[kind];
    if (rope->dimensions == 0)
        return x;
    RopeOptions options = {kind, x->width / MAX(n_head, 1), rope->dimensions, rope->interleaved,
                           use};
    if (options.dimensions > options.head_dim)
        graph_complain(graph, "RoPE rotates %zu dimensions of heads that have %zu",
                       options.dimensions, options.head_dim);
    return graph_add(graph, (Node){&OP_ROPE, .inputs = {x}, x->width}, &options, sizeof options);
}
