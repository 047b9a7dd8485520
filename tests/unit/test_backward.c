/* Whole networks of each architecture, small and random: their gradients against finite
 * differences, and generation against a whole pass. */
#include "nn/generate.h"
#include "nn/loss.h"
#include "random_tensors.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* Longer than a tile of attention, and in sizes that are no whole number of vectors. */
enum { COUNT = 3, LENGTH = 70, TOKENS = COUNT * LENGTH, WIDTH = 22, SEVERAL_SLABS = 2600 };

typedef struct {
    const char *architecture;
    const char *hparams; /* beyond the common ones; with a point a float, with commas a list */
    const char
        *optional; /* tensors that a model need not have, of every block if they start with . */
    size_t n_vocab, unscored;
} NetworkCase;

#define COMMON                                                                                     \
    "block_count=2 embedding_length=22 feed_forward_length=35 attention.head_count=4 "             \
    "attention.head_count_kv=2 attention.key_length=10 attention.value_length=10 "                 \
    "attention.layer_norm_rms_epsilon=0.01 attention.layer_norm_epsilon=0.01 "                     \
    "rope.freq_base=100.0 "
#define EXPERTS "expert_count=3 expert_feed_forward_length=19 "
#define HYBRID                                                                                     \
    "full_attention_interval=2 rope.dimension_count=4 ssm.time_step_rank=4 ssm.group_count=2 "     \
    "ssm.state_size=19 ssm.conv_kernel=3 "
#define GEMMA4                                                                                     \
    "block_count=4 attention.shared_kv_layers=2 attention.sliding_window_pattern=2 "               \
    "attention.sliding_window=5 attention.key_length=14 attention.value_length=14 "                \
    "attention.key_length_swa=10 attention.value_length_swa=10 rope.dimension_count_swa=10 "       \
    "attention.layer_norm_rms_epsilon=0.3 "
#define LATENT                                                                                     \
    EXPERTS "expert_used_count=3 expert_gating_func=2 expert_weights_scale=1.5 "                   \
            "expert_shared_count=1 leading_dense_block_count=1 attention.kv_lora_rank=9 "          \
            "rope.dimension_count=4 "

#define STREAMS                                                                                    \
    EXPERTS "expert_used_count=3 hyper_connection.count=2 attention.indexer.head_count=3 "         \
            "attention.indexer.key_length=10 "
#define QWEN4                                                                                      \
    HYBRID STREAMS                                                                                 \
        "hyper_connection.low_rank=5 attention.compress_ratios=3 ple.layers=0 "                    \
        "ple.ngram_size=3 ple.heads_per_ngram=1 ple.conv_kernel=2 ple.eos_token_id=7 "             \
        "ple.layer_multipliers=11,13,17 ple.head_offsets=0,29 ple.head_vocab_sizes=29,31 "         \
        "embedding_length_per_layer_input=9 "
#define DEEPSEEK4                                                                                  \
    STREAMS                                                                                        \
    "hyper_connection.sinkhorn_iterations=3 hyper_connection.epsilon=0.01 "                        \
    "attention.sliding_window=5 attention.q_lora_rank=7 attention.output_group_count=2 "           \
    "attention.output_lora_rank=6 attention.compress_rope_freq_base=300.0 "                        \
    "rope.dimension_count=4 expert_gating_func=4 expert_shared_count=1 hash_layer_count=1 "
/* A step in the weights would change such an indexer's choices, so their gradients are not checked.
 */
#define FEW_KEYS "attention.indexer.top_k=6 "

static const NetworkCase cases[] = {
    {"llama", "", "", SEVERAL_SLABS, 40},
    {"qwen3", "", "output.weight .attn_q.bias .attn_q_norm.weight .attn_k_norm.weight", 50, 0},
    {"gemma2", "attention.sliding_window=5 attn_logit_softcapping=1.5 final_logit_softcapping=1.5",
     "", 50, 0},
    {"phi3", "rope.dimension_count=6", "output.weight .attn_qkv.weight .ffn_up.weight", 50, 0},
    {"gpt2", "", "position_embd.weight .attn_qkv.weight .attn_qkv.bias .ffn_norm.bias", 50, 0},
    {"granitemoe",
     EXPERTS "expert_used_count=2 embedding_scale=2.0 residual_scale=0.6 logit_scale=1.4", "", 50,
     0},
    {"qwen35", HYBRID, "output.weight", 50, 0},
    {"qwen35moe", HYBRID EXPERTS "expert_used_count=3 expert_shared_feed_forward_length=35",
     ".ffn_gate_inp_shexp.weight .ffn_gate_up_exps.weight", 50, 0},
    {"qwen3next", HYBRID EXPERTS "expert_used_count=3", "blk.0.ssm_in.weight blk.0.ssm_ba.weight",
     50, 0},
    {"granitehybrid", HYBRID "attention.head_count_kv=0 ssm.inner_size=76", ".ssm_conv1d.bias", 50,
     0},
    {"lfm2", "attention.head_count_kv=0 shortconv.l_cache=3", "", 50, 0},
    {"gemma4", GEMMA4 "embedding_length_per_layer_input=9",
     ".attn_q_norm.weight blk.0.attn_v.weight .layer_output_scale.weight", 50, 0},
    {"gemma4", GEMMA4 EXPERTS "expert_used_count=3", "output.weight .ffn_down_exps.scale", 50, 0},
    {"gpt-oss", EXPERTS "expert_used_count=3 attention.sliding_window=5",
     ".attn_sinks.weight .ffn_gate_inp.bias .ffn_up_exps.bias .ffn_down_exps.bias", 50, 0},
    {"mistral3", "attention.temperature_scale=0.5 context_length=16", "", 50, 0},
    {"llama4", EXPERTS "expert_used_count=3", "blk.1.ffn_gate_inp.weight blk.1.ffn_up_shexp.weight",
     50, 0},
    {"deepseek2", LATENT "attention.q_lora_rank=7", "blk.1.exp_probs_b.bias", 50, 0},
    {"qwen4exp", QWEN4 "attention.indexer.top_k=90 full_attention_interval=1",
     "per_layer_token_embd.weight", 50, 0},
    {"qwen4exp", QWEN4 FEW_KEYS, "per_layer_token_embd.weight", 50, 0},
    {"deepseek4", DEEPSEEK4 "attention.compress_ratios=7", "", 50, 0},
    {"deepseek4", DEEPSEEK4 FEW_KEYS "attention.compress_ratios=4", "", 50, 0},
    {"deepseek2", LATENT, ".attn_q.weight .attn_kv_b.weight", 50, 0},
    {"kimi-k3",
     LATENT "attn_res.block_size=1 activation.situ_beta=1.5 activation.situ_linear_beta=2.0 "
            "attention.q_lora_rank=7",
     ".attn_gate.weight", 50, 0},
};

typedef struct {
    const NetworkCase *given;
    RandomTensors *all;
    Network *network;
    Sequences *sequences;
    Progress progress;
    Runtime runtime;
    SampledLabel *labels;
} Trial;

static void set_hparams(GgufMetadata *metadata, const char *text)
{
    g_auto(GStrv) words = g_strsplit_set(text, " =", -1);
    for (char **word = words; word[0] && word[1]; word += 2) {
        g_autofree char *key = gguf_arch_key(metadata, word[0]);
        g_auto(GStrv) listed = g_strsplit(word[1], ",", -1);
        g_autofree uint64_t *numbers = g_new(uint64_t, g_strv_length(listed));
        for (size_t i = 0; listed[i]; i++)
            numbers[i] = strtoul(listed[i], NULL, 10);
        if (listed[1])
            gguf_set_numbers(metadata, key, GGUF_U64, numbers, g_strv_length(listed));
        else if (strchr(word[1], '.'))
            gguf_set_f32(metadata, key, strtof(word[1], NULL));
        else
            gguf_set_u32(metadata, key, (uint32_t)strtoul(word[1], NULL, 10));
    }
}

/* Gives the model the tensor that the error calls for. */
static void supply_tensor(RandomTensors *all, const char *message)
{
    const char *name = strstr(message, "since "), *wanted = strstr(message, "call for ");
    if (!name || (!wanted && !strstr(message, " is missing"))) {
        fail_msg("%s", message);
        return;
    }
    name += strlen("since ");
    g_autofree char *own = g_strndup(name, strcspn(name, " "));
    Shape shape = {wanted ? 0 : 1, {1}};
    for (char *next = (char *)wanted; next && strpbrk(next, "123456789");)
        shape.dims[shape.rank++] = strtoul(strpbrk(next, "123456789"), &next, 10);
    RandomTensor *tensor = random_tensors_put(all, own, shape);
    /* The rates of decay are negative. A long query over residuals would bend the loss sharply. */
    bool is_small = g_str_has_suffix(own, "ssm_a") || g_str_has_suffix(own, "_res_score.weight");
    for (size_t i = 0; is_small && i < shape.dims[0]; i++)
        tensor->values[i] = -0.2F * fabsf(tensor->values[i]);
    /* The n-gram gate takes a root, whose slope near 0 no step could follow; test_ops.c checks it.
     */
    if (strstr(own, "ple_norm_key"))
        memset(tensor->values, 0, shape_elements(&shape) * sizeof(float));
    /* Gates would leave a sublayer's input so short that its gradients drown in rounding. */
    for (size_t i = 0; g_pattern_match_simple("*.hc_*_norm.*", own) && i < shape.dims[0]; i++)
        tensor->values[i] *= 3;
    for (size_t i = 0; strstr(own, "tid2eid") && i < shape_elements(&shape); i++)
        tensor->values[i] = (float)g_rand_int_range(all->random, 0, 3);
}

static Trial *trial_new(const NetworkCase *given)
{
    RandomTensors *all = random_tensors_new(given->architecture);
    GgufMetadata *metadata = all->export.metadata;
    gguf_set_string(metadata, "general.architecture", given->architecture);
    set_hparams(metadata, COMMON);
    set_hparams(metadata, given->hparams);
    random_tensors_put(all, "token_embd.weight", (Shape){2, {given->n_vocab, WIDTH}});
    g_auto(GStrv) optional = g_strsplit(given->optional, " ", -1);
    for (char **name = optional; *name; name++)
        for (size_t block = 0; block < gguf_arch_count(metadata, "block_count", 0, 0); block++)
            random_tensors_put(all,
                               **name == '.' ? text_short("blk.%zu%s", block, *name).text : *name,
                               (Shape){2, {LENGTH, 1}});

    Trial *trial = g_new(Trial, 1);
    *trial = (Trial){given, all, .sequences = sequences_new(COUNT, LENGTH),
                     .runtime = {1, &trial->progress, true, .batch = 2, .memory = RUNTIME_MEMORY}};
    while (!trial->network) {
        g_autoptr(GError) error = NULL;
        trial->network = network_new(&all->export, &error);
        if (error)
            supply_tensor(all, error->message);
    }
    for (size_t i = 0; i < TOKENS; i++)
        trial->sequences->tokens[i] =
            (uint32_t)g_rand_int_range(all->random, 0, (gint32)given->n_vocab);
    return trial;
}

static void trial_free(Trial *trial)
{
    network_free(trial->network);
    random_tensors_free(trial->all);
    sequences_free(trial->sequences);
    g_free(trial->labels);
    g_free(trial);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Trial, trial_free)

static void add_to_row(const ExportTensor *tensor, size_t row, double factor, const float *values)
{
    size_t columns = tensor->view->columns;
    for (size_t i = 0; i < columns; i++)
        random_tensor_of(tensor)->gradient[row * columns + i] += factor * values[i];
}

static bool see_linear(void *context G_GNUC_UNUSED, const OutputGradients *seen,
                       GError **error G_GNUC_UNUSED)
{
    size_t rows = seen->node->width, columns = seen->group->input->width;
    for (size_t i = 0; seen->group->kind != GROUP_ROUTER && i < seen->rows; i++) {
        size_t first_row = seen->routing ? routing_expert_of(seen->routing, i) * rows : 0;
        for (size_t row = 0; row < rows; row++)
            add_to_row(seen->node->parameter.weight, first_row + row,
                       seen->gradients[i * rows + row], seen->inputs + i * columns);
    }
    return true;
}

static bool see_lookup(void *context G_GNUC_UNUSED, const OutputGradients *seen,
                       GError **error G_GNUC_UNUSED)
{
    for (size_t i = 0; i < seen->rows; i++)
        add_to_row(seen->node->parameter.weight, seen->indices[i], 1,
                   seen->gradients + i * seen->node->parameter.weight->view->columns);
    return true;
}

static bool see_output(void *context, const LogitsSlab *slab, const float *slopes,
                       GError **error G_GNUC_UNUSED)
{
    const Trial *trial = context;
    for (size_t i = 0; i < slab->tokens * slab->rows; i++) {
        size_t token = i / slab->rows, row = slab->first_row + i % slab->rows;
        double dy = (double)slab->models[0].logits[i] -
                    (trial->labels[slab->first_token + token].token == row);
        add_to_row(trial->network->output.weight, row, slopes ? dy * slopes[i] : dy,
                   slab->models[0].hidden + token * WIDTH);
    }
    return true;
}

/* With the labels that the pass will draw. */
static void find_gradients(Trial *trial)
{
    const Network *network = trial->network;
    SampledLoss loss = {trial->given->unscored, see_output, trial};
    g_autoptr(Activations) hidden = forward_run(network, trial->sequences, &trial->runtime, NULL);
    trial->labels = sampled_labels(network, hidden, loss.unscored, 0, &trial->runtime, NULL);
    trial->progress.done = 0;
    GradientObserver observer = {see_linear, .see_lookup = see_lookup};
    assert_true(backward_run(network, trial->sequences, sampled_loss(&loss), &observer,
                             &trial->runtime, NULL));
    assert_int_equal(trial->progress.done, BACKWARD_PASSES * network_calibrated_weights(network));
}

/* A new array [count, n_vocab], for some rows of what the output layer multiplies. */
static double *probabilities(const Trial *trial, const float *hidden, size_t count)
{
    size_t n_vocab = trial->network->n_vocab;
    g_auto(Weights) output = {0};
    g_autofree float *logits = g_new(float, count *n_vocab);
    assert_true(weights_read(&output, trial->network->output, &trial->runtime, NULL));
    assert_true(
        logits_compute(trial->network, &output, hidden, count, logits, &trial->runtime, NULL));
    double *p = g_new0(double, count *n_vocab);
    for (size_t first = 0; first < count * n_vocab; first += n_vocab) {
        double total = 0;
        for (size_t i = first; i < first + n_vocab; i++)
            total += p[i] = exp((double)logits[i]);
        for (size_t i = first; i < first + n_vocab; i++)
            p[i] /= total;
    }
    return p;
}

static bool note_routes(void *context, const GroupInputs *inputs, GError **error G_GNUC_UNUSED)
{
    uint64_t *routes = context;
    for (size_t row = 0; inputs->routing && row < inputs->rows; row++)
        *routes = *routes * 31 + inputs->routing->tokens[row];
    return true;
}

static double loss_of(void *context, uint64_t *routes)
{
    Trial *trial = context;
    const Network *network = trial->network;
    g_auto(ModelRun) run = {0};
    assert_true(model_run_start(&run, network, trial->sequences, NULL, PASS_FORWARD,
                                &trial->runtime, NULL));
    for (size_t i = 0; i < network->block_count; i++)
        assert_true(block_read(&run.block, &network->blocks[i], &trial->runtime, NULL) &&
                    forward_block(&run, &(InputObserver){note_routes, routes}, NULL));
    assert_true(forward_finish(&run, NULL));
    g_autofree double *p = probabilities(trial, hidden_state_output(run.state)->memory, TOKENS);
    double loss = 0;
    for (size_t i = 0; i < TOKENS; i++)
        if (i % LENGTH >= trial->given->unscored)
            loss -= log(p[i * network->n_vocab + trial->labels[i].token]);
    return loss;
}

static void check_gradient(Trial *trial, const ExportTensor *tensor)
{
    /* supply_tensor holds still the gate that this feeds. */
    if (strstr(tensor->name, "ple_key"))
        return;
    RandomTensor *held = random_tensor_of(tensor);
    if (!gradient_matches(trial->all, held->values, held->gradient,
                          shape_elements(&held->view.shape), loss_of, trial))
        fail_msg("%s: %s has a wrong gradient", trial->given->architecture, tensor->name);
}

static void test_gradients_match_finite_differences(void **state G_GNUC_UNUSED)
{
    for (const NetworkCase *given = cases; given < cases + G_N_ELEMENTS(cases); given++) {
        if (strstr(given->hparams, FEW_KEYS))
            continue;
        g_autoptr(Trial) trial = trial_new(given);
        const Network *network = trial->network;
        find_gradients(trial);
        for (const Graph *graph = network->blocks; graph < network->blocks + network->block_count;
             graph++)
            for (size_t g = 0; g < graph->group_count; g++)
                for (size_t i = 0;
                     graph->groups[g].kind != GROUP_ROUTER && i < graph->groups[g].count; i++)
                    check_gradient(trial, graph->groups[g].linears[i]->parameter.weight);
        for (size_t i = 0; i < network->embedding.node_count; i++)
            if (node_is_lookup(network->embedding.nodes[i]))
                check_gradient(trial, network->embedding.nodes[i]->parameter.weight);
        check_gradient(trial, network->output.weight);
    }
}

/* What the output layer multiplies for the head's drafts. `routes` is as in loss_of. */
static Activations *run_head(const Trial *trial, uint64_t *routes)
{
    const Network *network = trial->network;
    g_auto(ModelRun) run = {0};
    assert_true(network->has_head && model_run_start(&run, network, trial->sequences, NULL,
                                                     PASS_FORWARD, &trial->runtime, NULL));
    for (size_t i = 0; i <= network->block_count; i++)
        assert_true((i < network->block_count || forward_finish(&run, NULL)) &&
                    block_read(&run.block, &network->blocks[i], &trial->runtime, NULL) &&
                    forward_block(&run, &(InputObserver){note_routes, routes}, NULL));
    assert_true(block_read(&run.block, &network->head_norm, &trial->runtime, NULL) &&
                forward_block(&run, NULL, NULL));
    return g_steal_pointer(&run.state->slots[network->final_norm.output->slot]);
}

static double draft_loss_of(void *context, uint64_t *routes)
{
    const Trial *trial = context;
    g_autoptr(Activations) hidden = run_head(trial, routes);
    g_autofree double *p = probabilities(trial, hidden->memory, TOKENS);
    double loss = 0;
    for (size_t i = 0; i < TOKENS; i++)
        loss -= log(p[i * trial->network->n_vocab + trial->labels[i].token]);
    return loss;
}

#define HEAD "block_count=2 nextn_predict_layers=1"
#define HEAD_TENSORS "blk.1.nextn.eh_proj.weight blk.1.nextn.shared_head_norm.weight"

static void test_a_multi_token_head_has_the_gradients_of_its_drafts(void **state G_GNUC_UNUSED)
{
    static const NetworkCase heads[] = {
        {"qwen35", HYBRID HEAD, HEAD_TENSORS, 50, 0},
        {"glm5-next",
         LATENT STREAMS "hyper_connection.sinkhorn_iterations=3 hyper_connection.epsilon=0.01 "
                        "attention.q_lora_rank=7 attention.indexer.kpool=2 "
                        "attention.indexer.top_k=90 " HEAD,
         HEAD_TENSORS, 50, 0},
        {"qwen4exp", QWEN4 "attention.indexer.top_k=90 " HEAD,
         "per_layer_token_embd.weight blk.1.nextn.eh_proj.weight", 50, 0}};
    for (const NetworkCase *given = heads; given < heads + G_N_ELEMENTS(heads); given++) {
        g_autoptr(Trial) trial = trial_new(given);
        const Graph *head = &trial->network->blocks[trial->network->block_count];
        find_gradients(trial);
        g_autoptr(Activations) hidden = run_head(trial, &(uint64_t){0});
        g_free(trial->labels);
        trial->labels = sampled_labels(trial->network, hidden, 0, 0, &trial->runtime, NULL);
        for (const LinearGroup *group = head->groups; group < head->groups + head->group_count;
             group++) {
            RandomTensor *held = random_tensor_of(group->linears[0]->parameter.weight);
            if (group->kind != GROUP_ROUTER &&
                !gradient_matches(trial->all, held->values, held->gradient,
                                  shape_elements(&held->view.shape), draft_loss_of, trial))
                fail_msg("%s: %s has a wrong gradient", given->architecture, held->name);
        }
    }
}

static void test_labels_are_drawn_as_often_as_the_model_predicts(void **state G_GNUC_UNUSED)
{
    enum { DRAWS = 4000, BINS = 13 };
    g_autoptr(Trial) trial = trial_new(&cases[0]);
    g_autoptr(Activations) hidden = activations_new(DRAWS / 100, 100, WIDTH, &trial->runtime, NULL);
    g_autofree float *row = random_floats(trial->all, WIDTH, 0, 2);
    for (size_t i = 0; i < DRAWS; i++)
        memcpy(hidden->memory + i * WIDTH, row, sizeof(float[WIDTH]));
    g_autofree double *p = probabilities(trial, row, 1);
    g_autofree SampledLabel *labels =
        sampled_labels(trial->network, hidden, 0, 0, &trial->runtime, NULL);

    double expected[BINS] = {0}, found[BINS] = {0};
    for (size_t i = 0; i < SEVERAL_SLABS; i++)
        expected[i * BINS / SEVERAL_SLABS] += DRAWS * p[i];
    for (size_t i = 0; i < DRAWS; i++)
        found[labels[i].token * BINS / SEVERAL_SLABS]++;
    for (size_t i = 0; i < BINS; i++)
        assert_true(fabs(found[i] - expected[i]) < 4 * sqrt(expected[i]));
}

static void test_threads_and_spilling_change_no_bit(void **state G_GNUC_UNUSED)
{
    for (const NetworkCase *given = cases + 1; given < cases + G_N_ELEMENTS(cases); given++) {
        g_autoptr(Trial) plain = trial_new(given);
        g_autoptr(Trial) spilled = trial_new(given);
        spilled->runtime.threads = 3;
        spilled->runtime.memory = sizeof(float[LENGTH][WIDTH]);
        find_gradients(plain);
        find_gradients(spilled);
        for (size_t i = 0; i < plain->all->export.tensor_count; i++)
            assert_memory_equal(plain->all->held[i].gradient, spilled->all->held[i].gradient,
                                shape_elements(&plain->all->held[i].view.shape) * sizeof(double));
    }
}

/* Each token was drawn by the same chance from the same probabilities, whether those come from
 * caches and states or from whole sequences. */
#define INDEXER                                                                                    \
    LATENT "attention.q_lora_rank=7 attention.indexer.head_count=16 "                              \
           "attention.indexer.key_length=6 attention.indexer.top_k=12 "
#define GLM5_NEXT                                                                                  \
    INDEXER "attention.indexer.kpool=3 hyper_connection.count=2 "                                  \
            "hyper_connection.sinkhorn_iterations=2 hyper_connection.epsilon=0.01 "

/* A step would change an indexer's selection, so these have no finite differences. */
static const NetworkCase only_generating[] = {
    {"glm-dsa", INDEXER "block_count=4 context_length=1048576", "", 50, 0},
    {"glm5-next", GLM5_NEXT, "", 50, 0},
    {"glm5-next", GLM5_NEXT "attention.head_count_kv=0 kda.head_dim=19 ssm.conv_kernel=3", "", 50,
     0},
};

static void check_generating(const NetworkCase *given)
{
    enum { GIVEN = 2 };
    g_autoptr(Trial) trial = trial_new(given);
    const uint32_t *tokens = trial->sequences->tokens;
    uint32_t last_given = tokens[LENGTH + GIVEN - 1];
    assert_true(generate(trial->network, trial->sequences, GIVEN, 2, &trial->runtime, NULL));
    assert_int_equal(tokens[LENGTH + GIVEN - 1], last_given);
    g_autoptr(Activations) hidden =
        forward_run(trial->network, trial->sequences, &trial->runtime, NULL);
    g_autofree double *all = probabilities(trial, hidden->memory, TOKENS);
    for (guint32 sequence = 0; sequence < COUNT; sequence++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(sequence);
        for (size_t i = sequence * LENGTH + GIVEN; i < (sequence + 1) * LENGTH; i++) {
            const double *p = all + (i - 1) * given->n_vocab;
            double left = g_rand_double(random);
            for (uint32_t before = 0; before < tokens[i]; before++)
                left -= p[before];
            assert_true(left > -1e-4 && left < p[tokens[i]] + 1e-4);
        }
    }
}

static void test_generating_predicts_as_a_whole_pass_does(void **state G_GNUC_UNUSED)
{
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        check_generating(&cases[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(only_generating); i++)
        check_generating(&only_generating[i]);
}

static void test_predictions_that_are_not_finite_are_refused(void **state G_GNUC_UNUSED)
{
    g_autoptr(Trial) trial = trial_new(&cases[0]);
    g_autoptr(GError) error = NULL;
    random_tensor_of(trial->network->blocks[1].groups[2].linears[0]->parameter.weight)->values[3] =
        NAN;
    assert_false(backward_run(trial->network, trial->sequences, sampled_loss(&(SampledLoss){0}),
                              &(GradientObserver){0}, &trial->runtime, &error));
    assert_int_equal(error->code, STATUS_CORRUPT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_gradients_match_finite_differences),
        cmocka_unit_test(test_a_multi_token_head_has_the_gradients_of_its_drafts),
        cmocka_unit_test(test_labels_are_drawn_as_often_as_the_model_predicts),
        cmocka_unit_test(test_threads_and_spilling_change_no_bit),
        cmocka_unit_test(test_generating_predicts_as_a_whole_pass_does),
        cmocka_unit_test(test_predictions_that_are_not_finite_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
