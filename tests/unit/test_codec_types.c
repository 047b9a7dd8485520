/* The table of types. */
#include "quant/type.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static void sizes_and_ids_are_those_of_gguf(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint32_t id, length, bytes;
    } known[] = {
        {"F32", 0, 1, 4},        {"F16", 1, 1, 2},         {"Q4_0", 2, 32, 18},
        {"Q4_1", 3, 32, 20},     {"Q5_0", 6, 32, 22},      {"Q5_1", 7, 32, 24},
        {"Q8_0", 8, 32, 34},     {"Q2_K", 10, 256, 84},    {"Q3_K", 11, 256, 110},
        {"Q4_K", 12, 256, 144},  {"Q5_K", 13, 256, 176},   {"Q6_K", 14, 256, 210},
        {"IQ4_NL", 20, 32, 18},  {"IQ4_XS", 23, 256, 136}, {"F64", 28, 1, 8},
        {"BF16", 30, 1, 2},      {"MXFP4", 39, 32, 17},    {"IQ2_XXS", 16, 256, 66},
        {"IQ2_XS", 17, 256, 74}, {"IQ2_S", 22, 256, 82},   {"IQ3_XXS", 18, 256, 98},
        {"IQ3_S", 21, 256, 110}, {"NVFP4", 40, 64, 36},
    };
    for (size_t i = 0; i < sizeof known / sizeof known[0]; i++) {
        const Type *type = type_from_gguf(known[i].id);
        assert_string_equal(type->name, known[i].name);
        assert_int_equal(type->block_length, known[i].length);
        assert_int_equal(type->block_bytes, known[i].bytes);
        assert_true(type_can_decode(type));
    }
}

static void retired_and_unknown_ids_have_no_type(void **state)
{
    (void)state;
    for (uint32_t id = 0; id < 64; id++) {
        bool retired = id == 4 || id == 5 || (id >= 31 && id <= 33) || (id >= 36 && id <= 38);
        assert_int_equal(type_from_gguf(id) == NULL, retired || id > 43);
    }
    assert_null(type_from_gguf(UINT32_MAX));
}

static void encoded_types_are_in_order_of_size(void **state)
{
    (void)state;
    for (TypeId id = 0; id < TYPE_ENCODED_COUNT; id++) {
        assert_int_equal(type_index(type_get(id)), id);
        assert_true(type_can_encode(type_get(id)));
        assert_true(id == 0 || type_bits(type_get(id - 1)) <= type_bits(type_get(id)));
    }
    assert_false(type_can_encode(type_named("F64")));
    assert_false(type_can_decode(type_named("Q8_K")));
}

static void users_may_spell_loosely_but_files_may_not(void **state)
{
    (void)state;
    assert_ptr_equal(type_named("iq4-xs"), type_get(TYPE_IQ4_XS));
    assert_ptr_equal(type_named("q4k"), type_get(TYPE_Q4_K));
    assert_null(type_named("Q4_K_M"));
    assert_ptr_equal(type_from_safetensors("BF16"), type_get(TYPE_BF16));
    assert_null(type_from_safetensors("bf16"));
    assert_null(type_from_safetensors("Q4_0"));
}

static void narrow_dtypes_must_fill_whole_bytes(void **state)
{
    (void)state;
    assert_int_equal(type_bytes(type_from_safetensors("F4"), 6), 3);
    assert_int_equal(type_bytes(type_from_safetensors("F6_E2M3"), 8), 6);
    assert_false(type_fits(type_from_safetensors("F4"), 5));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_and_ids_are_those_of_gguf),
        cmocka_unit_test(retired_and_unknown_ids_have_no_type),
        cmocka_unit_test(encoded_types_are_in_order_of_size),
        cmocka_unit_test(users_may_spell_loosely_but_files_may_not),
        cmocka_unit_test(narrow_dtypes_must_fill_whole_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
