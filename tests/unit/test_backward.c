/* Gradients against finite differences, on small random networks of every manner. */
#include "nn/delta_net.h"
#include "nn/generate.h"
#include "nn/loss.h"
#include "nn/mixture.h"
#include "quant/codec.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* Longer than a tile of attention, and in sizes that are no whole number of vectors. */
enum {
    COUNT = 3,
    LENGTH = 70,
    TOKENS = COUNT * LENGTH,
    WIDTH = 22,
    MAX_BLOCKS = 4,
    MAX_TENSORS = 128
};
enum { SEVERAL_SLABS = 2600 };

typedef struct {
    const char *name;
    size_t vocabulary, kv_heads, rotated, window, unscored, experts, experts_used;
    bool neighbours, centred, gelu, biased, fused_qkv, head_norms, post_norms, tied;
    enum { GATE_SEPARATE, GATE_FUSED, GATE_NONE } gate;
    float cap, embedding_scale;
    bool multipliers, experts_alone;
    bool hybrid;  /* the first block recurs, the next has gated queries; a dense share by experts */
    bool sharing; /* two more blocks borrow keys, and the rest is as in Gemma 4 */
} Manner;

static const Manner manners[] = {
    {"llama", SEVERAL_SLABS, .kv_heads = 2, .rotated = 10, .neighbours = true, .tied = true,
     .unscored = 40},
    {"qwen", 50, .kv_heads = 1, .rotated = 10, .biased = true, .head_norms = true},
    {"gemma", 50, .kv_heads = 2, .rotated = 10, .window = 5, .gelu = true, .post_norms = true,
     .tied = true, .cap = 1.5F, .embedding_scale = 2.5F},
    {"phi", 50, .kv_heads = 4, .rotated = 6, .fused_qkv = true, .gate = GATE_FUSED},
    {"gpt2", 50, .kv_heads = 4, .centred = true, .gelu = true, .biased = true, .fused_qkv = true,
     .gate = GATE_NONE},
    {"granitemoe", 50, .kv_heads = 2, .rotated = 10, .embedding_scale = 2, .multipliers = true,
     .experts = 3, .experts_used = 2, .experts_alone = true},
    {"shared expert", 50, .kv_heads = 2, .rotated = 10, .post_norms = true, .experts = 3,
     .experts_used = 3},
    {"qwen35", 50, .kv_heads = 2, .rotated = 4, .head_norms = true, .hybrid = true},
    {"qwen35moe", 50, .kv_heads = 1, .rotated = 4, .hybrid = true, .experts = 3, .experts_used = 3},
    {"gemma4", 50, .kv_heads = 2, .rotated = 10, .window = 5, .gelu = true, .head_norms = true,
     .post_norms = true, .tied = true, .embedding_scale = 2, .sharing = true},
    {"gemma4 with experts", 50, .kv_heads = 2, .rotated = 10, .window = 5, .gelu = true,
     .post_norms = true, .sharing = true, .experts = 3, .experts_used = 3},
};

typedef struct {
    View view;
    float *values;
    double *gradient;
} Held;

typedef struct {
    const Manner *manner;
    GRand *chance;
    Model model;
    Export export;
    ExportTensor tensors[MAX_TENSORS];
    Held held[MAX_TENSORS];
    NetworkBlock blocks[MAX_BLOCKS];
    Network network;
    Sequences *sequences;
    Progress progress;
    Runtime runtime;
    Label *labels;
    uint64_t routes; /* a hash of the experts that the last loss chose */
} Trial;

static float *random_floats(Trial *trial, size_t count, double middle, double reach)
{
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)g_rand_double_range(trial->chance, middle - reach, middle + reach);
    return values;
}

static bool read_held(const View *view, uint64_t first_row, size_t rows, float *weights,
                      GError **error G_GNUC_UNUSED)
{
    memcpy(weights, ((const Held *)view)->values + first_row * view->columns,
           rows * view->columns * sizeof *weights);
    return true;
}

static const ExportTensor *add_tensor(Trial *trial, Shape shape, double middle, double reach)
{
    size_t index = trial->export.tensor_count++, count = shape_elements(&shape);
    Held *held = &trial->held[index];
    view_init(&held->view, read_held, &shape, type_get(TYPE_F32));
    held->values = random_floats(trial, count, middle, reach);
    held->gradient = g_new0(double, count);
    trial->tensors[index].view = &held->view;
    return &trial->tensors[index];
}

/* `rows` is 0 for a norm. */
static NetworkModule add_module(Trial *trial, size_t rows, size_t columns)
{
    NetworkModule module = {.weight = rows ? add_tensor(trial, (Shape){2, {rows, columns}}, 0,
                                                        2 / sqrt((double)columns))
                                           : add_tensor(trial, (Shape){1, {columns}}, 1, 0.5)};
    if (trial->manner->biased)
        module.bias = add_tensor(trial, (Shape){1, {rows ? rows : columns}}, 0, 0.3);
    return module;
}

static BlockShape shape_of(const Manner *manner, size_t index)
{
    BlockShape shape = {.heads = 4,
                        .kv_heads = manner->kv_heads,
                        .head_width = 10,
                        .window = index % 2 ? 0 : manner->window,
                        .feed_width = manner->experts_alone ? 0
                                      : index < 2           ? 35
                                                            : 45,
                        .lends = manner->sharing && index < 2,
                        .borrows = index >= 2,
                        .lender = index % 2};
    if (manner->hybrid && index == 0)
        return (BlockShape){true, 4, 2, 19, .convolution = 3, .feed_width = shape.feed_width};
    if (manner->sharing && !shape.window) {
        shape.kv_heads = 1;
        shape.head_width = 14;
    }
    return shape;
}

static void add_block(Trial *trial, NetworkBlock *block)
{
    const Manner *manner = trial->manner;
    Network *network = &trial->network;
    const BlockShape *sizes = &block->shape;
    block->shape = shape_of(manner, (size_t)(block - trial->blocks));
    size_t head = sizes->head_width, queries = sizes->heads * head, keys = sizes->kv_heads * head,
           inner = sizes->feed_width, own = network->input_width;
    bool recurs = sizes->recurrent, apart = !manner->fused_qkv && !recurs;
    bool has_keys = apart && !sizes->borrows, both_normed = manner->sharing && manner->experts;
    const struct {
        bool present;
        size_t rows, columns;
    } modules[MODULE_COUNT] = {
        [MODULE_ATTENTION_NORM] = {true, 0, WIDTH},
        [MODULE_QKV] = {!apart, queries + 2 * keys, WIDTH},
        [MODULE_QUERY] = {apart, manner->hybrid ? 2 * queries : queries, WIDTH},
        [MODULE_KEY] = {has_keys, keys, WIDTH},
        [MODULE_VALUE] = {has_keys && (!manner->sharing || sizes->window), keys, WIDTH},
        [MODULE_HEAD_GATE] = {recurs, queries, WIDTH},
        [MODULE_DECAY] = {recurs, sizes->heads, WIDTH},
        [MODULE_BLEND] = {recurs, sizes->heads, WIDTH},
        [MODULE_CONVOLUTION] = {recurs, delta_net_channels(sizes), sizes->convolution},
        [MODULE_DECAY_BIAS] = {recurs, 0, sizes->heads},
        [MODULE_STATE_NORM] = {recurs, 0, head},
        [MODULE_QUERY_NORM] = {manner->head_norms && !recurs, 0, head},
        [MODULE_KEY_NORM] = {manner->head_norms && has_keys, 0, head},
        [MODULE_ATTENTION_OUTPUT] = {true, WIDTH, queries},
        [MODULE_POST_ATTENTION_NORM] = {manner->post_norms, 0, WIDTH},
        [MODULE_FEED_NORM] = {true, 0, WIDTH},
        [MODULE_GATE] = {inner && manner->gate == GATE_SEPARATE, inner, WIDTH},
        [MODULE_UP] = {inner > 0, manner->gate == GATE_FUSED ? 2 * inner : inner, WIDTH},
        [MODULE_DOWN] = {inner > 0, WIDTH, inner},
        [MODULE_ROUTER] = {manner->experts > 0, manner->experts, WIDTH},
        [MODULE_EXPERT_SCALE] = {both_normed, 0, manner->experts},
        [MODULE_DENSE_SHARE] = {manner->hybrid && manner->experts, 1, WIDTH},
        [MODULE_ROUTER_NORM] = {both_normed, 0, WIDTH},
        [MODULE_EXPERT_NORM] = {both_normed, 0, WIDTH},
        [MODULE_POST_DENSE_NORM] = {both_normed, 0, WIDTH},
        [MODULE_POST_EXPERT_NORM] = {both_normed, 0, WIDTH},
        [MODULE_POST_FEED_NORM] = {manner->post_norms, 0, WIDTH},
        [MODULE_INPUT_GATE] = {own > 0, own, WIDTH},
        [MODULE_INPUT_PROJECTION] = {own > 0, WIDTH, own},
        [MODULE_POST_INPUT_NORM] = {own > 0, 0, WIDTH},
        [MODULE_OUTPUT_SCALE] = {manner->sharing, 0, 1},
    };
    if (recurs)
        block->modules[MODULE_DECAY_RATE].weight =
            add_tensor(trial, (Shape){1, {sizes->heads}}, -0.2, 0.15);
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++) {
        if (modules[kind].present)
            block->modules[kind] = add_module(trial, modules[kind].rows, modules[kind].columns);
        block->weight_count += modules[kind].present * modules[kind].rows * modules[kind].columns;
    }
    for (ModuleKind kind = MODULE_EXPERT_GATE; manner->experts && kind <= MODULE_EXPERT_DOWN;
         kind++) {
        size_t rows = kind == MODULE_EXPERT_DOWN ? WIDTH : network->expert_width;
        Shape shape = {3, {manner->experts, rows, WIDTH + network->expert_width - rows}};
        block->modules[kind].weight = add_tensor(trial, shape, 0, 0.4);
    }
    network->block_weights += block->weight_count;
    if (manner->rotated)
        block->rotary = sizes->window ? &network->window_rotary : &network->rotary;
}

static Trial *trial_new(const Manner *manner)
{
    Trial *trial = g_new(Trial, 1);
    Rotary rotary = {.dimensions = manner->rotated,
                     .neighbours = manner->neighbours,
                     .base = 100,
                     .factor = 1,
                     .magnitude = 1.1F};
    *trial = (Trial){
        .manner = manner,
        .chance = g_rand_new_with_seed(1),
        .model.path = (char *)manner->name,
        .export.model = &trial->model,
        .network = {&trial->export,
                    WIDTH,
                    .input_width = manner->sharing && !manner->experts ? 9 : 0,
                    .gated_queries = manner->hybrid,
                    .normed_values = manner->sharing,
                    .experts = manner->experts,
                    .experts_used = manner->experts_used,
                    .expert_width = 19,
                    .residual_scale = manner->multipliers ? 0.6F : 1,
                    .logit_scale = manner->multipliers ? 0.7F : 1,
                    .vocabulary = manner->vocabulary,
                    .longest = LENGTH,
                    .centred = manner->centred,
                    .activation = manner->gelu ? ACTIVATION_GELU : ACTIVATION_SILU,
                    .epsilon = manner->sharing ? 0.3F : 0.01F,
                    .embedding_scale = MAX(manner->embedding_scale, 1),
                    .query_scale = 0.4F,
                    .attention_cap = manner->cap,
                    .logit_cap = manner->cap,
                    .rotary = rotary,
                    .window_rotary = rotary,
                    .blocks = trial->blocks,
                    .block_count = manner->sharing ? MAX_BLOCKS : 2},
        .sequences = sequences_new(COUNT, LENGTH),
        .runtime = {1, &trial->progress, .float32 = true, .batch = 2, .memory = RUNTIME_MEMORY}};
    Network *network = &trial->network;
    network->window_rotary.base = 7;
    network->embedding.weight = add_tensor(trial, (Shape){2, {manner->vocabulary, WIDTH}}, 0, 0.7);
    if (!manner->rotated)
        network->positions.weight = add_tensor(trial, (Shape){2, {LENGTH, WIDTH}}, 0, 0.3);
    size_t own_inputs = network->block_count * network->input_width;
    if (own_inputs) {
        network->input_embedding = add_module(trial, manner->vocabulary, own_inputs);
        network->input_projection = add_module(trial, own_inputs, WIDTH);
        network->input_norm = add_module(trial, 0, network->input_width);
    }
    for (size_t i = 0; i < network->block_count; i++)
        add_block(trial, &trial->blocks[i]);
    network->output_norm = add_module(trial, 0, WIDTH);
    network->output =
        manner->tied ? network->embedding : add_module(trial, manner->vocabulary, WIDTH);
    for (size_t i = 0; i < TOKENS; i++)
        trial->sequences->tokens[i] =
            (uint32_t)g_rand_int_range(trial->chance, 0, (gint32)manner->vocabulary);
    return trial;
}

static void trial_free(Trial *trial)
{
    for (size_t i = 0; i < trial->export.tensor_count; i++) {
        g_free(trial->held[i].values);
        g_free(trial->held[i].gradient);
    }
    sequences_free(trial->sequences);
    g_rand_free(trial->chance);
    g_free(trial->labels);
    g_free(trial);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Trial, trial_free)

static Held *held_of(Trial *trial, const ExportTensor *tensor)
{
    return &trial->held[tensor - trial->tensors];
}

static void add_to_row(Held *held, size_t row, double factor, const float *values)
{
    for (size_t i = 0; i < held->view.columns; i++)
        held->gradient[row * held->view.columns + i] += factor * values[i];
}

static bool see(void *context, const Gradients *seen, GError **error G_GNUC_UNUSED)
{
    Held *held = held_of(context, seen->block->modules[seen->kind].tensor);
    for (size_t token = 0; token < seen->tokens; token++)
        for (size_t row = 0; row < seen->rows; row++)
            add_to_row(held, seen->first_row + row, seen->gradients[token * seen->stride + row],
                       seen->inputs + token * held->view.columns);
    return true;
}

static bool see_experts(void *context, const ExpertGradients *seen, GError **error G_GNUC_UNUSED)
{
    const Weights *stack = &seen->block->modules[seen->kind];
    for (size_t visit = 0; visit < mixture_visit_count(seen->mixture); visit++)
        for (size_t row = 0; row < stack->rows; row++)
            add_to_row(held_of(context, stack->tensor),
                       mixture_expert_of(seen->mixture, visit) * stack->rows + row,
                       seen->gradients[visit * stack->rows + row],
                       seen->inputs + visit * stack->columns);
    return true;
}

static bool see_output(void *context, const Inputs *inputs, size_t first_token, size_t first_row,
                       size_t rows, const float *shares, const float *slopes,
                       GError **error G_GNUC_UNUSED)
{
    Trial *trial = context;
    for (size_t i = 0; i < inputs->tokens * rows; i++) {
        size_t token = i / rows, row = first_row + i % rows;
        double miss = (double)shares[i] - (trial->labels[first_token + token].token == row);
        add_to_row(held_of(trial, trial->network.output.weight), row,
                   slopes ? miss * slopes[i] : miss, inputs->values + token * WIDTH);
    }
    return true;
}

static bool see_embedding(void *context, const Activations *gradients, GError **error)
{
    Trial *trial = context;
    float rows[TOKENS][WIDTH];
    assert_true(activations_read(gradients, 0, COUNT, rows[0], error));
    for (size_t i = 0; i < TOKENS; i++)
        add_to_row(held_of(trial, trial->network.embedding.weight), trial->sequences->tokens[i], 1,
                   rows[i]);
    return true;
}

static bool see_input_embedding(void *context, size_t sequence, const float *gradients,
                                GError **error G_GNUC_UNUSED)
{
    Trial *trial = context;
    Held *held = held_of(trial, trial->network.input_embedding.weight);
    for (size_t i = 0; i < LENGTH; i++)
        add_to_row(held, trial->sequences->tokens[sequence * LENGTH + i], 1,
                   gradients + i * held->view.columns);
    return true;
}

/* With the labels that the pass will draw. */
static void find_gradients(Trial *trial)
{
    size_t unscored = trial->manner->unscored;
    g_autoptr(Activations) hidden =
        forward_run(&trial->network, trial->sequences, NULL, &trial->runtime, NULL);
    trial->labels = loss_draw_labels(&trial->network, hidden, unscored, 0, &trial->runtime, NULL);
    trial->progress.done = 0;
    GradientObserver observer = {see,   see_output, NULL,        see_embedding,
                                 trial, unscored,   see_experts, see_input_embedding};
    assert_true(backward_run(&trial->network, trial->sequences, &observer, &trial->runtime, NULL));
    assert_int_equal(trial->progress.done, BACKWARD_PASSES * trial->network.block_weights);
}

/* Those of one row of finished streams. */
static double *probabilities(const Trial *trial, const Weights *output, const float *hidden)
{
    g_autofree float *logits = g_new(float, output->rows);
    assert_true(forward_logits(&trial->network, output, hidden, 1, logits, &trial->runtime, NULL));
    double *shares = g_new0(double, output->rows), total = 0;
    for (size_t i = 0; i < output->rows; i++)
        total += shares[i] = expf(logits[i]);
    for (size_t i = 0; i < output->rows; i++)
        shares[i] /= total;
    return shares;
}

typedef double Loss(Trial *trial, void *context);

static bool note_routes(void *context, const Block *block G_GNUC_UNUSED, const Mixture *mixture,
                        GError **error G_GNUC_UNUSED)
{
    Trial *trial = context;
    for (size_t visit = 0; visit < mixture_visit_count(mixture); visit++)
        trial->routes = trial->routes * 31 + mixture->visitors[visit];
    return true;
}

static double model_loss(Trial *trial, void *context G_GNUC_UNUSED)
{
    Observer observer = {.see_experts = note_routes, .context = trial};
    g_autoptr(Activations) hidden =
        forward_run(&trial->network, trial->sequences, &observer, &trial->runtime, NULL);
    g_auto(Weights) output = {0};
    assert_true(weights_read(&output, trial->network.output, 0, 0, &trial->runtime, NULL));
    double loss = 0;
    for (size_t i = 0; i < TOKENS; i++) {
        if (i % LENGTH < trial->manner->unscored)
            continue;
        g_autofree double *shares = probabilities(trial, &output, hidden->memory + i * WIDTH);
        loss -= log(shares[trial->labels[i].token]);
    }
    return loss;
}

/* Along a random direction, in which the slope is usually about the gradient's length. False if
 * a token changes its experts on the way, since the loss jumps there. */
static bool try_slope(Trial *trial, Held *held, Loss *loss, void *context)
{
    const float step = 1e-3F;
    size_t count = shape_elements(&held->view.shape);
    g_autofree float *direction = random_floats(trial, count, 0, sqrt(3));
    g_autofree float *before = g_memdup2(held->values, count * sizeof *before);
    double expected = 0, squares = 0, found = 0;
    for (size_t i = 0; i < count; i++) {
        expected += held->gradient[i] * direction[i];
        squares += held->gradient[i] * held->gradient[i];
    }
    /* Many norms of small rows bend the loss within a step, which two more points make up for. */
    static const struct {
        float place;
        double weight, bent_weight;
    } points[] = {{-1, -0.5, -2.0 / 3}, {1, 0.5, 2.0 / 3}, {-2, 0, 1.0 / 12}, {2, 0, -1.0 / 12}};
    bool bent = trial->manner->sharing, steady = true;
    uint64_t routes = 0;
    for (size_t k = 0; k < (bent ? 4 : 2); k++) {
        for (size_t i = 0; i < count; i++)
            held->values[i] = before[i] + points[k].place * step * direction[i];
        trial->routes = 0;
        found += (bent ? points[k].bent_weight : points[k].weight) * loss(trial, context) / step;
        steady &= k == 0 || trial->routes == routes;
        routes = trial->routes;
    }
    memcpy(held->values, before, count * sizeof *before);
    if (!steady)
        return false;
    if (!(fabs(found - expected) < 2e-3 * sqrt(squares)))
        fail_msg("%s: tensor %td has a slope of %g, not %g", trial->manner->name,
                 held - trial->held, found, expected);
    return true;
}

static void check_slope(Trial *trial, Held *held, Loss *loss, void *context)
{
    for (int tries = 0; !try_slope(trial, held, loss, context); tries++)
        assert_in_range(tries, 0, 200);
}

static void check_matrices(Trial *trial, const NetworkBlock *block, Loss *loss, void *context)
{
    for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
        if (block->modules[kind].weight &&
            (module_tap(kind) != TAP_NONE || block->modules[kind].weight->view->shape.rank == 3))
            check_slope(trial, held_of(trial, block->modules[kind].weight), loss, context);
}

static void test_a_model_s_gradients_match_finite_differences(void **state G_GNUC_UNUSED)
{
    for (size_t i = 0; i < G_N_ELEMENTS(manners); i++) {
        g_autoptr(Trial) trial = trial_new(&manners[i]);
        find_gradients(trial);
        for (size_t block = 0; block < trial->network.block_count; block++)
            check_matrices(trial, &trial->blocks[block], model_loss, NULL);
        check_slope(trial, held_of(trial, trial->network.embedding.weight), model_loss, NULL);
        check_slope(trial, held_of(trial, trial->network.output.weight), model_loss, NULL);
        if (trial->network.input_width)
            check_slope(trial, held_of(trial, trial->network.input_embedding.weight), model_loss,
                        NULL);
    }
}

/* The loss is the first block's output, times `aim`. */
typedef struct {
    TokenBatch *batch;
    Block block;
    const Held *input;
    float *aim;
} Lesson;

static void prepare(Trial *trial, Lesson *lesson)
{
    memcpy(lesson->batch->residual, lesson->input->values, sizeof(float[TOKENS][WIDTH]));
    assert_true(block_read(&lesson->block, &trial->network, 0, &trial->runtime, NULL));
}

static double block_loss(Trial *trial, void *context)
{
    Lesson *lesson = context;
    prepare(trial, lesson);
    Observer observer = {.see_experts = note_routes, .context = trial};
    assert_true(
        block_apply(&lesson->block, lesson->batch, &observer, TAP_NONE, &trial->runtime, NULL));
    double loss = 0;
    for (size_t i = 0; i < TOKENS * WIDTH; i++)
        loss += (double)lesson->batch->residual[i] * lesson->aim[i];
    return loss;
}

static void check_block(const Manner *manner)
{
    g_autoptr(Trial) trial = trial_new(manner);
    g_autoptr(TokenBatch) batch = batch_new(&trial->network, COUNT, LENGTH, LENGTH, NULL);
    g_autoptr(Tape) tape = tape_new(batch, NULL);
    Held *input = held_of(trial, add_tensor(trial, (Shape){2, {TOKENS, WIDTH}}, 0.2, 1));
    g_autofree float *aim = random_floats(trial, TOKENS * WIDTH, 0, 1);
    for (size_t i = 0; i < TOKENS * trial->network.input_width; i++)
        batch->carried.inputs[i] = aim[i];
    Lesson lesson = {.batch = batch, .input = input, .aim = aim};
    float applied[TOKENS * WIDTH], gradient[TOKENS * WIDTH];
    block_loss(trial, &lesson);
    memcpy(applied, batch->residual, sizeof applied);

    prepare(trial, &lesson);
    assert_true(block_record(&lesson.block, batch, tape, &trial->runtime, NULL));
    assert_memory_equal(applied, batch->residual, sizeof applied);
    memcpy(gradient, aim, sizeof gradient);
    GradientObserver observer = {.see = see, .context = trial, .see_experts = see_experts};
    assert_true(
        block_backward(&lesson.block, batch, tape, gradient, &observer, &trial->runtime, NULL));
    for (size_t i = 0; i < TOKENS * WIDTH; i++)
        input->gradient[i] = gradient[i];
    check_slope(trial, input, block_loss, &lesson);
    check_matrices(trial, trial->blocks, block_loss, &lesson);
    block_clear(&lesson.block);
}

static void test_a_block_s_gradients_match_finite_differences_in_every_instruction_set(
    void **state G_GNUC_UNUSED)
{
    Isa usual = codec_isa();
    for (Isa isa = 0; isa < ISA_COUNT; isa++) {
        for (size_t i = 0; isa_available(isa) && i < G_N_ELEMENTS(manners); i++) {
            codec_use_isa(isa);
            check_block(&manners[i]);
        }
    }
    codec_use_isa(usual);
}

static void test_labels_are_drawn_as_often_as_the_model_predicts(void **state G_GNUC_UNUSED)
{
    enum { DRAWS = 4000, BINS = 13 };
    g_autoptr(Trial) trial = trial_new(&manners[0]);
    g_autoptr(Activations) hidden = activations_new(DRAWS / 100, 100, WIDTH, &trial->runtime, NULL);
    g_autofree float *row = random_floats(trial, WIDTH, 0, 2);
    for (size_t i = 0; i < DRAWS; i++)
        memcpy(hidden->memory + i * WIDTH, row, sizeof(float[WIDTH]));
    g_auto(Weights) output = {0};
    assert_true(weights_read(&output, trial->network.output, 0, 0, &trial->runtime, NULL));
    g_autofree double *shares = probabilities(trial, &output, row);
    g_autofree Label *labels =
        loss_draw_labels(&trial->network, hidden, 0, 0, &trial->runtime, NULL);

    double expected[BINS] = {0}, found[BINS] = {0};
    for (size_t i = 0; i < SEVERAL_SLABS; i++)
        expected[i * BINS / SEVERAL_SLABS] += DRAWS * shares[i];
    for (size_t i = 0; i < DRAWS; i++)
        found[labels[i].token * BINS / SEVERAL_SLABS]++;
    for (size_t i = 0; i < BINS; i++)
        assert_true(fabs(found[i] - expected[i]) < 4 * sqrt(expected[i]));
}

static void check_threads_and_spilling(const Manner *manner)
{
    g_autoptr(Trial) plain = trial_new(manner);
    g_autoptr(Trial) spilled = trial_new(manner);
    spilled->runtime.threads = 3;
    spilled->runtime.memory = sizeof(float[LENGTH][WIDTH]);
    find_gradients(plain);
    find_gradients(spilled);
    for (size_t i = 0; i < plain->export.tensor_count; i++)
        assert_memory_equal(plain->held[i].gradient, spilled->held[i].gradient,
                            shape_elements(&plain->held[i].view.shape) * sizeof(double));
}

static void test_threads_and_spilling_change_no_bit(void **state G_GNUC_UNUSED)
{
    for (const Manner *manner = manners; manner < manners + G_N_ELEMENTS(manners); manner++)
        if (manner->window || manner->hybrid)
            check_threads_and_spilling(manner);
}

/* Each token was drawn by the same chance from the same probabilities, whether those come from
 * caches and states or from whole sequences. */
static void test_generating_predicts_as_a_whole_pass_does(void **state G_GNUC_UNUSED)
{
    for (size_t i = 0; i < G_N_ELEMENTS(manners); i++) {
        g_autoptr(Trial) trial = trial_new(&manners[i]);
        assert_true(generate(&trial->network, trial->sequences, 1, 2, &trial->runtime, NULL));
        g_autoptr(Activations) hidden =
            forward_run(&trial->network, trial->sequences, NULL, &trial->runtime, NULL);
        g_auto(Weights) output = {0};
        assert_true(weights_read(&output, trial->network.output, 0, 0, &trial->runtime, NULL));
        g_autoptr(GRand) chance = g_rand_new_with_seed(1);
        for (size_t token = LENGTH; token + 1 < 2 * LENGTH; token++) {
            g_autofree double *shares =
                probabilities(trial, &output, hidden->memory + token * WIDTH);
            uint32_t drawn = trial->sequences->tokens[token + 1];
            double left = g_rand_double(chance);
            g_assert(drawn < output.rows);
            for (uint32_t before = 0; before < drawn; before++)
                left -= shares[before];
            assert_true(left > -1e-4 && left < shares[drawn] + 1e-4);
        }
    }
}

static void test_predictions_that_are_not_finite_are_refused(void **state G_GNUC_UNUSED)
{
    g_autoptr(Trial) trial = trial_new(&manners[0]);
    g_autoptr(GError) error = NULL;
    held_of(trial, trial->blocks[1].modules[MODULE_UP].weight)->values[3] = NAN;
    assert_false(backward_run(&trial->network, trial->sequences, &(GradientObserver){0},
                              &trial->runtime, &error));
    assert_int_equal(error->code, STATUS_DAMAGED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_model_s_gradients_match_finite_differences),
        cmocka_unit_test(
            test_a_block_s_gradients_match_finite_differences_in_every_instruction_set),
        cmocka_unit_test(test_labels_are_drawn_as_often_as_the_model_predicts),
        cmocka_unit_test(test_threads_and_spilling_change_no_bit),
        cmocka_unit_test(test_generating_predicts_as_a_whole_pass_does),
        cmocka_unit_test(test_predictions_that_are_not_finite_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
