/* The product, the cache of factors, and merged views read in every way. */
#include "scratch.h"

#include "model/lora/merged.h"
#include "quant/codec.h"
#include "quant/low_rank.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

enum { ROWS = 70, CHANNELS = 25, KERNEL = 3, WIDTH = CHANNELS * KERNEL, RANK = 1100 };

typedef struct {
    float weights[ROWS][WIDTH];
    float up[ROWS][RANK];
    float down[RANK][WIDTH];
    float magnitudes[ROWS];
} Contents;

/* A convolution and its LoRA in one file. The rank is so high that a tile has 32 lines. */
typedef struct {
    Contents contents;
    Input *input;
    FactorCache *cache;
    View *source;
    LoraChange change;
} Layer;

static void fill(void *start, size_t bytes, guint32 seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        ((float *)start)[i] = (float)g_rand_double_range(random, -1, 1);
}

static Layer *layer_new(size_t budget)
{
    const Type *f32 = type_get(TYPE_F32);
    Layer *layer = g_new0(Layer, 1);
    fill(&layer->contents, sizeof layer->contents, 1);
    scratch_write("layer", &layer->contents, sizeof layer->contents);
    Input *input = layer->input = input_open("layer", NULL);
    FactorCache *cache = layer->cache = factor_cache_new(budget);
    layer->source =
        view_new_stored(input, &(StoredTensor){"w", f32, {3, {ROWS, CHANNELS, KERNEL}}, 0});
    layer->change = (LoraChange){
        .span.count = ROWS,
        .strength = -0.5,
        .scale = 0.25,
        .left = {cache, "up", input, offsetof(Contents, up), f32, RANK, ROWS,
                 .lines_are_rows = true},
        .right = {cache, "down", input, offsetof(Contents, down), f32, RANK, .lines = WIDTH}};
    return layer;
}

static void layer_free(Layer *layer)
{
    factor_cache_free(layer->cache);
    input_close(layer->input);
    g_free(layer->source);
    g_free(layer);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Layer, layer_free)

static void every_isa_sums_in_the_order_of_plain_c(void **state G_GNUC_UNUSED)
{
    enum { HEIGHT = 7, DEPTH = 13, COLUMNS = 45, STRIDE = 50 };
    float left[HEIGHT * DEPTH], right[2 * LOW_RANK_STRIP * DEPTH], expected[HEIGHT][STRIDE];
    fill(left, sizeof left, 1);
    fill(right, sizeof right, 2);
    fill(expected, sizeof expected, 3);
    for (size_t i = 0; i < HEIGHT; i++)
        for (size_t j = 0; j < COLUMNS; j++) {
            float sum = 0;
            for (size_t k = 0; k < DEPTH; k++)
                sum += left[i * DEPTH + k] * right[low_rank_place(DEPTH, k, j)];
            expected[i][j] += sum * 0.3F;
        }
    for (Isa isa = 0; isa < ISA_COUNT; isa++) {
        if (!isa_available(isa))
            continue;
        codec_use_isa(isa);
        float weights[HEIGHT * STRIDE];
        fill(weights, sizeof weights, 3);
        low_rank_add(&(LowRankProduct){HEIGHT, DEPTH, COLUMNS, left, right, 0.3F}, weights, STRIDE);
        assert_memory_equal(weights, expected, sizeof weights);
    }
}

static void a_product_spans_tiles_within_the_budget(void **state G_GNUC_UNUSED)
{
    enum { BUDGET = 300 << 10 }; /* two tiles of the six */
    g_autoptr(Layer) layer = layer_new(BUDGET);
    g_autofree View *view = view_new_merged(layer->source, &layer->change, NULL);
    assert_null(view->input);
    float merged[ROWS * WIDTH];
    assert_true(view_read(view, 0, view->rows, merged, NULL));
    assert_in_range(factor_cache_bytes(layer->cache), 1, BUDGET);

    const Contents *contents = &layer->contents;
    for (size_t i = 0; i < ROWS; i++)
        for (size_t j = 0; j < WIDTH; j++) {
            double expected = contents->weights[i][j];
            for (size_t k = 0; k < RANK; k++)
                expected -= 0.125 * contents->up[i][k] * contents->down[k][j];
            assert_true(fabs(merged[i * WIDTH + j] - expected) < 1e-4);
        }
}

static void a_cached_factor_is_not_read_again(void **state G_GNUC_UNUSED)
{
    g_autoptr(Layer) layer = layer_new(1 << 20);
    g_autofree View *view = view_new_merged(layer->source, &layer->change, NULL);
    float before[KERNEL], after[KERNEL];
    assert_true(view_read(view, 0, 1, before, NULL));
    scratch_patch("layer", offsetof(Contents, down), &(float){NAN}, sizeof(float));
    assert_true(view_read(view, 0, 1, after, NULL));
    assert_memory_equal(before, after, sizeof before);

    g_autofree View *fresh = view_new_merged(layer->source, &layer->change, NULL);
    GError *error = NULL;
    assert_false(view_read(fresh, 0, 1, after, &error));
    assert_error_says(&error, "down holds NaN");
}

typedef struct {
    const View *view;
    size_t step;
    float weights[ROWS * WIDTH];
    bool failed;
} Reader;

static void *read_in_steps(void *data)
{
    Reader *reader = data;
    for (uint64_t row = 0; row < reader->view->rows; row += reader->step)
        reader->failed |= !view_read(reader->view, row, MIN(reader->step, reader->view->rows - row),
                                     reader->weights + row * KERNEL, NULL);
    return NULL;
}

/* DoRA needs whole rows of the matrix, and these reads start and end inside them. */
static void threads_get_the_same_bytes_from_any_rows(void **state G_GNUC_UNUSED)
{
    g_autoptr(Layer) layer = layer_new(0);
    StoredTensor stored = {"m", type_get(TYPE_F32), {1, {ROWS}}, offsetof(Contents, magnitudes)};
    g_autofree View *magnitudes = view_new_stored(layer->input, &stored);
    layer->change.dense = (LoraTensor){magnitudes, layer->input, "m"};
    layer->change.span.halves_swapped = true;
    g_autofree View *view = view_new_merged(layer->source, &layer->change, NULL);

    static Reader engines[] = {{.step = 2000}, {.step = 113}, {.step = 275}, {.step = 301}};
    pthread_t threads[G_N_ELEMENTS(engines)];
    for (size_t i = 0; i < G_N_ELEMENTS(engines); i++) {
        engines[i].view = view;
        assert_int_equal(pthread_create(&threads[i], NULL, read_in_steps, &engines[i]), 0);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(engines); i++) {
        pthread_join(threads[i], NULL);
        assert_false(engines[i].failed);
        assert_memory_equal(engines[i].weights, engines[0].weights, sizeof engines[0].weights);
    }
    assert_memory_not_equal(engines[0].weights, layer->contents.weights, sizeof(float[WIDTH]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_isa_sums_in_the_order_of_plain_c),
        scratch_test(a_product_spans_tiles_within_the_budget),
        scratch_test(a_cached_factor_is_not_read_again),
        scratch_test(threads_get_the_same_bytes_from_any_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
