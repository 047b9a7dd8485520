/* Each operation's backward pass against finite differences, in every instruction set. */
#include "nn/loader.h"
#include "nn/ops/compression.h"
#include "nn/ops/ngrams.h"
#include "nn/ops/ops.h"
#include "nn/ops/stream_softmax.h"
#include "nn/ops/streams.h"
#include "nn/pass.h"
#include "quant/codec.h"
#include "random_tensors.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Longer than a tile of attention. No width below is a whole number of vectors. */
enum { COUNT = 2, LENGTH = 70, TOKENS = COUNT * LENGTH, MAX_INPUTS = 5, MAX_WEIGHTS = 2 };

typedef Node *Build(Graph *graph, Node **x);
#define BUILD(name, call)                                                                          \
    static Node *name(Graph *graph, Node **x)                                                      \
    {                                                                                              \
        return call;                                                                               \
    }

BUILD(linear, op_linear(graph, "w", x[0], 7))
BUILD(router_linear, op_router_linear(graph, "w", x[0], 7))
BUILD(stream_linear, op_stream_linear(graph, "w", x[0], 3, 5))
BUILD(head_linear, op_head_linear(graph, "w", x[0], 3, 5))
BUILD(rms_norm, op_norm(graph, "w", x[0], (NormOptions){11, .epsilon = 0.01F}))
BUILD(layer_norm, op_norm(graph, "w", x[0], (NormOptions){22, true, 0.01F}))
BUILD(swiglu, op_activation(graph, ACTIVATION_SILU, x[0], x[1]))
BUILD(gelu, op_activation(graph, ACTIVATION_GELU, x[0], NULL))
BUILD(squared_relu, op_activation(graph, ACTIVATION_SQUARED_RELU, x[0], x[1]))
BUILD(logistic, op_sigmoid(graph, x[0]))
BUILD(soft_cap, op_soft_cap(graph, x[0], 0.7F))
BUILD(stream_softmax, op_stream_softmax(graph, "w", x[0], 3))
BUILD(softplus, op_softplus(graph, x[0]))
BUILD(clamp, op_clamp(graph, x[0], -0.5F, 1.5F))
BUILD(shift, op_shift(graph, x[0], 1))
BUILD(temperature, op_temperature(graph, x[0], 0.5F, 16, 1))
BUILD(add, op_add(graph, x[0], x[1]))
BUILD(mul, op_mul(graph, x[0], x[1]))
BUILD(scale, op_scale(graph, x[0], 0.3F))
BUILD(mul_tensor, op_mul_tensor(graph, "w", x[0], 22))
BUILD(mul_heads, op_mul_heads(graph, "w", x[0], 2, 1))
BUILD(add_tensor, op_add_tensor(graph, "w", x[0]))
BUILD(slice, op_slice(graph, x[0], 2, 3, 5))
BUILD(repeat, op_repeat(graph, x[0], 3))
BUILD(concat, op_concat(graph, x[0], x[1], 2))
BUILD(rope_halves, op_rope(graph, x[0], 2, ROPE_FULL))
BUILD(rope_interleaved, op_rope(graph, x[0], 2, ROPE_SLIDING))
BUILD(rope_of_pools, op_rope_as(graph, x[0], 2, ROPE_SLIDING, (RopeUse){true, true, 3}))
BUILD(attention,
      op_attention(graph, x[0], x[1], x[2], (AttentionOptions){4, 2, 9, 7, .scale = 0.4F}))
BUILD(capped_window,
      op_attention(graph, x[0], x[1], x[2], (AttentionOptions){4, 2, 9, 7, 5, 0.4F, .cap = 0.5F}))
BUILD(chunks_with_sinks,
      op_attention(graph, x[0], x[1], x[2],
                   (AttentionOptions){4, 2, 9, 7, 24, 0.4F, .chunked = true, .sinks = "w"}))
BUILD(bidirectional,
      op_attention(graph, x[0], x[1], x[2],
                   (AttentionOptions){4, 2, 9, 7, .scale = 0.4F, .bidirectional = true}))
BUILD(symmetric_window,
      op_attention(graph, x[0], x[1], x[2],
                   (AttentionOptions){4, 2, 9, 7, 6, 0.4F, .bidirectional = true}))
BUILD(keys_as_values,
      op_attention(graph, x[0], x[1], NULL, (AttentionOptions){4, 1, 9, 7, .scale = 0.4F}))
BUILD(mix_streams, op_mix_streams(graph, x[0], x[1], 3))
BUILD(stream_weights, op_stream_weights(graph, "w", x[0], (StreamWeightsOptions){3, 2, 0.05F}))
BUILD(mean_pool, op_pool(graph, x[0], NULL, NULL, (PoolOptions){.pool = 3}))
BUILD(overlapping_pool, op_pool(graph, x[0], x[1], "w", (PoolOptions){3, true}))
BUILD(compressed_attention,
      op_compressed_attention(graph, x[0], x[1], x[2], NULL,
                              (CompressedAttentionOptions){4, 5, 3, 0.4F, "w"}))
BUILD(agreement, op_agreement(graph, op_softplus(graph, x[0]), op_softplus(graph, x[1]), 2))
BUILD(dilated_convolution, op_dilated_convolution(graph, "w", x[0], 3, 2))
BUILD(convolution, op_convolution(graph, "w", x[0], 3))
BUILD(delta_rule, op_delta_rule(graph, x[0], op_scale(graph, x[1], 0.3F), x[2],
                                op_scale(graph, op_softplus(graph, x[3]), -0.2F),
                                op_sigmoid(graph, x[4]), (DeltaRuleOptions){4, 2, 19, false}))
/* Each group has more heads than one task takes. */
BUILD(selective_scan,
      op_selective_scan(graph, x[0], x[1], x[2], op_scale(graph, op_softplus(graph, x[3]), -0.2F),
                        (ScanOptions){18, 2, 19}))

/* All scores tie at 0, so that no step changes the selection. */
static Node *sparse_attention(Graph *graph, Node **x)
{
    AttentionOptions options = {4, 1, 9, 7, .scale = 0.4F, .pool = 3};
    options.selection =
        op_select_keys(graph, op_scale(graph, x[0], 0), x[1], NULL, (IndexerOptions){4, 3, 5});
    return op_attention(graph, x[0], x[1], NULL, options);
}

static Node *mixture(Graph *graph, Node **x, RouteOptions options)
{
    Node *routed = op_dispatch(graph, x[0], op_route(graph, x[1], options));
    return op_combine(graph, op_expert_linear(graph, "w", routed, 5));
}

BUILD(softmax_router,
      mixture(graph, x, (RouteOptions){2, .normalized = true, .scale = 1, .expert_scales = "v"}))
BUILD(root_softplus_router,
      mixture(graph, x, (RouteOptions){2, .normalized = true, .scale = 1, .root_softplus = true}))
BUILD(plain_router, mixture(graph, x, (RouteOptions){2, .scale = 2}))
BUILD(input_weighing_router,
      mixture(graph, x, (RouteOptions){2, true, .scale = 1, .weighs_inputs = true}))
BUILD(grouped_router, mixture(graph, x, (RouteOptions){3, true, 3, 2, true, 2.5F, .bias = "v"}))

typedef struct {
    const char *name;
    Build *build;
    size_t widths[MAX_INPUTS];
    struct {
        const char *name;
        Shape shape;
    } weights[MAX_WEIGHTS];
} OpCase;

#define CASE(name) #name, name
#define NO_WEIGHTS .weights = {{0}}

static const OpCase cases[] = {
    {CASE(linear), {22}, {{"w.weight", {2, {7, 22}}}, {"w.bias", {1, {7}}}}},
    {CASE(router_linear), {22}, {{"w.weight", {2, {7, 22}}}}},
    {CASE(head_linear), {21}, {{"w.weight", {3, {3, 5, 7}}}}},
    {CASE(head_linear), {21}, {{"w.weight", {2, {15, 7}}}}},
    {CASE(stream_linear), {21}, {{"w.weight", {2, {5, 7}}}}},
    {CASE(rms_norm), {22}, {{"w.weight", {1, {11}}}}},
    {CASE(layer_norm), {22}, {{"w.weight", {1, {22}}}, {"w.bias", {1, {22}}}}},
    {CASE(swiglu), {22, 22}, NO_WEIGHTS},
    {CASE(gelu), {22}, NO_WEIGHTS},
    {CASE(squared_relu), {22}, NO_WEIGHTS},
    {CASE(squared_relu), {22, 22}, NO_WEIGHTS},
    {CASE(logistic), {22}, NO_WEIGHTS},
    {CASE(soft_cap), {22}, NO_WEIGHTS},
    {CASE(stream_softmax), {21}, {{"w", {1, {7}}}}},
    {CASE(softplus), {22}, NO_WEIGHTS},
    {CASE(clamp), {22}, NO_WEIGHTS},
    {CASE(shift), {22}, NO_WEIGHTS},
    {CASE(temperature), {22}, NO_WEIGHTS},
    {CASE(mul), {22, 2}, NO_WEIGHTS},
    {CASE(add), {22, 22}, NO_WEIGHTS},
    {CASE(mul), {22, 22}, NO_WEIGHTS},
    {CASE(mul), {22, 1}, NO_WEIGHTS},
    {CASE(scale), {22}, NO_WEIGHTS},
    {CASE(mul_tensor), {22}, {{"w", {1, {22}}}}},
    {CASE(mul_heads), {22}, {{"w", {2, {2, 1}}}}},
    {CASE(add_tensor), {22}, {{"w", {1, {22}}}}},
    {CASE(slice), {22}, NO_WEIGHTS},
    {CASE(repeat), {5}, NO_WEIGHTS},
    {CASE(concat), {22, 6}, NO_WEIGHTS},
    {CASE(rope_halves), {22}, NO_WEIGHTS},
    {CASE(rope_interleaved), {22}, NO_WEIGHTS},
    {CASE(rope_of_pools), {22}, NO_WEIGHTS},
    {CASE(attention), {36, 18, 14}, NO_WEIGHTS},
    {CASE(capped_window), {36, 18, 14}, NO_WEIGHTS},
    {CASE(chunks_with_sinks), {36, 18, 14}, {{"w", {1, {4}}}}},
    {CASE(bidirectional), {36, 18, 14}, NO_WEIGHTS},
    {CASE(symmetric_window), {36, 18, 14}, NO_WEIGHTS},
    {CASE(keys_as_values), {36, 9}, NO_WEIGHTS},
    {CASE(sparse_attention), {36, 9}, NO_WEIGHTS},
    {CASE(mix_streams), {21, 9}, NO_WEIGHTS},
    {CASE(mix_streams), {21, 3}, NO_WEIGHTS},
    {CASE(stream_weights), {15}, {{"w_scale.weight", {1, {3}}}, {"w_base.weight", {1, {15}}}}},
    {CASE(stream_weights), {3}, {{"w_scale.weight", {1, {1}}}, {"w_base.weight", {1, {3}}}}},
    {CASE(mean_pool), {22}, NO_WEIGHTS},
    {CASE(overlapping_pool), {22, 22}, {{"w", {2, {3, 22}}}}},
    {CASE(compressed_attention), {36, 9, 9}, {{"w", {1, {4}}}}},
    {CASE(agreement), {22, 22}, NO_WEIGHTS},
    {CASE(dilated_convolution), {22}, {{"w", {2, {22, 3}}}}},
    {CASE(convolution), {22}, {{"w", {2, {22, 3}}}}},
    {CASE(delta_rule), {38, 38, 76, 4, 4}, NO_WEIGHTS},
    {CASE(delta_rule), {38, 38, 76, 76, 4}, NO_WEIGHTS},
    {CASE(selective_scan), {54, 38, 38, 18}, NO_WEIGHTS},
    {CASE(softmax_router), {22, 3}, {{"w.weight", {3, {3, 5, 22}}}, {"v", {1, {3}}}}},
    {CASE(root_softplus_router), {22, 3}, {{"w.weight", {3, {3, 5, 22}}}}},
    {CASE(plain_router), {22, 3}, {{"w.weight", {3, {3, 5, 22}}}}},
    {CASE(input_weighing_router),
     {22, 3},
     {{"w.weight", {3, {3, 5, 22}}}, {"w.bias", {2, {3, 5}}}}},
    {CASE(grouped_router), {22, 6}, {{"w.weight", {3, {6, 5, 22}}}, {"v", {1, {6}}}}},
};

/* The inputs are in the slots after the first, and the loss is the output times `aim`. */
typedef struct {
    Block block;
    Pass *pass;
    HiddenState *state;
    const float *aim;
} OpTrial;

static double loss_of(void *context, uint64_t *routes)
{
    OpTrial *trial = context;
    const Graph *graph = trial->block.graph;
    assert_true(pass_load(trial->pass, &trial->block, trial->state, 0, COUNT, 0, NULL));
    assert_true(pass_run(trial->pass, graph->node_count, NULL, NULL));
    for (size_t i = 0; i < graph->node_count; i++) {
        const Routing *routing = &g_array_index(trial->pass->routings, Routing, i);
        for (size_t row = 0; row < TOKENS * routing->n_used; row++)
            *routes = *routes * 31 + routing->tokens[row];
    }
    double loss = 0;
    for (size_t i = 0; i < TOKENS * graph->output->width; i++)
        loss += (double)pass_values(trial->pass, graph->output)[i] * trial->aim[i];
    return loss;
}

static void check_op(const OpCase *op)
{
    g_autoptr(RandomTensors) all = random_tensors_new(op->name);
    Slot slots[1 + MAX_INPUTS] = {0};
    Network network = {&all->export, .max_length = LENGTH, .slots = slots, .slot_count = 1};
    for (RopeKind kind = 0; kind < ROPE_KINDS; kind++)
        network.ropes[kind] = (Rope){10, kind == ROPE_SLIDING, 100, 1, .magnitude = 1.1F};
    g_autoptr(GHashTable) unclaimed = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < MAX_WEIGHTS && op->weights[i].name; i++)
        g_hash_table_insert(
            unclaimed, random_tensors_put(all, op->weights[i].name, op->weights[i].shape)->name,
            &all->tensors[i]);
    NetworkLoader loader = {&network, .unclaimed = unclaimed};
    Graph graph = {NO_BLOCK, .loader = &loader};
    Node *x[MAX_INPUTS] = {0};
    for (size_t i = 0; i < MAX_INPUTS && op->widths[i]; i++) {
        slots[network.slot_count++].width = op->widths[i];
        x[i] = op_input(&graph, (int)i + 1, op->widths[i]);
    }
    graph_keep(&graph, op->build(&graph, x), SLOT_RESIDUAL);
    assert_null(loader.problem);
    assert_int_equal(g_hash_table_size(unclaimed), 0);
    graph_plan_buffers(&graph);
    slots[SLOT_RESIDUAL].width = graph.output->width;

    Runtime runtime = {2, &(Progress){0}, .float32 = true, .memory = RUNTIME_MEMORY};
    g_autoptr(Sequences) sequences = sequences_new(COUNT, LENGTH);
    g_autoptr(Pass) pass = pass_new(&network, PASS_BACKWARD, COUNT, LENGTH, &runtime, NULL);
    g_autoptr(HiddenState) state = hidden_state_new(&network, sequences, &runtime, NULL);
    g_autoptr(HiddenState) gradients = hidden_state_new(&network, sequences, &runtime, NULL);
    g_autofree float *aim = random_floats(all, TOKENS * graph.output->width, 0, 1);
    assert_true(activations_write(hidden_state_residual(gradients), 0, COUNT, aim, NULL));
    for (size_t slot = 1; slot < network.slot_count; slot++) {
        g_autofree float *values = random_floats(all, TOKENS * slots[slot].width, 0.1, 1);
        /* A router's logits lie far apart, so that a small step changes no choice. */
        for (size_t i = 0;
             slot == 2 && g_str_has_suffix(op->name, "router") && i < TOKENS * slots[slot].width;
             i++)
            values[i] = (float)((i * 5 + i / slots[slot].width) % slots[slot].width) - 2;
        /* Nor does it cross a bound, where there is no derivative. */
        for (size_t i = 0; op->build == clamp && i < TOKENS * slots[slot].width; i++)
            values[i] = roundf(4 * values[i]) / 4 + 0.125F;
        assert_true(activations_write(state->slots[slot], 0, COUNT, values, NULL));
    }
    OpTrial trial = {.pass = pass, .state = state, .aim = aim};
    assert_true(block_read(&trial.block, &graph, &runtime, NULL));
    assert_true(pass_load(pass, &trial.block, state, 0, COUNT, 0, NULL));
    assert_true(pass_backward(pass, gradients, NULL, NULL));

    for (size_t slot = 1; slot < network.slot_count; slot++) {
        size_t count = TOKENS * slots[slot].width;
        g_autofree double *gradient = g_new(double, count);
        for (size_t i = 0; i < count; i++)
            gradient[i] = gradients->slots[slot]->memory[i];
        if (!gradient_matches(all, state->slots[slot]->memory, gradient, count, loss_of, &trial))
            fail_msg("%s: input %zu has a wrong gradient", op->name, slot - 1);
    }
    block_clear(&trial.block);
    graph_clear(&graph);
}

static void test_gradients_match_finite_differences(void **state G_GNUC_UNUSED)
{
    Isa best = codec_isa();
    for (Isa isa = 0; isa < ISA_COUNT; isa++) {
        for (size_t i = 0; isa_available(isa) && i < G_N_ELEMENTS(cases); i++) {
            codec_use_isa(isa);
            check_op(&cases[i]);
        }
    }
    codec_use_isa(best);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_gradients_match_finite_differences)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
