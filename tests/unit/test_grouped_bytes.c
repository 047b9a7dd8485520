/* Every instruction set gives the baseline's scales, codes and decoded weights. */
#include "grouped_trial.h"
#include "quant/scaled/groups/groups.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

extern const GroupKernels group_kernels_wide;

/* No lane count divides the groups. */
enum { GROUPS = 37, LONGEST = 141 };

typedef struct {
    float scales[GROUPS], offsets[GROUPS];
    uint8_t codes[GROUPS * LONGEST];
    float decoded[GROUPS * LONGEST];
} Result;

static void encode(const GroupKernels *kernels, const GroupSpec *spec, Groups groups,
                   Result *result)
{
    GroupBatch batch = {0};
    kernels->extremes(groups, &batch, 0);
    kernels->span(spec, GROUPS, &batch);
    kernels->search(spec, groups, &batch, 0);
    memcpy(result->scales, batch.scales, sizeof result->scales);
    memcpy(result->offsets, batch.offsets, sizeof result->offsets);
    Scaling scaling = {groups.length, batch.scales, batch.offsets};
    kernels->encode(spec, scaling, groups.weights, GROUPS * groups.length, result->codes,
                    groups.weights);
    kernels->decode(spec, scaling, result->codes, GROUPS * groups.length, result->decoded);
}

static void assert_encodes_as_baseline(const GroupKernels *kernels, Groups groups)
{
    for (size_t kind = 0; kind < KIND_COUNT; kind++) {
        QuantScheme scheme = scheme_of_kind(kind, 0);
        for (ScaleStorage storage = STORED_F32; storage <= STORED_BYTE; storage++) {
            GroupSpec spec = {scheme.levels, scheme.bits, storage, 0.3F, 0.001F, -0.2F};
            Result expected = {0}, found = {0};
            encode(&group_kernels_baseline, &spec, groups, &expected);
            encode(kernels, &spec, groups, &found);
            assert_memory_equal(found.scales, expected.scales, sizeof found.scales);
            assert_memory_equal(found.offsets, expected.offsets, sizeof found.offsets);
            assert_memory_equal(found.codes, expected.codes, sizeof found.codes);
            assert_memory_equal(found.decoded, expected.decoded, sizeof found.decoded);
        }
    }
}

/* Files hold any bytes at all. */
static void assert_decodes_as_baseline(const GroupKernels *kernels)
{
    uint8_t codes[256];
    for (size_t code = 0; code < 256; code++)
        codes[code] = (uint8_t)code;
    Scaling scaling = {100, (float[]){-0.3F, 0, 1e30F}, (float[]){300, -1, 0.5F}};
    for (Levels levels = LEVELS_SYMMETRIC; levels <= LEVELS_FP8; levels++) {
        for (unsigned bits = 1; bits <= 8; bits++) {
            GroupSpec spec = {.levels = levels, .bits = bits};
            float expected[256], found[256];
            group_kernels_baseline.decode(&spec, scaling, codes, 256, expected);
            kernels->decode(&spec, scaling, codes, 256, found);
            for (size_t code = 0; code < 256; code++) {
                bool not_a_number = levels == LEVELS_FP8 && code % 128 == 127;
                assert_true(not_a_number ? __builtin_isnan(found[code])
                                         : found[code] == expected[code]);
            }
        }
    }
}

static void assert_same_as_baseline(const GroupKernels *kernels)
{
    static const size_t lengths[] = {1, 7, 32, LONGEST};
    float weights[GROUPS * LONGEST];
    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        fill_like_weights(weights, GROUPS * lengths[i], 1);
        fill_hard_rows(weights, GROUPS - 10, lengths[i], 65504);
        assert_encodes_as_baseline(kernels, (Groups){weights, lengths[i], GROUPS});
    }
    assert_decodes_as_baseline(kernels);
}

static void portable_with_sixteen_lanes(void **state)
{
    (void)state;
    assert_same_as_baseline(&group_kernels_wide);
}

#if defined(__x86_64__)
static void avx2(void **state)
{
    (void)state;
    if (!isa_available(ISA_AVX2))
        skip();
    assert_same_as_baseline(&group_kernels_avx2);
}

static void avx512(void **state)
{
    (void)state;
    if (!isa_available(ISA_AVX512))
        skip();
    assert_same_as_baseline(&group_kernels_avx512);
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(portable_with_sixteen_lanes),
#if defined(__x86_64__)
        cmocka_unit_test(avx2),
        cmocka_unit_test(avx512),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
