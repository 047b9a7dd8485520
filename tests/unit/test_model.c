/* Stored views, the table of tensors, and a model's name and companions. */
#include "scratch.h"

#include "model/model.h"
#include "model/shard_name.h"
#include "quant/codec.h"

#include <string.h>
#include <unistd.h>

#define ONE_TENSOR "{\"w\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,8]}}"

static Model *open_gguf(StoredTensor *tensors, size_t count, const void *const *data)
{
    g_autoptr(GgufMetadata) metadata = gguf_metadata_new();
    scratch_write_gguf("a.gguf", metadata, tensors, count, data);
    return model_open("a.gguf", NULL);
}

static void assert_rows(TypeId type, Shape shape, uint64_t rows, size_t columns)
{
    View view;
    view_init(&view, NULL, &shape, type_get(type));
    assert_int_equal(view.rows, rows);
    assert_int_equal(view.columns, columns);
}

static void every_shape_is_seen_as_rows(void **state G_GNUC_UNUSED)
{
    assert_rows(TYPE_F32, (Shape){0}, 1, 1);
    assert_rows(TYPE_F32, (Shape){1, {64}}, 64, 1);
    assert_rows(TYPE_Q8_0, (Shape){1, {64}}, 2, 32);
    assert_rows(TYPE_F16, (Shape){3, {2, 3, 5}}, 6, 5);
    assert_rows(TYPE_F16, (Shape){2, {0, 5}}, 0, 5);
    assert_rows(TYPE_F16, (Shape){2, {5, 0}}, 0, 1);
}

static void rows_read_in_pieces_equal_the_whole_decoded(void **state G_GNUC_UNUSED)
{
    enum { ROWS = 400, COLUMNS = 768, COUNT = ROWS * COLUMNS, FIRST = 7 };
    g_autofree float *weights = g_new(float, COUNT);
    g_autofree float *decoded = g_new(float, COUNT);
    g_autofree float *read = g_new(float, COUNT);
    g_autofree void *blocks = g_new(float, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        weights[i] = (float)(i * 7919 % 1009) / 500 - 1;

    for (TypeId id = 0; id < TYPE_ENCODED_COUNT; id++) {
        StoredTensor tensor = {"w", type_get(id), {2, {ROWS, COLUMNS}}, 0};
        codec_encode(tensor.type, weights, ROWS, COLUMNS, NULL, blocks);
        codec_decode(tensor.type, blocks, COUNT, decoded);
        g_autoptr(Model) model = open_gguf(&tensor, 1, (const void *[]){blocks});
        assert_true(view_read(model->tensors[0].view, FIRST, ROWS - FIRST, read, NULL));
        assert_memory_equal(read, decoded + FIRST * COLUMNS,
                            (ROWS - FIRST) * COLUMNS * sizeof *read);
    }
}

static void the_last_row_of_a_tensor_above_4_gib_is_read(void **state G_GNUC_UNUSED)
{
    enum { ROWS = (1 << 21) + 1, COLUMNS = 2048 };
    StoredTensor tensor = {"w", type_get(TYPE_BF16), {2, {ROWS, COLUMNS}}, 0};
    g_autoptr(Model) model = open_gguf(&tensor, 1, NULL);
    assert_int_equal(model->weight_bytes, UINT64_C(2) * ROWS * COLUMNS);
    uint16_t three = 0x4040;
    scratch_patch("a.gguf", tensor.offset + model->weight_bytes - 2, &three, 2);
    float row[COLUMNS];
    assert_true(view_read(model->tensors[0].view, ROWS - 1, 1, row, NULL));
    assert_true(row[0] == 0 && row[COLUMNS - 1] == 3);
}

static void a_file_that_shrinks_gives_an_error(void **state G_GNUC_UNUSED)
{
    StoredTensor tensor = {"w", type_get(TYPE_F16), {2, {2, 32}}, 0};
    g_autoptr(Model) model = open_gguf(&tensor, 1, NULL);
    assert_int_equal(truncate("a.gguf", (off_t)tensor.offset + 64), 0);
    float row[32];
    GError *error = NULL;
    assert_false(view_read(model->tensors[0].view, 1, 1, row, &error));
    assert_error_says(&error, "a.gguf: the file is cut short");
}

static void tensors_are_sorted_found_and_totalled(void **state G_GNUC_UNUSED)
{
    StoredTensor tensors[] = {{"blk.10", type_get(TYPE_F16), {1, {64}}, 0},
                              {"blk.2", type_get(TYPE_F32), {1, {96}}, 0},
                              {"blk.02", type_get(TYPE_F16), {1, {64}}, 0}};
    g_autoptr(Model) model = open_gguf(tensors, 3, NULL);
    assert_ptr_equal(model_find(model, "blk.2"), &model->tensors[0]);
    assert_ptr_equal(model_find(model, "blk.02"), &model->tensors[1]);
    assert_ptr_equal(model_find(model, "blk.10"), &model->tensors[2]);
    assert_null(model_find(model, "blk.3"));
    assert_int_equal(model->weight_count, 224);
    assert_int_equal(model->weight_bytes, 640);
    assert_ptr_equal(model_main_type(model), type_get(TYPE_F16));
}

static void assert_named(const char *path, const char *name)
{
    g_autoptr(Model) model = model_open(path, NULL);
    assert_string_equal(model ? model->name : "(not opened)", name);
}

static void the_name_does_not_depend_on_the_spelling(void **state G_GNUC_UNUSED)
{
    assert_int_equal(g_mkdir_with_parents("models--owner--Tiny-1B/snapshots/0123", 0755), 0);
    scratch_write_safetensors("models--owner--Tiny-1B/snapshots/0123/model.safetensors", ONE_TENSOR,
                              NULL, 8);
    assert_named("models--owner--Tiny-1B/snapshots/0123", "Tiny-1B");
    scratch_write_safetensors("flux.1-dev.safetensors", ONE_TENSOR, NULL, 8);
    assert_named("./flux.1-dev.safetensors", "flux.1-dev");

    assert_int_equal(mkdir("demo", 0755) || symlink("demo", "link") || chdir("demo"), 0);
    scratch_write_safetensors("weights.safetensors", ONE_TENSOR, NULL, 8);
    scratch_write_text("config.json", "{}");
    const char *const paths[] = {".", "./", "../demo/", "../link", "weights.safetensors"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
        assert_named(paths[i], "demo");
}

static void companions_are_read_beside_the_config(void **state G_GNUC_UNUSED)
{
    scratch_write_safetensors("model.safetensors", ONE_TENSOR, NULL, 8);
    scratch_write_text("config.json", "\xef\xbb\xbf{\"model_type\": \"llama\"}");
    scratch_write_text("template.jinja", "\xef\xbb\xbf<|user|>");
    scratch_write_text("list.json", "[]");
    assert_int_equal(symlink("gone", "dangling.json"), 0);
    g_autoptr(Model) model = model_open("model.safetensors", NULL);
    assert_string_equal(model->architecture, "llama");

    g_autoptr(GBytes) contents = NULL;
    assert_true(model_read_file(model, "template.jinja", &contents, NULL));
    assert_string_equal(g_bytes_get_data(contents, NULL), "<|user|>");
    json_t *document;
    GError *error = NULL;
    assert_true(model_read_json(model, "absent.json", &document, &error));
    assert_null(document);
    assert_false(model_read_json(model, "list.json", &document, &error));
    assert_error_says(&error, "list.json:1:1: is not a JSON object");
    assert_false(model_read_json(model, "dangling.json", &document, &error));
    assert_error_says(&error, "dangling.json: cannot open");
}

static void shard_names_give_their_siblings(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][3] = {
        {"a/m-00002-of-00012.gguf", "m", "a/m-00001-of-00012.gguf"},
        {"m-00012-of-000163.safetensors", "m", "m-00001-of-000163.safetensors"},
        {"m-12-of-12.fp16.safetensors", "m", "m-1-of-12.fp16.safetensors"},
        {"a-1-of-2/m.v1.gguf", "m.v1", "a-1-of-2/m.v1.gguf"},
        {"best-of-3.gguf", "best-of-3", "best-of-3.gguf"},
        {"m-4-of-3", "m-4-of-3", "m-4-of-3"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        ShardName name = shard_name_parse(cases[i][0]);
        g_autofree char *stem = shard_name_stem(&name);
        g_autofree char *first = shard_name_sibling(&name, 1);
        assert_string_equal(stem, cases[i][1]);
        assert_string_equal(first, cases[i][2]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_shape_is_seen_as_rows),
        scratch_test(rows_read_in_pieces_equal_the_whole_decoded),
        scratch_test(the_last_row_of_a_tensor_above_4_gib_is_read),
        scratch_test(a_file_that_shrinks_gives_an_error),
        scratch_test(tensors_are_sorted_found_and_totalled),
        scratch_test(the_name_does_not_depend_on_the_spelling),
        scratch_test(companions_are_read_beside_the_config),
        cmocka_unit_test(shard_names_give_their_siblings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
