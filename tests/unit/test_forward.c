/* The logits themselves are checked against transformers, in tests/e2e/readers. */
#include "nn/forecast.h"
#include "nn/forward.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { COUNT = 3, LENGTH = 12, TOKENS = COUNT * LENGTH };

typedef struct {
    Model *model;
    Export *export;
    Network *network;
    Sequences *sequences;
    Progress progress;
    Runtime runtime;
} Fixture;

static int set_up(void **state)
{
    Fixture *fixture = *state = g_new0(Fixture, 1);
    fixture->model = model_open(MODEL_DEMO, NULL);
    fixture->export = export_gguf(fixture->model, NULL);
    fixture->network = network_new(fixture->export, NULL);
    fixture->sequences = sequences_new(COUNT, LENGTH);
    for (uint32_t i = 0; i < TOKENS; i++)
        fixture->sequences->tokens[i] = i * i % 300;
    fixture->runtime = runtime_default(2, &fixture->progress);
    fixture->runtime.float32 = true;
    fixture->runtime.batch = 2;
    return 0;
}

static int tear_down(void **state)
{
    Fixture *fixture = *state;
    sequences_free(fixture->sequences);
    network_free(fixture->network);
    export_free(fixture->export);
    model_free(fixture->model);
    g_free(fixture);
    return 0;
}

static bool note_group(void *context, const GroupInputs *inputs, GError **error G_GNUC_UNUSED)
{
    g_string_append_printf(context, "%s+%zu:%zu ",
                           inputs->group->linears[0]->parameter.weight->name,
                           inputs->group->count - 1, inputs->rows);
    return true;
}

static void start_first_block(Fixture *fixture, ModelRun *run)
{
    assert_true(model_run_start(run, fixture->network, fixture->sequences, NULL, PASS_FORWARD,
                                &fixture->runtime, NULL));
    assert_true(block_read(&run->block, fixture->network->blocks, &fixture->runtime, NULL));
}

static void test_observing_shows_each_group_and_leaves_the_state_alone(void **state)
{
    Fixture *fixture = *state;
    fixture->runtime.batch = COUNT;
    g_auto(ModelRun) run = {0};
    start_first_block(fixture, &run);
    const float *residual = hidden_state_residual(run.state)->memory;
    size_t size = TOKENS * fixture->network->n_embd * sizeof(float);
    g_autofree float *before = g_memdup2(residual, size);
    g_autoptr(GString) seen = g_string_new(NULL);
    assert_true(forward_observe(&run, &(InputObserver){note_group, seen}, NULL));
    assert_string_equal(seen->str, "blk.0.attn_q.weight+2:36 blk.0.attn_output.weight+0:36 "
                                   "blk.0.ffn_gate.weight+1:36 blk.0.ffn_down.weight+0:36 ");
    assert_memory_equal(before, residual, size);

    assert_true(forward_block(&run, NULL, NULL));
    assert_memory_not_equal(before, residual, size);
    assert_int_equal(fixture->progress.done, fixture->network->blocks[0].weight_count);
}

static void test_a_pass_that_pauses_at_every_group_gives_the_same_bits(void **state)
{
    Fixture *fixture = *state;
    g_auto(ModelRun) whole = {0};
    g_auto(ModelRun) paused = {0};
    start_first_block(fixture, &whole);
    start_first_block(fixture, &paused);
    assert_true(forward_block(&whole, NULL, NULL));
    const Graph *graph = paused.block.graph;
    for (size_t i = 0, from = 0; i <= graph->group_count; i++) {
        size_t to = i < graph->group_count ? graph->groups[i].position : graph->node_count;
        for (size_t first = 0; first < COUNT; first += paused.pass->capacity)
            assert_true(model_run_load(&paused, first, from, NULL) &&
                        pass_run(paused.pass, to, NULL, NULL) &&
                        pass_store(paused.pass, paused.state, NULL));
        from = to;
    }
    assert_memory_equal(hidden_state_residual(whole.state)->memory,
                        hidden_state_residual(paused.state)->memory,
                        TOKENS * fixture->network->n_embd * sizeof(float));
}

static void test_scales_fold_into_the_rows_that_make_each_input(void **state)
{
    static const char *const sources[] = {"blk.0.attn_norm.weight", "blk.0.attn_v.weight",
                                          "blk.0.ffn_norm.weight", "blk.0.ffn_up.weight"};
    const Graph *graph = ((Fixture *)*state)->network->blocks;
    assert_int_equal(graph->group_count, G_N_ELEMENTS(sources));
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        ScaleSource source;
        assert_true(group_find_scale_source(&graph->groups[i], &source));
        assert_string_equal(source.node->parameter.weight->name, sources[i]);
        assert_int_equal(source.channels, source.node->width);
        g_free(source.channel_of);
    }
}

static void test_a_token_past_the_vocabulary_is_refused(void **state)
{
    Fixture *fixture = *state;
    g_autoptr(GError) error = NULL;
    fixture->sequences->tokens[7] = (uint32_t)fixture->network->n_vocab;
    assert_null(forward_run(fixture->network, fixture->sequences, &fixture->runtime, &error));
    assert_non_null(strstr(error->message, "the embedding has only"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static void test_a_brief_runtime_declines_only_long_work(void **state)
{
    (void)state;
    Runtime runtime = runtime_default(1, &(Progress){0});
    Forecast slight = {.operations = 1e6}, great = {.operations = 1e15};
    assert_true(forecast_tell(&great, "It", &runtime, NULL));
    runtime.brief = true;
    assert_true(forecast_tell(&slight, "It", &runtime, NULL));
    g_autoptr(GError) error = NULL;
    assert_false(forecast_tell(&great, "It", &runtime, &error));
    assert_true(status_is(error, STATUS_CANCELLED));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_brief_runtime_declines_only_long_work),
        TEST(test_observing_shows_each_group_and_leaves_the_state_alone),
        TEST(test_a_pass_that_pauses_at_every_group_gives_the_same_bits),
        TEST(test_scales_fold_into_the_rows_that_make_each_input),
        TEST(test_a_token_past_the_vocabulary_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
