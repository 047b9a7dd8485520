/* Converting a whole tensor above 4 GiB takes long, so this takes only its last slice through. */
#include "scratch.h"

#include "base/spill.h"
#include "encode/encoding.h"

enum { COLUMNS = 1 << 13, ROWS = (1 << 17) + 1 };

static void test_the_last_slice_lies_past_4_gib(void **state G_GNUC_UNUSED)
{
    StoredTensor stored = {
        .name = "w", .type = type_get(TYPE_F32), .shape = {.rank = 2, .dims = {ROWS, COLUMNS}}};
    uint64_t bytes = type_bytes(stored.type, shape_elements(&stored.shape));
    assert_true(bytes > UINT32_MAX);
    const float last = 1 + 0x1p-9F;
    Spill file = {-1, NULL, "weights"};
    assert_int_equal(spill_open(&file, "large", bytes), 0);
    assert_true(spill_write(&file, bytes - sizeof last, &last, sizeof last, NULL));
    spill_close(&file);

    g_autoptr(Input) input = input_open("large", NULL);
    g_autofree View *view = view_new_stored(input, &stored);
    Slice slice = slice_at(view, slice_count(view) - 1);
    assert_int_equal(slice.first_row + slice.rows, ROWS);

    g_autoptr(GArray) no_factors = g_array_new(FALSE, FALSE, sizeof(double));
    Model model = {.merged_factors = no_factors};
    Export export = {.model = &model, .tensors = &(ExportTensor){.view = view}};
    g_autoptr(Encoder) encoder =
        encoder_new(&export, NULL, &(FormatTarget){.format = format_named("gguf")});
    TensorEncoding encoding;
    Scratch scratch = {0};
    assert_true(encoding_start(&encoding, encoder, 0, type_get(TYPE_BF16), &scratch, NULL));
    ErrorStats stats = {0};
    assert_true(encoding_run(&encoding, slice, &scratch, &stats, NULL));
    scratch_clear(&scratch);
    assert_true(stats.peak == last && stats.peak_error == 0x1p-9F);
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(test_the_last_slice_lies_past_4_gib)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
