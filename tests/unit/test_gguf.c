/* GGUF metadata, and headers written and read back. */
#include "scratch.h"

#include "container/gguf/read.h"

#include <string.h>
#include <unistd.h>

static void assert_described(const GgufMetadata *metadata, const char *key, const char *expected)
{
    g_autofree char *text = gguf_field_describe(gguf_find(metadata, key));
    assert_string_equal(text, expected);
}

static GgufMetadata *sample_metadata(void)
{
    GgufMetadata *metadata = gguf_metadata_new();
    gguf_set_string(metadata, "name", "tiny");
    gguf_set_u32(metadata, "count", 7);
    gguf_set_f32(metadata, "epsilon", 1e-5F);
    gguf_set_bool(metadata, "flag", true);
    gguf_set_numbers(metadata, "heads", GGUF_I32, (int32_t[]){12, 4}, 2);
    gguf_set_numbers(metadata, "none", GGUF_U32, NULL, 0);
    gguf_set_strings(metadata, "tokens", (GgufString[]){{"one", 3}, {"\0", 1}, {"", 0}}, 3);
    gguf_append(metadata, "negative", GGUF_I16, g_bytes_new(&(int16_t){-3}, 2));
    gguf_append(metadata, "wide", GGUF_U64, g_bytes_new(&(uint64_t){UINT64_MAX}, 8));
    return metadata;
}

static void values_are_read_by_kind(void **state G_GNUC_UNUSED)
{
    g_autoptr(GgufMetadata) metadata = sample_metadata();
    assert_int_equal(gguf_get_count(metadata, "count", 99), 7);
    assert_int_equal(gguf_get_count(metadata, "heads", 99), 12);
    const char *const not_counts[] = {"absent", "name", "epsilon", "flag", "none", "negative"};
    for (size_t i = 0; i < G_N_ELEMENTS(not_counts); i++)
        assert_int_equal(gguf_get_count(metadata, not_counts[i], 99), 99);

    g_autofree char *first_token = gguf_get_string(metadata, "tokens");
    assert_string_equal(first_token, "one");
    assert_null(gguf_get_string(metadata, "count"));

    assert_described(metadata, "name", "tiny");
    assert_described(metadata, "epsilon", "1e-05");
    assert_described(metadata, "flag", "true");
    assert_described(metadata, "tokens", "[3 string values]");
    assert_described(metadata, "none", "[0 u32 values]");
    assert_described(metadata, "negative", "-3");
    assert_described(metadata, "wide", "18446744073709551615");
}

static void a_copy_changes_alone_and_keeps_its_order(void **state G_GNUC_UNUSED)
{
    g_autoptr(GgufMetadata) original = sample_metadata();
    g_autoptr(GgufMetadata) copy = gguf_metadata_copy(original);
    gguf_set_string(copy, "count", "seven");
    gguf_remove(copy, "name");
    gguf_remove(copy, "absent");
    assert_int_equal(copy->fields->len, original->fields->len - 1);
    assert_ptr_equal(copy->fields->pdata[0], gguf_find(copy, "count"));
    assert_described(copy, "count", "seven");
    assert_described(original, "count", "7");
}

static void a_header_has_the_specified_bytes(void **state G_GNUC_UNUSED)
{
    static const char expected[96] = "GGUF\3\0\0\0\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0"
                                     "\1\0\0\0\0\0\0\0k\4\0\0\0\7\0\0\0"
                                     "\1\0\0\0\0\0\0\0w\2\0\0\0\40\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0"
                                     "\10\0\0\0\0\0\0\0\0\0\0\0";
    g_autoptr(GgufMetadata) metadata = gguf_metadata_new();
    gguf_set_u32(metadata, "k", 7);
    StoredTensor tensor = {"w", type_get(TYPE_Q8_0), {2, {3, 32}}, 0};
    assert_int_equal(scratch_place(metadata, &tensor, 1), 96 + 128);
    assert_int_equal(tensor.offset, 96);
    g_autoptr(GBytes) header = gguf_header(metadata, &tensor, 1);
    assert_int_equal(g_bytes_get_size(header), sizeof expected);
    assert_memory_equal(g_bytes_get_data(header, NULL), expected, sizeof expected);
}

static void what_is_written_is_read_back(void **state G_GNUC_UNUSED)
{
    g_autoptr(GgufMetadata) metadata = sample_metadata();
    /* Many times the reader's buffer, so that fields straddle its edges. */
    enum { TOKENS = 50000 };
    g_autofree GgufString *tokens = g_new(GgufString, TOKENS);
    for (size_t i = 0; i < TOKENS; i++)
        tokens[i] = (GgufString){"abcdefghijkl", i % 13};
    gguf_set_strings(metadata, "tokens", tokens, TOKENS);
    StoredTensor tensors[] = {{"scalar", type_get(TYPE_F32), {0}, 0},
                              {"empty", type_get(TYPE_F16), {2, {0, 5}}, 0},
                              {"above 4 GiB", type_get(TYPE_BF16), {2, {1 << 16, 1 << 16}}, 0},
                              {"experts", type_get(TYPE_Q4_K), {3, {2, 3, 256}}, 0}};
    scratch_write_gguf("a", metadata, tensors, G_N_ELEMENTS(tensors), NULL);

    g_autoptr(Input) input = input_open("a", NULL);
    g_autoptr(Header) header = gguf_read(input, NULL);
    assert_int_equal(header->tensors->len, G_N_ELEMENTS(tensors));
    for (size_t i = 0; i < G_N_ELEMENTS(tensors); i++) {
        const StoredTensor *read = header_tensor(header, i);
        assert_string_equal(read->name, tensors[i].name);
        assert_ptr_equal(read->type, tensors[i].type);
        assert_true(shape_equal(&read->shape, &tensors[i].shape));
        assert_int_equal(read->offset, tensors[i].offset);
    }
    g_autoptr(GBytes) written = gguf_header(metadata, tensors, G_N_ELEMENTS(tensors));
    g_autoptr(GBytes) rewritten = gguf_header(header->metadata, tensors, G_N_ELEMENTS(tensors));
    assert_true(g_bytes_equal(written, rewritten));
}

static bool reads(const char *path, GError **error)
{
    g_autoptr(Input) input = input_open(path, NULL);
    g_autoptr(Header) header = gguf_read(input, error);
    return header != NULL;
}

static void every_prefix_of_a_file_is_cut_short(void **state G_GNUC_UNUSED)
{
    g_autoptr(GgufMetadata) metadata = sample_metadata();
    StoredTensor tensor = {"w", type_get(TYPE_F32), {1, {8}}, 0};
    scratch_write_gguf("a", metadata, &tensor, 1, NULL);
    for (off_t size = (off_t)tensor.offset + 31; size >= 4; size--) {
        assert_int_equal(truncate("a", size), 0);
        GError *error = NULL;
        assert_false(reads("a", &error));
        assert_error_says(&error, "cut short");
    }
}

static void each_damaged_field_is_named(void **state G_GNUC_UNUSED)
{
    /* Offsets are those of the file below: keys at 24 and 53, tensors at 70 and 111. */
    static const struct {
        uint64_t offset, value;
        size_t width;
        const char *words;
    } cases[] = {
        {4, 1, 4, "version 1"},
        {4, 3 << 24, 4, "big-endian"},
        {8, 500001, 8, "500001 tensors, past the limit"},
        {16, 16385, 8, "16385 keys, past the limit"},
        {24, 65536, 8, "65536 bytes in a key"},
        {32, 0xff, 1, "not UTF-8"},
        {33, 13, 4, "unknown value type 13"},
        {37, GGUF_ARRAY, 4, "array of arrays"},
        {41, UINT64_MAX, 8, "elements in an array"},
        {41, 1 << 26, 8, "header runs past the limit"},
        {61, 'j', 1, "key j comes twice"},
        {70, 1025, 8, "1025 bytes in a tensor's name"},
        {78, 0, 1, "a NUL"},
        {78, 0xff, 1, "invalid UTF-8"},
        {79, 6, 4, "6 dimensions"},
        {83, 33, 8, "not whole Q8_0 blocks"},
        {91, UINT64_C(1) << 62, 8, "impossible shape"},
        {99, 4, 4, "has type 4"},
        {103, UINT64_MAX, 8, "impossible offset"},
        {144, 32, 8, "tensor b overlaps a"},
    };
    g_autoptr(GgufMetadata) metadata = gguf_metadata_new();
    gguf_set_numbers(metadata, "j", GGUF_U32, &(uint32_t){1}, 1);
    gguf_set_u32(metadata, "k", 7);
    StoredTensor tensors[] = {{"a", type_get(TYPE_Q8_0), {2, {3, 32}}, 0},
                              {"b", type_get(TYPE_Q8_0), {2, {3, 32}}, 0}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        scratch_write_gguf("a", metadata, tensors, 2, NULL);
        assert_true(reads("a", NULL));
        scratch_patch("a", cases[i].offset, &cases[i].value, cases[i].width);
        GError *error = NULL;
        assert_false(reads("a", &error));
        assert_error_says(&error, cases[i].words);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_read_by_kind),
        cmocka_unit_test(a_copy_changes_alone_and_keeps_its_order),
        cmocka_unit_test(a_header_has_the_specified_bytes),
        scratch_test(what_is_written_is_read_back),
        scratch_test(every_prefix_of_a_file_is_cut_short),
        scratch_test(each_damaged_field_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
