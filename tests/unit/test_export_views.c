/* Every range of rows of each transforming view, against the formula for its elements. */
#include "model/views/regroup.h"
#include "model/views/strided.h"
#include "model/views/transforms.h"

#include <glib/gstdio.h>
#include <setjmp.h>
#include <unistd.h>

#include <cmocka.h>

/* A stored F32 tensor whose elements are their own positions. */
typedef struct {
    Input *input;
    View *view;
} Counting;

static Counting counting_new(Shape shape)
{
    size_t count = shape_elements(&shape);
    g_autofree float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)i;
    g_autofree char *path = NULL;
    int descriptor = g_file_open_tmp(NULL, &path, NULL);
    assert_int_equal(write(descriptor, values, count * sizeof *values), count * sizeof *values);
    close(descriptor);
    Input *input = input_open(path, NULL);
    g_unlink(path);
    StoredTensor stored = {"counting", type_get(TYPE_F32), shape, 0};
    return (Counting){input, view_new_stored(input, &stored)};
}

static void counting_clear(Counting *counting)
{
    g_free(counting->view);
    input_close(counting->input);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Counting, counting_clear)

typedef size_t Expected(const View *view, size_t row, size_t column);

static void assert_range(const View *view, size_t first, size_t rows, Expected *expected)
{
    g_autofree float *found = g_new(float, rows * view->columns);
    assert_true(view_read(view, first, rows, found, NULL));
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < view->columns; column++)
            assert_true(found[row * view->columns + column] ==
                        (float)expected(view, first + row, column));
}

static void assert_every_range(const View *view, Expected *expected)
{
    for (size_t first = 0; first < view->rows; first++)
        for (size_t rows = 1; first + rows <= view->rows; rows++)
            assert_range(view, first, rows, expected);
}

static size_t interleaved_by_six(const View *view, size_t row, size_t column)
{
    static const size_t order[] = {0, 3, 1, 4, 2, 5};
    return (row / 6 * 6 + order[row % 6]) * view->columns + column;
}

static void test_interleaves_matrices_and_biases(void **state G_GNUC_UNUSED)
{
    const Shape shapes[] = {{2, {18, 5}}, {1, {18}}};
    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++) {
        g_auto(Counting) source = counting_new(shapes[i]);
        g_autofree View *view = view_new_interleaved(source.view, 6);
        assert_null(view->input);
        assert_every_range(view, interleaved_by_six);
    }
}

static size_t transposed(const View *view, size_t row, size_t column)
{
    return column * view->rows + row;
}

static void test_transposes(void **state G_GNUC_UNUSED)
{
    g_auto(Counting) source = counting_new((Shape){2, {37, 9}});
    g_autofree View *view = view_new_transposed(source.view);
    assert_true(shape_equal(&view->shape, &(Shape){2, {9, 37}}));
    assert_every_range(view, transposed);
}

/* A few columns of long rows are read on their own. */
static void test_transposes_long_rows(void **state G_GNUC_UNUSED)
{
    g_auto(Counting) source = counting_new((Shape){2, {37, 1500}});
    g_autofree View *view = view_new_transposed(source.view);
    assert_range(view, 0, 1, transposed);
    assert_range(view, 1400, 100, transposed);
    assert_range(view, 3, 1400, transposed);
}

static size_t one_more(const View *view, size_t row, size_t column)
{
    return row * view->columns + column + 1;
}

static void test_a_cut_can_be_copied_until_it_is_shifted(void **state G_GNUC_UNUSED)
{
    g_auto(Counting) source = counting_new((Shape){2, {7, 3}});
    g_autofree View *cut = view_new_first_rows(source.view, 5);
    g_autofree View *shifted = view_new_shifted(cut, 1);
    assert_ptr_equal(cut->input, source.input);
    assert_null(shifted->input);
    assert_int_equal(shifted->rows, 5);
    assert_every_range(shifted, one_more);
}

/* Of two groups of five rows, the second and third of each, and then the fourth of each. */
static size_t gathered(const View *view, size_t row, size_t column)
{
    static const size_t order[] = {1, 2, 6, 7, 3, 8};
    return order[row] * view->columns + column;
}

/* FP4 keeps its codes only through views that can be traced. */
static void test_gathered_runs_are_read_and_traced(void **state G_GNUC_UNUSED)
{
    g_auto(Counting) source = counting_new((Shape){2, {10, 3}});
    g_autofree View *view = view_new_gathered_runs(source.view, 2, 1, (uint64_t[]){2, 1}, 2);
    assert_int_equal(view->rows, 6);
    assert_every_range(view, gathered);
    static const size_t run_ends[] = {6, 6, 12, 12, 15, 18};
    for (size_t i = 0; i < 18; i++) {
        ViewRun run = view_trace(view, i, 18 - i);
        assert_ptr_equal(run.view, source.view);
        assert_int_equal(run.first, gathered(view, i / 3, i % 3));
        assert_int_equal(run.count, run_ends[i / 3] - i);
    }
}

/* From [2, 3, 4, 5] to [2, 5, 3, 4]. */
static size_t channels_first(const View *view G_GNUC_UNUSED, size_t row, size_t column)
{
    size_t filter = row / 15, channel = row / 3 % 5, height = row % 3;
    return ((filter * 3 + height) * 4 + column) * 5 + channel;
}

static void test_moves_channels_first(void **state G_GNUC_UNUSED)
{
    g_auto(Counting) source = counting_new((Shape){4, {2, 3, 4, 5}});
    g_autofree View *view = view_new_channels_first(source.view);
    assert_true(shape_equal(&view->shape, &(Shape){4, {2, 5, 3, 4}}));
    assert_every_range(view, channels_first);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_interleaves_matrices_and_biases),
        cmocka_unit_test(test_transposes),
        cmocka_unit_test(test_transposes_long_rows),
        cmocka_unit_test(test_a_cut_can_be_copied_until_it_is_shifted),
        cmocka_unit_test(test_gathered_runs_are_read_and_traced),
        cmocka_unit_test(test_moves_channels_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
