/* The bytes depend on the weights and the importance, and on nothing else. */
#include "base/cpu.h"
#include "quant/ggml/codebook/codebook.h"
#include "quant/ggml/ggml_kernels.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

extern const GgmlKernels kernels_wide;

/* No lane count divides the blocks of a row, or of the matrix. */
enum { ROWS = 101, COLUMNS = 768, COUNT = ROWS * COLUMNS, KINDS_OF_ROW = 8 };

static float weights[COUNT], importance[COLUMNS];

/* A codebook's search is slow enough to take fewer. */
static size_t rows_of(const Type *type)
{
    return type_has_codebook(type) ? 2 * KINDS_OF_ROW + 1 : ROWS;
}

static double hard_weight(GRand *random, size_t row, size_t column, double size)
{
    double uniform = g_rand_double_range(random, -1, 1);
    switch (row % KINDS_OF_ROW) {
    case 0: /* ties, and zeros of both signs */
        return round(4 * uniform) * size;
    case 1:
        return ldexp(uniform, g_rand_int_range(random, -150, 30));
    case 2:
        return size * (1 + 1e-6 * uniform);
    case 3:
        return column % 41 == 0 ? size * uniform : 0;
    case 4:
        return -size * fabs(uniform);
    case 5:
        return ldexp(uniform, -(int)(column / 16 % 30));
    default:
        return size * uniform * uniform * uniform;
    }
}

static void fill(const Type *type)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(type_index(type));
    for (size_t row = 0; row < ROWS; row++) {
        double size = ldexp(1, g_rand_int_range(random, -30, 28));
        for (size_t column = 0; column < COLUMNS; column++) {
            double weight = hard_weight(random, row, column, size);
            weights[row * COLUMNS + column] = (float)CLAMP(weight, -type->largest, type->largest);
        }
    }
    for (size_t column = 0; column < COLUMNS; column++) {
        int exponent = column < 256 ? g_rand_int_range(random, -155, 127) : column < 512 ? 0 : -130;
        importance[column] = column / 48 % 5 ? (float)ldexp(g_rand_double(random), exponent) : 0;
    }
}

typedef void Encode(const GgmlKernels *kernels, const Type *type, const float *column_importance,
                    uint8_t *blocks);

static void encode_at_once(const GgmlKernels *kernels, const Type *type,
                           const float *column_importance, uint8_t *blocks)
{
    kernels->encode(type, weights, rows_of(type), COLUMNS, column_importance, blocks);
}

static void encode_in_batches(const GgmlKernels *kernels, const Type *type,
                              const float *column_importance, uint8_t *blocks)
{
    for (size_t row = 0, batch = 1; row < rows_of(type); row += batch, batch++)
        kernels->encode(type, weights + row * COLUMNS, MIN(batch, rows_of(type) - row), COLUMNS,
                        column_importance, blocks + type_bytes(type, row * COLUMNS));
}

#if defined(__x86_64__)
static void encode_without_subnormals(const GgmlKernels *kernels, const Type *type,
                                      const float *column_importance, uint8_t *blocks)
{
    enum { FLUSH_TO_ZERO = 0x8000, SUBNORMALS_ARE_ZERO = 0x40 };
    unsigned control = _mm_getcsr();
    _mm_setcsr(control | FLUSH_TO_ZERO | SUBNORMALS_ARE_ZERO);
    encode_at_once(kernels, type, column_importance, blocks);
    _mm_setcsr(control);
}
#endif

static void assert_encodes_as_baseline(const GgmlKernels *kernels, Encode *encode)
{
    for (TypeId id = 0; id < TYPE_ENCODED_COUNT; id++) {
        const Type *type = type_get(id);
        size_t count = rows_of(type) * COLUMNS, size = type_bytes(type, count);
        fill(type);
        g_autofree uint8_t *expected = g_malloc(size);
        g_autofree uint8_t *misaligned = g_malloc(size + 1);
        g_autofree float *decoded = g_new(float, COUNT);
        for (int weighted = 0; weighted < 2; weighted++) {
            encode_at_once(&kernels_baseline, type, weighted ? importance : NULL, expected);
            encode(kernels, type, weighted ? importance : NULL, misaligned + 1);
            if (memcmp(expected, misaligned + 1, size) != 0)
                fail_msg("%s differs %s importance", type->name, weighted ? "with" : "without");
            kernels->decode(type, misaligned + 1, count, decoded);
            assert_true(isfinite(kernels->peak(decoded, count)));
        }
    }
}

static void assert_decodes_as_baseline(const GgmlKernels *kernels)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (TypeId id = 0; id < TYPE_DECODED_COUNT; id++) {
        size_t size = type_bytes(type_get(id), COUNT);
        g_autofree uint8_t *blocks = g_malloc(size);
        g_autofree float *expected = g_new(float, COUNT);
        g_autofree float *decoded = g_new(float, COUNT);
        for (size_t i = 0; i < size; i++)
            blocks[i] = (uint8_t)g_rand_int(random);
        kernels_baseline.decode(type_get(id), blocks, COUNT, expected);
        kernels->decode(type_get(id), blocks, COUNT, decoded);
        for (size_t i = 0; i < COUNT; i++)
            assert_true(isnan(expected[i]) ? isnan(decoded[i]) : decoded[i] == expected[i]);
    }
}

static void assert_same_as_baseline(const GgmlKernels *kernels)
{
    assert_encodes_as_baseline(kernels, encode_at_once);
    assert_encodes_as_baseline(kernels, encode_in_batches);
#if defined(__x86_64__)
    assert_encodes_as_baseline(kernels, encode_without_subnormals);
#endif
    assert_decodes_as_baseline(kernels);
}

static void baseline(void **state)
{
    (void)state;
    assert_same_as_baseline(&kernels_baseline);
}

static void portable_with_sixteen_lanes(void **state)
{
    (void)state;
    assert_same_as_baseline(&kernels_wide);
}

#if defined(__x86_64__)
static void avx2(void **state)
{
    (void)state;
    if (!isa_available(ISA_AVX2))
        skip();
    assert_same_as_baseline(&kernels_avx2);
}

static void avx512(void **state)
{
    (void)state;
    if (!isa_available(ISA_AVX512))
        skip();
    assert_same_as_baseline(&kernels_avx512);
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(baseline),
        cmocka_unit_test(portable_with_sixteen_lanes),
#if defined(__x86_64__)
        cmocka_unit_test(avx2),
        cmocka_unit_test(avx512),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
