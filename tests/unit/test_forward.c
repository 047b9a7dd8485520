/* The logits themselves are checked against transformers, in tests/e2e/readers. */
#include "nn/forecast.h"
#include "nn/forward.h"
#include "nn/generate.h"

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

/* The demo's first two blocks, the second with a window. */
static int set_up(void **state)
{
    Fixture *fixture = *state = g_new0(Fixture, 1);
    fixture->model = model_open(MODEL_DEMO, NULL);
    fixture->export = export_gguf(fixture->model, NULL);
    fixture->network = network_new(fixture->export, NULL);
    fixture->network->block_count = 2;
    fixture->network->blocks[1].shape.window = 5;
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

static float *logits_of(const Fixture *fixture)
{
    const Network *network = fixture->network;
    const Runtime *runtime = &fixture->runtime;
    g_autoptr(Activations) streams = forward_run(network, fixture->sequences, NULL, runtime, NULL);
    g_auto(Weights) output = {0};
    float *logits = g_new(float, TOKENS * network->vocabulary);
    assert_true(weights_read(&output, network->output, 0, 0, runtime, NULL));
    assert_true(forward_logits(network, &output, streams->memory, TOKENS, logits, runtime, NULL));
    return logits;
}

/* Whether a token's share of the probability, laid out in order of ids, holds the point. */
static bool holds(const float *logits, size_t vocabulary, uint32_t token, double point)
{
    double before = 0, total = 0;
    for (size_t i = 0; i < vocabulary; i++) {
        total += exp((double)logits[i]);
        before += i < token ? exp((double)logits[i]) : 0;
    }
    return point > before / total - 1e-5 &&
           point < (before + exp((double)logits[token])) / total + 1e-5;
}

static void test_decoding_with_a_cache_samples_from_the_logits_of_a_whole_pass(void **state)
{
    Fixture *fixture = *state;
    enum { GIVEN = 2 };
    const uint32_t *tokens = fixture->sequences->tokens;
    size_t vocabulary = fixture->network->vocabulary;
    assert_true(generate(fixture->network, fixture->sequences, GIVEN, 2, &fixture->runtime, NULL));
    assert_int_equal(tokens[LENGTH + 1], (LENGTH + 1) * (LENGTH + 1));
    g_autofree float *logits = logits_of(fixture);
    for (guint32 sequence = 0; sequence < COUNT; sequence++) {
        g_autoptr(GRand) chance = g_rand_new_with_seed(sequence);
        for (size_t i = sequence * LENGTH + GIVEN; i < (sequence + 1) * LENGTH; i++)
            assert_true(
                holds(logits + (i - 1) * vocabulary, vocabulary, tokens[i], g_rand_double(chance)));
    }
}

static bool note_tap(void *context, const Inputs *inputs, GError **error G_GNUC_UNUSED)
{
    g_string_append_printf(context, "%d:%zux%zu ", inputs->tap, inputs->tokens, inputs->columns);
    return true;
}

static void test_a_pass_that_stops_at_a_tap_leaves_the_streams_alone(void **state)
{
    Fixture *fixture = *state;
    const Network *network = fixture->network;
    const Runtime *runtime = &fixture->runtime;
    g_autoptr(Activations) streams = forward_embed(network, fixture->sequences, runtime, NULL);
    g_autoptr(TokenBatch) batch = forward_batch(network, streams, runtime, NULL);
    size_t size = TOKENS * network->width * sizeof(float);
    g_autofree float *before = g_memdup2(streams->memory, size);
    g_auto(Block) block = {0};
    g_autoptr(GString) taps = g_string_new(NULL);
    Observer observer = {.see = note_tap, .context = taps};
    assert_true(block_read(&block, network, 0, runtime, NULL));
    assert_true(forward_block(&block, streams, batch, &observer, TAP_UP, runtime, NULL));
    assert_string_equal(taps->str, "1:24x512 2:24x512 3:24x512 1:12x512 2:12x512 3:12x512 ");
    assert_memory_equal(before, streams->memory, size);

    assert_true(forward_block(&block, streams, batch, NULL, TAP_NONE, runtime, NULL));
    assert_memory_not_equal(before, streams->memory, size);
    assert_int_equal(fixture->progress.done, network->blocks[0].weight_count);
}

static void test_a_token_past_the_vocabulary_is_refused(void **state)
{
    Fixture *fixture = *state;
    g_autoptr(GError) error = NULL;
    fixture->sequences->tokens[7] = (uint32_t)fixture->network->vocabulary;
    assert_null(forward_run(fixture->network, fixture->sequences, NULL, &fixture->runtime, &error));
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
        TEST(test_decoding_with_a_cache_samples_from_the_logits_of_a_whole_pass),
        TEST(test_a_pass_that_stops_at_a_tap_leaves_the_streams_alone),
        TEST(test_a_token_past_the_vocabulary_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
