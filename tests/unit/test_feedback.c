#include "methods/gptq/solver.h"
#include "quant/codec.h"
#include "quant/scaled/tensor_scale.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* Neither is a multiple of a strip, a band or a task. */
enum { ROWS = 75, COLUMNS = 256, COUNT = ROWS * COLUMNS, FACTORS = 12 };

static Progress progress;
static const Runtime runtime = {.threads = 2, .progress = &progress, .float32 = true};

static float *noise(size_t count, guint32 seed)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(seed);
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] =
            (float)(g_rand_double_range(chance, -1, 1) + g_rand_double_range(chance, -1, 1));
    return values;
}

/* A few strong directions over a weak floor. */
static Covariance correlated(size_t size)
{
    g_autofree float *loads = noise(size * FACTORS, 1);
    Covariance covariance = {size, g_new0(float, size *size)};
    for (size_t i = 0; i < size * size; i++) {
        for (size_t k = 0; k < FACTORS; k++)
            covariance.sums[i] += loads[i / size * FACTORS + k] * loads[i % size * FACTORS + k];
        covariance.sums[i] += i / size == i % size ? 0.5F : 0;
    }
    return covariance;
}

/* The error's cost along its columns or, with `across`, along its rows. */
static double cost_of(const Lattice *lattice, const float *weights, const Covariance *covariance,
                      bool across)
{
    g_autofree float *errors = g_new(float, COUNT);
    lattice_decode(lattice, 0, ROWS, errors);
    for (size_t i = 0; i < COUNT; i++)
        errors[i] -= weights[i];
    size_t size = covariance->columns, along = across ? COLUMNS : 1;
    double cost = 0;
    for (size_t line = 0; line < COUNT / size; line += 5) {
        const float *error = errors + line * (across ? 1 : COLUMNS);
        for (size_t i = 0; i < size; i++)
            for (size_t k = 0; k < size; k++)
                cost +=
                    (double)(error[i * along] * covariance->sums[i * size + k] * error[k * along]);
    }
    return cost;
}

static void assert_stored_exactly(Lattice *lattice)
{
    g_autofree float *held = g_new(float, COUNT);
    g_autofree float *stored = g_new(float, COUNT);
    lattice_decode(lattice, 0, ROWS, held);
    if (lattice->coding) {
        coding_decode(lattice->coding, lattice_coded(lattice), stored);
    } else {
        g_autofree void *blocks = g_malloc(type_bytes(lattice->type, COUNT));
        lattice_pack(lattice, blocks);
        codec_decode(lattice->type, blocks, COUNT, stored);
        tensor_scale_apply(lattice->ladder.tensor_scale, stored, COUNT);
    }
    for (size_t i = 0; i < COUNT; i++)
        assert_true(fabsf(held[i] - stored[i]) <= 1e-6F);
}

static void round_with(Lattice *lattice, const float *weights, const Covariance *columns,
                       const Metric *rows, bool searched)
{
    g_auto(Metric) metric = {0};
    assert_true(metric_find_for_vectors(&metric, columns, searched ? feedback_group(lattice) : 1,
                                        feedback_vector(lattice), 0.01F, &runtime, NULL));
    assert_true(feedback_round(&(Feedback){&metric, rows}, lattice, weights, &runtime, NULL));
    assert_stored_exactly(lattice);
}

static void assert_feedback_gains(const Type *type, const Coding *coding)
{
    g_autofree float *weights = noise(COUNT, 2);
    memset(weights, 0, COLUMNS * sizeof *weights);
    Covariance covariance = correlated(COLUMNS);
    Lattice lattice = {0};
    lattice_start(&lattice, type, coding, (Shared){.scale = 0.25F}, 0, ROWS, COLUMNS);
    lattice_encode(&lattice, 0, ROWS, weights, NULL);
    double plain = cost_of(&lattice, weights, &covariance, false);
    bool always_searched = feedback_vector(&lattice) > 1;
    round_with(&lattice, weights, &covariance, NULL, always_searched);
    double fed = cost_of(&lattice, weights, &covariance, false);
    round_with(&lattice, weights, &covariance, NULL, true);
    double searched = cost_of(&lattice, weights, &covariance, false);
    assert_true(fed < 0.4 * plain);
    assert_true(feedback_group(&lattice) > 1 && !always_searched ? searched < fed
                                                                 : searched == fed);

    float zeros[COLUMNS];
    lattice_decode(&lattice, 0, 1, zeros);
    assert_true(codec_peak(zeros, COLUMNS) == 0);
    lattice_clear(&lattice);
    covariance_clear(&covariance);
}

static void test_a_lattice_holds_what_the_encoder_writes(void **state G_GNUC_UNUSED)
{
    g_autofree float *weights = noise(COUNT, 3);
    for (TypeId id = 0; id <= TYPE_Q8_0; id++) {
        size_t size = type_bytes(type_get(id), COUNT);
        g_autofree uint8_t *blocks = g_malloc(2 * size);
        Lattice lattice = {0};
        lattice_start(&lattice, type_get(id), NULL, (Shared){0}, 0, ROWS, COLUMNS);
        assert_true(feedback_encode(&lattice, weights, NULL, &runtime, NULL));
        lattice_pack(&lattice, blocks);
        codec_encode(type_get(id), weights, ROWS, COLUMNS, NULL, blocks + size);
        assert_memory_equal(blocks, blocks + size, size);
        lattice_clear(&lattice);
    }
}

static void test_feedback_gains_in_every_block_type(void **state G_GNUC_UNUSED)
{
    for (TypeId id = 0; id <= TYPE_Q8_0; id++)
        assert_feedback_gains(type_get(id), NULL);
}

static void test_vectors_are_rounded_alike_on_every_instruction_set(void **state G_GNUC_UNUSED)
{
    const TypeId ids[] = {TYPE_IQ2_XXS, TYPE_IQ3_XXS};
    g_autofree float *weights = noise(COUNT, 6);
    Covariance covariance = correlated(COLUMNS);
    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++) {
        const Type *type = type_get(ids[i]);
        size_t size = type_bytes(type, COUNT);
        g_autofree uint8_t *blocks = g_malloc(ISA_COUNT * size);
        for (Isa isa = ISA_BASELINE; isa < ISA_COUNT; isa++) {
            if (!isa_available(isa))
                continue;
            codec_use_isa(isa);
            Lattice lattice = {0};
            lattice_start(&lattice, type, NULL, (Shared){0}, 0, ROWS, COLUMNS);
            round_with(&lattice, weights, &covariance, NULL, true);
            lattice_pack(&lattice, blocks + isa * size);
            assert_memory_equal(blocks + isa * size, blocks + ISA_BASELINE * size, size);
            lattice_clear(&lattice);
        }
    }
    covariance_clear(&covariance);
}

static void assert_gains_in_int4(Coding coding)
{
    coding.bits = 4;
    coding.type = type_get(TYPE_INT4);
    assert_feedback_gains(coding.type, &coding);
}

static void test_feedback_gains_in_the_integer_codings(void **state G_GNUC_UNUSED)
{
    const Type *f32 = type_get(TYPE_F32);
    assert_gains_in_int4(
        (Coding){.levels = LEVELS_SYMMETRIC, .grain = GRAIN_GROUP, 128, type_get(TYPE_BF16)});
    assert_gains_in_int4(
        (Coding){.levels = LEVELS_ZERO_POINT, .grain = GRAIN_GROUP, 64, type_get(TYPE_F16)});
    assert_gains_in_int4((Coding){.levels = LEVELS_AFFINE, .grain = GRAIN_GROUP, 32, f32});
    assert_gains_in_int4(
        (Coding){.levels = LEVELS_ZERO_POINT, .grain = GRAIN_GROUP, 32, f32, .double_quant = true});
    assert_gains_in_int4((Coding){.levels = LEVELS_SYMMETRIC, .grain = GRAIN_GROUP, 48, f32});
    assert_gains_in_int4((Coding){.levels = LEVELS_ZERO_POINT, .grain = GRAIN_CHANNEL, 0, f32});
    assert_gains_in_int4((Coding){.levels = LEVELS_SYMMETRIC, .grain = GRAIN_TENSOR, 0, f32});
}

static void test_rows_make_up_for_one_another(void **state G_GNUC_UNUSED)
{
    g_autofree float *weights = noise(COUNT, 4);
    Covariance columns = correlated(COLUMNS), rows = correlated(ROWS);
    g_auto(Metric) metric = {0};
    assert_true(metric_find(&metric, &rows, 1, 0.01F, &runtime, NULL));
    Lattice lattice = {0};
    lattice_start(&lattice, type_get(TYPE_Q5_0), NULL, (Shared){0}, 0, ROWS, COLUMNS);
    round_with(&lattice, weights, &columns, NULL, true);
    double alone = cost_of(&lattice, weights, &rows, true);
    round_with(&lattice, weights, &columns, &metric, true);
    assert_true(cost_of(&lattice, weights, &rows, true) < 0.6 * alone);
    lattice_clear(&lattice);
    covariance_clear(&columns);
    covariance_clear(&rows);
}

static void test_a_shift_solves_the_damped_equations(void **state G_GNUC_UNUSED)
{
    enum { SIZE = 330, SIDES = 260 };
    Covariance covariance = correlated(SIZE);
    g_autofree float *pulls = noise((size_t)SIZE * SIDES, 5);
    g_autofree float *shifts = g_new0(float, (size_t)SIZE *SIDES);
    g_auto(Metric) metric = {0};
    assert_true(metric_find(&metric, &covariance, 10, 0.25F, &runtime, NULL));
    assert_true(metric_shift(&metric, pulls, 0.5F, shifts, SIDES, &runtime, NULL));
    for (size_t i = 0; i < SIZE; i++) {
        covariance.sums[i * (SIZE + 1)] = metric.energies[i] * metric.unit * 1.25F;
        for (size_t side = 0; side < SIDES; side += 37) {
            float sum = 0;
            for (size_t k = 0; k < SIZE; k++)
                sum += covariance.sums[i * SIZE + k] * shifts[side * SIZE + k];
            assert_true(fabsf(sum - pulls[i * SIDES + side] / 2) < 1e-4F);
        }
    }
    covariance_clear(&covariance);
}

static void test_damping_rises_and_at_worst_nothing_is_fed_back(void **state G_GNUC_UNUSED)
{
    const struct {
        float own, shared;
        bool diagonal;
    } cases[] = {{0, 0, false}, {1, 1.5F, false}, {1, 1e6F, true}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        float sums[] = {cases[i].own, cases[i].shared, cases[i].shared, cases[i].own};
        g_auto(Metric) metric = {0};
        assert_true(metric_find(&metric, &(Covariance){2, sums}, 1, 0.01F, &runtime, NULL));
        assert_int_equal(metric.diagonal, cases[i].diagonal);
        assert_true(metric.factor[0] > 0 && metric.factor[2] == 0 && metric.factor[3] > 0);
        assert_int_equal(metric.factor[1] != 0, i == 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_lattice_holds_what_the_encoder_writes),
        cmocka_unit_test(test_feedback_gains_in_every_block_type),
        cmocka_unit_test(test_vectors_are_rounded_alike_on_every_instruction_set),
        cmocka_unit_test(test_feedback_gains_in_the_integer_codings),
        cmocka_unit_test(test_rows_make_up_for_one_another),
        cmocka_unit_test(test_a_shift_solves_the_damped_equations),
        cmocka_unit_test(test_damping_rises_and_at_worst_nothing_is_fed_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
