/* Safetensors headers, and the JSON scanning under them. */
#include "scratch.h"

#include "base/json_scan.h"
#include "container/safetensors/read.h"

#include <string.h>

/* The texts below use ' for JSON's quotation mark. */
static char *as_json(const char *text)
{
    return g_strdelimit(g_strdup(text), "'", '"');
}

static Input *written(const char *header, size_t data_size)
{
    g_autofree char *text = as_json(header);
    scratch_write_safetensors("a", text, NULL, data_size);
    return input_open("a", NULL);
}

static void what_the_reference_library_accepts_is_read(void **state G_GNUC_UNUSED)
{
    g_autoptr(Input) input =
        written(" { 'late' : {'dtype':'BF16', 'shape':[2,3], 'data_offsets':[1,13], 'more':[{}]},\n"
                "'__metadata__':{'format':'pt'},"
                "'caf\\u00e9':{'dtype':'BOOL','shape':[],'data_offsets':[0,1]},"
                "'empty':{'dtype':'F32','shape':[0,4],'data_offsets':[1,1]}}   ",
                13);
    g_autoptr(Header) header = safetensors_read(input, NULL);
    assert_int_equal(header->tensors->len, 3);
    const StoredTensor *late = header_tensor(header, 0);
    assert_ptr_equal(late->type, type_get(TYPE_BF16));
    assert_string_equal(shape_text(&late->shape).text, "2x3");
    assert_int_equal(late->offset, input->size - 12);
    assert_string_equal(header_tensor(header, 1)->name, "caf\xc3\xa9");
    assert_int_equal(header_tensor(header, 1)->shape.rank, 0);
    assert_int_equal(stored_tensor_bytes(header_tensor(header, 2)), 0);
}

#define ENTRY(shape, offsets) "{'dtype':'F32','shape':" shape ",'data_offsets':" offsets "}"

static void each_fault_is_named(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *header;
        const char *words;
    } cases[] = {
        {"{'w':" ENTRY("[3]", "[0,8]") "}", "8 bytes, smaller than the 12"},
        {"{'w':" ENTRY("[1]", "[0,8]") "}", "8 bytes, larger than the 4"},
        {"{'w':" ENTRY("[3]", "[0,12]") "}", "cut short"},
        {"{'w':" ENTRY("[1]", "[0,4]") "}", "4 B of stray data"},
        {"{'w':" ENTRY("[1]", "[4,8]") "}", "a gap of 4 B"},
        {"{'v':" ENTRY("[2]", "[0,8]") ",'w':" ENTRY("[1]", "[4,8]") "}", "w overlaps v"},
        {"{'w':" ENTRY("[2]", "[8,0]") "}", "not a range"},
        {"{'w':" ENTRY("[2]", "[0]") "}", "not a range"},
        {"{'w':" ENTRY("[2]", "[0,99999999999999999999]") "}", "list of sizes expected"},
        {"{'w':" ENTRY("[-2]", "[0,8]") "}", "shape of tensor w"},
        {"{'w':" ENTRY("[1,1,1,1,1,1,1,1,2]", "[0,8]") "}", "up to 8 sizes"},
        {"{'w':" ENTRY("[4294967296,4294967296]", "[0,0]") "}", "impossible shape"},
        {"{'w':{'dtype':'Q4_0','shape':[32],'data_offsets':[0,18]}}", "unknown dtype Q4_0"},
        {"{'w':{}}", "no dtype"},
        {"{'w':{'dtype':'F32'}}", "no shape"},
        {"{'w':3}", "'{' expected"},
        {"{'w':" ENTRY("[2.0]", "[0,8]") "}", "shape of tensor w"},
        {"{'a\\u0000b':" ENTRY("[2]", "[0,8]") "}", "a NUL after \"a\""},
        {"{'a\xff':" ENTRY("[2]", "[0,8]") "}", "cannot be read as JSON in UTF-8"},
        {"{'w':" ENTRY("[2]", "[0,8]") ",}", "'\"' expected"},
        {"{'w':" ENTRY("[2]", "[0,8]"), "',' expected"},
        {"{'w':" ENTRY("[2]", "[0,8]") "}x", "more follows"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Input) input = written(cases[i].header, 8);
        GError *error = NULL;
        assert_null(safetensors_read(input, &error));
        assert_error_says(&error, cases[i].words);
    }
}

static void long_metadata_is_refused(void **state G_GNUC_UNUSED)
{
    g_autofree char *padding = g_strnfill(16 << 20, ' ');
    g_autofree char *header = g_strconcat("{'__metadata__':{'a':'", padding, "'}}", NULL);
    g_autoptr(Input) input = written(header, 0);
    GError *error = NULL;
    assert_null(safetensors_read(input, &error));
    assert_error_says(&error, "past the limit");
}

static json_t *scanned(const char *text, GError **error)
{
    g_autoptr(GBytes) contents = g_bytes_new_take(as_json(text), strlen(text));
    return json_scan_file("f.json", contents, error);
}

static void json_may_hold_nul_keys_and_huge_integers(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_t) document = scanned("{'vocab': {'\\u0000': 1, '': 2, 'a\\u0000': 3}, 'list': "
                                         "[4, 1000000000000000019884624838656, '\\u0000']}",
                                         NULL);
    const json_t *vocabulary = json_object_get(document, "vocab");
    assert_int_equal(json_integer_value(json_object_getn(vocabulary, "\0", 1)), 1);
    assert_int_equal(json_integer_value(json_object_get(vocabulary, "")), 2);
    assert_int_equal(json_integer_value(json_object_getn(vocabulary, "a\0", 2)), 3);
    const json_t *list = json_object_get(document, "list");
    assert_int_equal(json_integer_value(json_array_get(list, 0)), 4);
    assert_true(json_real_value(json_array_get(list, 1)) == 1e30);
    assert_int_equal(json_string_length(json_array_get(list, 2)), 1);
}

static void json_mistakes_have_a_line_and_column(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        {"", "f.json:1:1:"},
        {"{\n'\xc3\xa9': ?}", "f.json:2:6:"},
        {"{'\\u0000': 1,\r\n\r\n 'b': ]}", "f.json:3:7:"},
        {"{}\n x", "f.json:2:2:"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        GError *error = NULL;
        assert_null(scanned(cases[i][0], &error));
        assert_error_says(&error, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(what_the_reference_library_accepts_is_read),
        scratch_test(each_fault_is_named),
        scratch_test(long_metadata_is_refused),
        cmocka_unit_test(json_may_hold_nul_keys_and_huge_integers),
        cmocka_unit_test(json_mistakes_have_a_line_and_column),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
