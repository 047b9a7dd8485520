#include "export/export.h"
#include "model/source/demo.h"
#include "quant/codec.h"

#include <setjmp.h>

#include <cmocka.h>

static float *read_whole(const View *view)
{
    float *weights = g_new(float, shape_elements(&view->shape));
    assert_true(view_read(view, 0, view->rows, weights, NULL));
    return weights;
}

/* The digest pins the weights across machines and compilers. */
static void test_weights_never_change(void **state G_GNUC_UNUSED)
{
    g_autoptr(Model) model = demo_new();
    g_autoptr(GChecksum) digest = g_checksum_new(G_CHECKSUM_MD5);
    for (size_t i = 0; i < model->tensor_count; i++) {
        const View *view = model->tensors[i].view;
        g_autofree float *row = g_new(float, view->columns);
        assert_true(view_read(view, view->rows - 1, 1, row, NULL));
        g_checksum_update(digest, (const guchar *)row, (gssize)(view->columns * sizeof *row));
    }
    assert_string_equal(g_checksum_get_string(digest), "c61a094914b8e09053a7cf1a59835ac7");
}

static void test_a_row_is_the_same_alone_and_is_exact_in_bf16(void **state G_GNUC_UNUSED)
{
    g_autoptr(Model) model = demo_new();
    const View *view = model_find(model, "model.layers.3.self_attn.v_proj.weight")->view;
    g_autofree float *whole = read_whole(view);
    g_autofree float *row = g_new(float, view->columns);
    g_autofree void *bytes = g_malloc(type_bytes(view->type, view->columns));
    assert_true(view_read(view, 77, 1, row, NULL));
    codec_encode(view->type, row, 1, view->columns, NULL, bytes);
    codec_decode(view->type, bytes, view->columns, row);
    assert_memory_equal(row, whole + 77 * view->columns, view->columns * sizeof *row);
}

static double relative_error(const Model *model, const char *name)
{
    const Type *type = type_get(TYPE_Q4_K);
    const View *view = model_find(model, name)->view;
    size_t count = shape_elements(&view->shape);
    g_autofree float *weights = read_whole(view);
    g_autofree float *decoded = g_new(float, count);
    g_autofree void *blocks = g_malloc(type_bytes(type, count));
    codec_encode(type, weights, view->rows, view->columns, NULL, blocks);
    codec_decode(type, blocks, count, decoded);
    double error = 0;
    double energy = 0;
    for (size_t i = 0; i < count; i++) {
        error += (weights[i] - decoded[i]) * (weights[i] - decoded[i]);
        energy += weights[i] * weights[i];
    }
    return error / energy;
}

static void test_errors_differ_by_role_and_depth(void **state G_GNUC_UNUSED)
{
    g_autoptr(Model) model = demo_new();
    double first_down = relative_error(model, "model.layers.0.mlp.down_proj.weight");
    double middle_down = relative_error(model, "model.layers.4.mlp.down_proj.weight");
    double middle_up = relative_error(model, "model.layers.4.mlp.up_proj.weight");
    assert_true(first_down > 1.05 * middle_down);
    assert_true(middle_down > 1.3 * middle_up);
}

static void test_exports_as_a_synthetic_llama(void **state G_GNUC_UNUSED)
{
    g_autoptr(Model) model = demo_new();
    g_autoptr(Export) export = export_gguf(model, NULL);
    assert_non_null(export);
    assert_int_equal(export->engines, ENGINE_LLAMA_CPP);
    assert_null(export->pre_tokenizer_problem);
    assert_int_equal(export->warnings->len, 0);
    assert_int_equal(export->tensor_count, model->tensor_count);
    assert_false(export->tensors[0].tied);
    assert_ptr_equal(export->tensors[0].view, model_find(model, "model.embed_tokens.weight")->view);
    g_autofree char *description = gguf_get_string(export->metadata, "general.description");
    assert_true(g_str_has_prefix(description, "A synthetic model"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_weights_never_change),
        cmocka_unit_test(test_a_row_is_the_same_alone_and_is_exact_in_bf16),
        cmocka_unit_test(test_errors_differ_by_role_and_depth),
        cmocka_unit_test(test_exports_as_a_synthetic_llama),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
