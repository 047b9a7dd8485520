/* Importance matrices in both layouts. */
#include "scratch.h"

#include "container/gguf/put.h"
#include "container/imatrix.h"

#include <math.h>

/* One entry, "w", of two experts with two columns each. */
static void write_gguf_layout(const float sums[4], const float *counts, uint64_t count_total)
{
    g_autoptr(GgufMetadata) metadata = gguf_metadata_new();
    gguf_set_strings(metadata, "imatrix.datasets", &(GgufString){"wiki", 4}, 1);
    gguf_set_u32(metadata, "imatrix.chunk_count", 5);
    StoredTensor tensors[] = {{"w.in_sum2", type_get(TYPE_F32), {2, {2, 2}}, 0},
                              {"w.counts", type_get(TYPE_F32), {2, {count_total, 1}}, 0}};
    scratch_write_gguf("i", metadata, tensors, counts ? 2 : 1, (const void *[]){sums, counts});
}

static void write_legacy_layout(const float sums[4], uint32_t calls, bool with_trailer)
{
    GString *out = g_string_new(NULL);
    gguf_put_u32(out, 1);
    gguf_put_u32(out, 1);
    g_string_append(out, "w");
    gguf_put_u32(out, calls);
    gguf_put_u32(out, 4);
    g_string_append_len(out, (const char *)sums, 4 * sizeof(float));
    if (with_trailer) {
        gguf_put_u32(out, 5);
        gguf_put_u32(out, 4);
        g_string_append(out, "wiki");
    }
    scratch_write("i", out->str, out->len);
    g_string_free(out, TRUE);
}

static void assert_expert(const Imatrix *imatrix, uint64_t expert, float first, float second)
{
    float importance[2];
    assert_true(imatrix_read(imatrix, imatrix_find(imatrix, "w"), expert, 2, importance, NULL));
    assert_memory_equal(importance, ((float[]){first, second}), sizeof importance);
}

static void assert_refused(const char *words)
{
    GError *error = NULL;
    assert_null(imatrix_open("i", &error));
    assert_error_says(&error, words);
}

static void each_expert_has_its_own_count(void **state G_GNUC_UNUSED)
{
    write_gguf_layout((float[]){0, 0, 12, 0}, (float[]){0, 4}, 2);
    g_autoptr(Imatrix) imatrix = imatrix_open("i", NULL);
    assert_string_equal(imatrix->dataset, "wiki");
    assert_int_equal(imatrix->chunk_count, 5);
    assert_null(imatrix_find(imatrix, "w.in_sum2"));
    assert_int_equal(imatrix_find(imatrix, "w")->length, 4);
    assert_int_equal(imatrix_find(imatrix, "w")->unreached, 1);
    assert_expert(imatrix, 0, 1, 1);
    assert_expert(imatrix, 1, 3, 0);
}

static void experts_may_share_a_count(void **state G_GNUC_UNUSED)
{
    write_gguf_layout((float[]){2, 4, 6, 8}, (float[]){2}, 1);
    g_autoptr(Imatrix) imatrix = imatrix_open("i", NULL);
    assert_expert(imatrix, 1, 3, 4);
}

static void legacy_sums_are_divided_by_the_calls(void **state G_GNUC_UNUSED)
{
    write_legacy_layout((float[]){2, 4, 6, 8}, 2, true);
    g_autoptr(Imatrix) imatrix = imatrix_open("i", NULL);
    assert_string_equal(imatrix->dataset, "wiki");
    assert_int_equal(imatrix->chunk_count, 5);
    assert_expert(imatrix, 0, 1, 2);
    assert_expert(imatrix, 1, 3, 4);
}

static void the_oldest_files_have_no_calls_and_no_trailer(void **state G_GNUC_UNUSED)
{
    write_legacy_layout((float[]){2, 4, 6, 8}, 0, false);
    g_autoptr(Imatrix) imatrix = imatrix_open("i", NULL);
    assert_null(imatrix->dataset);
    assert_int_equal(imatrix->chunk_count, 0);
    assert_expert(imatrix, 1, 6, 8);
}

static void rows_of_another_length_are_refused(void **state G_GNUC_UNUSED)
{
    write_legacy_layout((float[]){2, 4, 6, 8}, 1, true);
    g_autoptr(Imatrix) imatrix = imatrix_open("i", NULL);
    float importance[3];
    GError *error = NULL;
    assert_false(imatrix_read(imatrix, imatrix_find(imatrix, "w"), 0, 3, importance, &error));
    assert_error_says(&error, "entry w has 4 values, where the rows have 3");
}

static void bad_files_are_refused(void **state G_GNUC_UNUSED)
{
    write_legacy_layout((float[]){1, 1, NAN, 1}, 1, true);
    assert_refused("entry w holds a NaN value at position 2");
    write_gguf_layout((float[]){1, INFINITY, 1, 1}, (float[]){1, 1}, 2);
    assert_refused("entry w holds an infinite value at position 1");
    write_gguf_layout((float[]){1, 1, 1, 1}, (float[]){1, -1}, 2);
    assert_refused("entry w holds a negative value");
    write_gguf_layout((float[]){1, 1, 1, 1}, (float[]){1, 1, 1}, 3);
    assert_refused("4 sums for 3 counts");
    write_gguf_layout((float[]){1, 1, 1, 1}, NULL, 0);
    assert_refused("no counts");
    scratch_write_text("i", "Some calibration text, given by mistake.");
    assert_refused("not an importance matrix");
    scratch_write_text("i", "version https://git-lfs.github.com/spec/v1\n");
    assert_refused("Git LFS pointer");
    scratch_write("i", "\1\0\0\0\1\0\0\0w\1\0\0\0\4\0\0\0", 17);
    assert_refused("cut short");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(each_expert_has_its_own_count),
        scratch_test(experts_may_share_a_count),
        scratch_test(legacy_sums_are_divided_by_the_calls),
        scratch_test(the_oldest_files_have_no_calls_and_no_trailer),
        scratch_test(rows_of_another_length_are_refused),
        scratch_test(bad_files_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
