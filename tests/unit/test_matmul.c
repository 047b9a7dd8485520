/* Also built against oneDNN 3, by `./dev test --all`. */
#include "nn/matmul.h"

#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/time.h>

#include <cmocka.h>

enum { PADDING = 3, THREADS = 3 };

static float *noise(size_t count, guint32 seed)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(seed);
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)g_rand_double_range(chance, -1, 1);
    return values;
}

static Operand operand(size_t rows, size_t columns, bool transposed, guint32 seed)
{
    size_t stride = (transposed ? rows : columns) + PADDING;
    return (Operand){noise((transposed ? columns : rows) * stride, seed), stride, transposed};
}

static double element(Operand matrix, size_t row, size_t column)
{
    return matrix
        .values[matrix.transposed ? column * matrix.stride + row : row * matrix.stride + column];
}

static void assert_product(const Matmul *product, const float *before, double tolerance)
{
    for (size_t row = 0; row < product->rows; row++) {
        for (size_t column = 0; column < product->stride; column++) {
            size_t place = row * product->stride + column;
            bool inside = column < product->columns;
            double expected = inside && !product->accumulate ? 0 : before[place];
            for (size_t k = 0; inside && k < product->depth; k++)
                expected += element(product->left, row, k) * element(product->right, k, column);
            if (!(fabs(product->result[place] - expected) <= (inside ? tolerance : 0)))
                fail_msg("[%zu, %zu] is %g, not %g", row, column, product->result[place], expected);
        }
    }
}

/* The bits of `variant` transpose each operand and accumulate. */
static void check(size_t rows, size_t depth, size_t columns, unsigned variant, bool float32)
{
    size_t stride = columns + PADDING, size = rows * stride * sizeof(float);
    g_autofree float *before = noise(rows * stride, 3);
    g_autofree float *alone = g_memdup2(before, size), *together = g_memdup2(before, size);
    Matmul product = {rows,
                      depth,
                      columns,
                      operand(rows, depth, variant & 1, 1),
                      operand(depth, columns, variant & 2, 2),
                      alone,
                      stride,
                      variant & 4};
    Progress progress = {0};
    Runtime runtime = runtime_default(1, &progress);
    runtime.float32 = float32;
    assert_true(matmul(&runtime, &product, NULL));
    double exact = 1e-6 * (double)depth;
    assert_product(&product, before, matmul_uses_bf16(&runtime) ? 0.05 : exact);

    runtime.threads = THREADS;
    product.result = together;
    assert_true(matmul(&runtime, &product, NULL));
    assert_memory_equal(alone, together, size);

    memcpy(together, before, size);
    assert_true(matmul_here(&product, NULL));
    assert_product(&product, before, exact);
    g_free((float *)product.left.values);
    g_free((float *)product.right.values);
}

static void test_every_transposition_and_edge_of_a_tile(void **state G_GNUC_UNUSED)
{
    static const size_t shapes[][3] = {{1, 1, 1},    {1, 9, 300},   {7, 1, 5},     {40, 17, 1},
                                       {3, 33, 600}, {513, 19, 21}, {130, 5, 1100}};
    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++)
        for (unsigned variant = 0; variant < 8; variant++)
            check(shapes[i][0], shapes[i][1], shapes[i][2], variant, true);
}

static void test_bf16_where_the_cpu_has_it(void **state G_GNUC_UNUSED)
{
    if (!matmul_uses_bf16(&(Runtime){0}))
        skip();
    for (unsigned variant = 0; variant < 8; variant++)
        check(600, 33, 70, variant, false);
}

/* The identifiers of this process's threads, or NULL where the system does not list them. */
static GStrv list_threads(void)
{
    g_autoptr(GDir) tasks = g_dir_open("/proc/self/task", 0, NULL);
    if (!tasks)
        return NULL;
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (const char *name = g_dir_read_name(tasks); name; name = g_dir_read_name(tasks))
        g_strv_builder_add(names, name);
    return g_strv_builder_end(names);
}

static void test_products_reuse_the_pools_threads_and_start_no_others(void **state G_GNUC_UNUSED)
{
    check(513, 19, 1100, 2, true);
    g_auto(GStrv) first = list_threads();
    if (!first)
        skip();
    assert_int_equal(g_strv_length(first), THREADS);
    check(200, 200, 200, 2, true);
    g_auto(GStrv) second = list_threads();
    assert_true(g_strv_equal((const char *const *)first, (const char *const *)second));
}

static uintptr_t stack_place;
static volatile sig_atomic_t signals, strays;

static void note_stack(int signal_number G_GNUC_UNUSED)
{
    signals++;
    strays += stack_place - (uintptr_t)__builtin_frame_address(0) > 4 << 20;
}

static void test_a_signal_is_never_handled_on_a_kernels_own_stack(void **state G_GNUC_UNUSED)
{
    enum { ROWS = 512, DEPTH = 512, COLUMNS = 128 };
    g_autofree float *values = noise((size_t)ROWS * DEPTH, 1);
    g_autofree float *result = noise((size_t)ROWS * COLUMNS, 2);
    Matmul product = {ROWS,   DEPTH,   COLUMNS, {values, DEPTH, false}, {values, DEPTH, true},
                      result, COLUMNS, false};
    Progress progress = {0};
    Runtime runtime = runtime_default(1, &progress);
    runtime.float32 = true;
    stack_place = (uintptr_t)__builtin_frame_address(0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = note_stack}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    bool done = true;
    for (int i = 0; done && !strays && (i < 20 || signals < 20); i++)
        done = matmul(&runtime, &product, NULL) && matmul_here(&product, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_true(done);
    assert_int_equal(strays, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_transposition_and_edge_of_a_tile),
        cmocka_unit_test(test_bf16_where_the_cpu_has_it),
        cmocka_unit_test(test_products_reuse_the_pools_threads_and_start_no_others),
        cmocka_unit_test(test_a_signal_is_never_handled_on_a_kernels_own_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
