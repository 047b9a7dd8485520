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
static Hessian correlated(size_t size)
{
    g_autofree float *loads = noise(size * FACTORS, 1);
    Hessian hessian = {size, g_new0(float, size *size)};
    for (size_t i = 0; i < size * size; i++) {
        for (size_t k = 0; k < FACTORS; k++)
            hessian.sums[i] += loads[i / size * FACTORS + k] * loads[i % size * FACTORS + k];
        hessian.sums[i] += i / size == i % size ? 0.5F : 0;
    }
    return hessian;
}

/* The error's cost along its columns or, with `across`, along its rows. */
static double cost_of(const QuantizedMatrix *matrix, const float *weights, const Hessian *hessian,
                      bool across)
{
    g_autofree float *errors = g_new(float, COUNT);
    quantized_matrix_decode(matrix, 0, ROWS, errors);
    for (size_t i = 0; i < COUNT; i++)
        errors[i] -= weights[i];
    size_t size = hessian->columns, along = across ? COLUMNS : 1;
    double cost = 0;
    for (size_t line = 0; line < COUNT / size; line += 5) {
        const float *error = errors + line * (across ? 1 : COLUMNS);
        for (size_t i = 0; i < size; i++)
            for (size_t k = 0; k < size; k++)
                cost += (double)(error[i * along] * hessian->sums[i * size + k] * error[k * along]);
    }
    return cost;
}

static void assert_stored_exactly(QuantizedMatrix *matrix)
{
    g_autofree float *held = g_new(float, COUNT);
    g_autofree float *stored = g_new(float, COUNT);
    quantized_matrix_decode(matrix, 0, ROWS, held);
    if (matrix->scheme) {
        scheme_decode(matrix->scheme, quantized_matrix_span(matrix), stored);
    } else {
        g_autofree void *blocks = g_malloc(type_bytes(matrix->type, COUNT));
        quantized_matrix_pack(matrix, blocks);
        codec_decode(matrix->type, blocks, COUNT, stored);
        tensor_scale_apply(matrix->grid.tensor_scale, stored, COUNT);
    }
    for (size_t i = 0; i < COUNT; i++)
        assert_true(fabsf(held[i] - stored[i]) <= 1e-6F);
}

static void round_with(QuantizedMatrix *matrix, const float *weights, const Hessian *columns,
                       const DampedCholesky *rows, bool searched)
{
    g_auto(DampedCholesky) cholesky = {0};
    assert_true(damped_cholesky_find(&cholesky, columns, searched ? gptq_group_size(matrix) : 1,
                                     gptq_vector_size(matrix), 0.01F, &runtime, NULL));
    assert_true(gptq_solve(&(GptqSolver){&cholesky, rows}, matrix, weights, &runtime, NULL));
    assert_stored_exactly(matrix);
}

static void assert_gptq_gains(const Type *type, const QuantScheme *scheme)
{
    g_autofree float *weights = noise(COUNT, 2);
    memset(weights, 0, COLUMNS * sizeof *weights);
    Hessian hessian = correlated(COLUMNS);
    QuantizedMatrix matrix = {0};
    quantized_matrix_init(&matrix, type, scheme, (SharedScales){.scale = 0.25F}, 0, ROWS, COLUMNS);
    quantized_matrix_encode(&matrix, 0, ROWS, weights, NULL);
    double plain = cost_of(&matrix, weights, &hessian, false);
    bool always_searched = gptq_vector_size(&matrix) > 1;
    round_with(&matrix, weights, &hessian, NULL, always_searched);
    double fed = cost_of(&matrix, weights, &hessian, false);
    round_with(&matrix, weights, &hessian, NULL, true);
    double searched = cost_of(&matrix, weights, &hessian, false);
    assert_true(fed < 0.4 * plain);
    assert_true(gptq_group_size(&matrix) > 1 && !always_searched ? searched < fed
                                                                 : searched == fed);

    float zeros[COLUMNS];
    quantized_matrix_decode(&matrix, 0, 1, zeros);
    assert_true(codec_peak(zeros, COLUMNS) == 0);
    quantized_matrix_clear(&matrix);
    hessian_clear(&hessian);
}

static void test_a_quantized_matrix_holds_what_the_encoder_writes(void **state G_GNUC_UNUSED)
{
    g_autofree float *weights = noise(COUNT, 3);
    for (TypeId id = 0; id <= TYPE_Q8_0; id++) {
        size_t size = type_bytes(type_get(id), COUNT);
        g_autofree uint8_t *blocks = g_malloc(2 * size);
        QuantizedMatrix matrix = {0};
        quantized_matrix_init(&matrix, type_get(id), NULL, (SharedScales){0}, 0, ROWS, COLUMNS);
        quantized_matrix_encode(&matrix, 0, ROWS, weights, NULL);
        quantized_matrix_pack(&matrix, blocks);
        codec_encode(type_get(id), weights, ROWS, COLUMNS, NULL, blocks + size);
        assert_memory_equal(blocks, blocks + size, size);
        quantized_matrix_clear(&matrix);
    }
}

static void test_gptq_gains_in_every_block_type(void **state G_GNUC_UNUSED)
{
    for (TypeId id = 0; id <= TYPE_Q8_0; id++)
        assert_gptq_gains(type_get(id), NULL);
}

static void test_vectors_are_rounded_alike_on_every_instruction_set(void **state G_GNUC_UNUSED)
{
    const TypeId ids[] = {TYPE_IQ2_XXS, TYPE_IQ3_XXS};
    g_autofree float *weights = noise(COUNT, 6);
    Hessian hessian = correlated(COLUMNS);
    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++) {
        const Type *type = type_get(ids[i]);
        size_t size = type_bytes(type, COUNT);
        g_autofree uint8_t *blocks = g_malloc(ISA_COUNT * size);
        for (Isa isa = ISA_BASELINE; isa < ISA_COUNT; isa++) {
            if (!isa_available(isa))
                continue;
            codec_use_isa(isa);
            QuantizedMatrix matrix = {0};
            quantized_matrix_init(&matrix, type, NULL, (SharedScales){0}, 0, ROWS, COLUMNS);
            round_with(&matrix, weights, &hessian, NULL, true);
            quantized_matrix_pack(&matrix, blocks + isa * size);
            assert_memory_equal(blocks + isa * size, blocks + ISA_BASELINE * size, size);
            quantized_matrix_clear(&matrix);
        }
    }
    hessian_clear(&hessian);
}

static void assert_gains_in_int4(QuantScheme scheme)
{
    scheme.bits = 4;
    scheme.type = type_get(TYPE_INT4);
    assert_gptq_gains(scheme.type, &scheme);
}

static void test_gptq_gains_in_the_integer_schemes(void **state G_GNUC_UNUSED)
{
    const Type *f32 = type_get(TYPE_F32);
    assert_gains_in_int4((QuantScheme){
        .levels = LEVELS_SYMMETRIC, .granularity = PER_GROUP, 128, type_get(TYPE_BF16)});
    assert_gains_in_int4((QuantScheme){
        .levels = LEVELS_ZERO_POINT, .granularity = PER_GROUP, 64, type_get(TYPE_F16)});
    assert_gains_in_int4((QuantScheme){.levels = LEVELS_AFFINE, .granularity = PER_GROUP, 32, f32});
    assert_gains_in_int4((QuantScheme){
        .levels = LEVELS_ZERO_POINT, .granularity = PER_GROUP, 32, f32, .double_quant = true});
    assert_gains_in_int4(
        (QuantScheme){.levels = LEVELS_SYMMETRIC, .granularity = PER_GROUP, 48, f32});
    assert_gains_in_int4(
        (QuantScheme){.levels = LEVELS_ZERO_POINT, .granularity = PER_CHANNEL, 0, f32});
    assert_gains_in_int4(
        (QuantScheme){.levels = LEVELS_SYMMETRIC, .granularity = PER_TENSOR, 0, f32});
}

/* Gauss-Jordan elimination, which a positive definite matrix survives without pivoting. */
static void invert(double (*matrix)[COLUMNS])
{
    for (size_t i = 0; i < COLUMNS; i++) {
        double pivot = matrix[i][i];
        matrix[i][i] = 1;
        for (size_t k = 0; k < COLUMNS; k++)
            matrix[i][k] /= pivot;
        for (size_t row = 0; row < COLUMNS; row++) {
            double factor = row == i ? 0 : matrix[row][i];
            matrix[row][i] -= factor;
            for (size_t k = 0; k < COLUMNS; k++)
                matrix[row][k] -= factor * matrix[i][k];
        }
    }
}

/* Equations 2 and 3 of Frantar et al. 2022, in doubles, with activation order and fixed scales:
 * round a column, spread its error through the inverse Hessian, and drop it from that inverse. */
static void textbook_gptq(const Hessian *hessian, const float *scales, size_t group,
                          double *weights)
{
    g_autofree double(*inverse)[COLUMNS] = g_malloc(sizeof(double[COLUMNS][COLUMNS]));
    for (size_t i = 0; i < (size_t)COLUMNS * COLUMNS; i++)
        inverse[i / COLUMNS][i % COLUMNS] = hessian->sums[i];
    invert(inverse);
    bool rounded[COLUMNS] = {false};
    for (size_t step = 0; step < COLUMNS; step++) {
        size_t q = COLUMNS;
        for (size_t i = 0; i < COLUMNS; i++)
            if (!rounded[i] &&
                (q == COLUMNS || hessian_diagonal(hessian, i) > hessian_diagonal(hessian, q)))
                q = i;
        rounded[q] = true;
        for (double *row = weights; row < weights + COUNT; row += COLUMNS) {
            double scale = scales[(size_t)(row + q - weights) / group];
            double value = scale * fmin(fmax(nearbyint(row[q] / scale), -8), 7);
            for (size_t k = 0; k < COLUMNS; k++)
                row[k] -= rounded[k] ? 0 : (row[q] - value) / inverse[q][q] * inverse[q][k];
            row[q] = value;
        }
        for (size_t i = 0; i < COLUMNS; i++)
            for (size_t k = 0; !rounded[i] && k < COLUMNS; k++)
                inverse[i][k] -= rounded[k] ? 0 : inverse[i][q] * inverse[q][k] / inverse[q][q];
    }
}

static void test_the_codes_are_those_of_the_paper_s_algorithm(void **state G_GNUC_UNUSED)
{
    const float damping = 0.01F;
    QuantScheme scheme = {.type = type_get(TYPE_INT4),
                          .bits = 4,
                          .levels = LEVELS_SYMMETRIC,
                          .granularity = PER_GROUP,
                          32,
                          type_get(TYPE_F32)};
    g_autofree float *weights = noise(COUNT, 6);
    Hessian hessian = correlated(COLUMNS);
    g_auto(DampedCholesky) cholesky = {0};
    QuantizedMatrix matrix = {0};
    quantized_matrix_init(&matrix, scheme.type, &scheme, (SharedScales){0}, 0, ROWS, COLUMNS);
    assert_true(damped_cholesky_find(&cholesky, &hessian, 1, 1, damping, &runtime, NULL));
    assert_true(gptq_solve(&(GptqSolver){.columns = &cholesky}, &matrix, weights, &runtime, NULL));

    g_autofree double *expected = g_new(double, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        expected[i] = weights[i];
    for (size_t i = 0; i < COLUMNS; i++)
        hessian.sums[i * (COLUMNS + 1)] =
            cholesky.damped_diagonal[i] * cholesky.median * (1 + damping);
    textbook_gptq(&hessian, matrix.scales, matrix.group, expected);

    /* Float32 may break a near tie the other way, and the rest of that row then differs. */
    quantized_matrix_decode(&matrix, 0, ROWS, weights);
    size_t equal_rows = 0;
    for (size_t row = 0; row < ROWS; row++) {
        bool equal = true;
        for (size_t i = row * COLUMNS; i < (row + 1) * COLUMNS; i++)
            equal &= fabs(weights[i] - expected[i]) < 1e-5;
        equal_rows += equal;
    }
    assert_in_range(equal_rows, ROWS - 2, ROWS);
    quantized_matrix_clear(&matrix);
    hessian_clear(&hessian);
}

static void test_rows_make_up_for_one_another(void **state G_GNUC_UNUSED)
{
    g_autofree float *weights = noise(COUNT, 4);
    Hessian columns = correlated(COLUMNS), rows = correlated(ROWS);
    g_auto(DampedCholesky) cholesky = {0};
    assert_true(damped_cholesky_find(&cholesky, &rows, 1, 1, 0.01F, &runtime, NULL));
    QuantizedMatrix matrix = {0};
    quantized_matrix_init(&matrix, type_get(TYPE_Q5_0), NULL, (SharedScales){0}, 0, ROWS, COLUMNS);
    round_with(&matrix, weights, &columns, NULL, true);
    double alone = cost_of(&matrix, weights, &rows, true);
    round_with(&matrix, weights, &columns, &cholesky, true);
    assert_true(cost_of(&matrix, weights, &rows, true) < 0.6 * alone);
    quantized_matrix_clear(&matrix);
    hessian_clear(&columns);
    hessian_clear(&rows);
}

static void test_a_shift_solves_the_damped_equations(void **state G_GNUC_UNUSED)
{
    enum { SIZE = 330, SIDES = 260 };
    Hessian hessian = correlated(SIZE);
    g_autofree float *cross_term = noise((size_t)SIZE * SIDES, 5);
    g_autofree float *shifts = g_new0(float, (size_t)SIZE *SIDES);
    g_auto(DampedCholesky) cholesky = {0};
    assert_true(damped_cholesky_find(&cholesky, &hessian, 10, 1, 0.25F, &runtime, NULL));
    assert_true(
        damped_cholesky_add_solution(&cholesky, cross_term, 0.5F, shifts, SIDES, &runtime, NULL));
    for (size_t i = 0; i < SIZE; i++) {
        hessian.sums[i * (SIZE + 1)] = cholesky.damped_diagonal[i] * cholesky.median * 1.25F;
        for (size_t side = 0; side < SIDES; side += 37) {
            float sum = 0;
            for (size_t k = 0; k < SIZE; k++)
                sum += hessian.sums[i * SIZE + k] * shifts[side * SIZE + k];
            assert_true(fabsf(sum - cross_term[i * SIDES + side] / 2) < 1e-4F);
        }
    }
    hessian_clear(&hessian);
}

static void test_damping_rises_and_at_worst_the_hessian_is_diagonal(void **state G_GNUC_UNUSED)
{
    const struct {
        float own, shared;
        bool diagonal;
    } cases[] = {{0, 0, false}, {1, 1.5F, false}, {1, 1e6F, true}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        float sums[] = {cases[i].own, cases[i].shared, cases[i].shared, cases[i].own};
        g_auto(DampedCholesky) cholesky = {0};
        assert_true(
            damped_cholesky_find(&cholesky, &(Hessian){2, sums}, 1, 1, 0.01F, &runtime, NULL));
        assert_int_equal(cholesky.diagonal, cases[i].diagonal);
        assert_true(cholesky.factor[0] > 0 && cholesky.factor[2] == 0 && cholesky.factor[3] > 0);
        assert_int_equal(cholesky.factor[1] != 0, i == 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_quantized_matrix_holds_what_the_encoder_writes),
        cmocka_unit_test(test_gptq_gains_in_every_block_type),
        cmocka_unit_test(test_vectors_are_rounded_alike_on_every_instruction_set),
        cmocka_unit_test(test_gptq_gains_in_the_integer_schemes),
        cmocka_unit_test(test_the_codes_are_those_of_the_paper_s_algorithm),
        cmocka_unit_test(test_rows_make_up_for_one_another),
        cmocka_unit_test(test_a_shift_solves_the_damped_equations),
        cmocka_unit_test(test_damping_rises_and_at_worst_the_hessian_is_diagonal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
