/* Usage: kernel_rates FLOATS COLUMNS ISA RANGE...
 *        kernel_rates FLOATS COLUMNS ISA TYPE
 *
 * Times the scaled types' kernels on a file of raw floats, on one thread, and prints lines of a
 * name, a step, millions of weights a second, and squared error over the weights' own squares. Each
 * rate is the best of several rounds, by the thread's processor time.
 *
 * Given one of GGUF's types, it prints only the rate of that encoder, and takes the first row for
 * the importance of the rest. */
#include "quant/codec.h"
#include "quant/scaled/bit_stream.h"
#include "quant/scaled/range_observer.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const struct {
    const char *name;
    Levels levels;
    unsigned bits;
    Granularity granularity;
    uint32_t group;
    TypeId scale_type;
    bool double_quant;
} cases[] = {
    {"int2-g64", LEVELS_SYMMETRIC, 2, PER_GROUP, 64, TYPE_BF16, false},
    {"int3-g64-asym", LEVELS_ZERO_POINT, 3, PER_GROUP, 64, TYPE_BF16, false},
    {"int4-g32", LEVELS_SYMMETRIC, 4, PER_GROUP, 32, TYPE_BF16, false},
    {"int4-g128", LEVELS_SYMMETRIC, 4, PER_GROUP, 128, TYPE_BF16, false},
    {"int4-g128-asym", LEVELS_ZERO_POINT, 4, PER_GROUP, 128, TYPE_F16, false},
    {"int6-g128", LEVELS_SYMMETRIC, 6, PER_GROUP, 128, TYPE_BF16, false},
    {"int8-channel", LEVELS_SYMMETRIC, 8, PER_CHANNEL, 0, TYPE_BF16, false},
    {"int8-tensor", LEVELS_SYMMETRIC, 8, PER_TENSOR, 0, TYPE_BF16, false},
    {"affine4", LEVELS_AFFINE, 4, PER_GROUP, 64, TYPE_BF16, false},
    {"affine4-double", LEVELS_AFFINE, 4, PER_GROUP, 64, TYPE_F32, true},
    {"affine8", LEVELS_AFFINE, 8, PER_GROUP, 128, TYPE_BF16, false},
    {"nf4", LEVELS_NF4, 4, PER_GROUP, 64, TYPE_F32, false},
    {"nf4-double", LEVELS_NF4, 4, PER_GROUP, 64, TYPE_F32, true},
    {"fp4", LEVELS_FP4, 4, PER_GROUP, 64, TYPE_F32, false},
    {"llm-int8", LEVELS_LLM_INT8, 8, PER_CHANNEL, 0, TYPE_F32, false},
    {"fp8-channel", LEVELS_FP8, 8, PER_CHANNEL, 0, TYPE_BF16, false},
    {"fp8-tile", LEVELS_FP8, 8, PER_TILE, 128, TYPE_BF16, false},
};

static const char *const range_names[] = {"mse",     "minmax",         "percentile", "histogram",
                                          "entropy", "moving_average", NULL};

typedef struct {
    const float *weights;
    size_t count, columns;
    float *output;
    QuantScheme scheme;
    QuantizedSpan coded;
    const Type *type;
    const float *importance;
} Work;

static void copy(Work *work)
{
    memcpy(work->output, work->weights, work->count * sizeof(float));
}

static void observe(Work *work)
{
    RangeObserver *made = range_observer_new(&work->scheme);
    do
        range_observer_add(made, work->weights, work->count);
    while (!range_observer_finish(made, &work->coded.shared));
    range_observer_free(made);
}

static void encode(Work *work)
{
    scheme_encode(&work->scheme, work->weights, &work->coded);
}

static void encode_blocks(Work *work)
{
    codec_encode(work->type, work->weights, work->count / work->columns, work->columns,
                 work->importance, work->output);
}

static void decode(Work *work)
{
    scheme_decode(&work->scheme, &work->coded, work->output);
}

static void pack(Work *work)
{
    bit_stream_pack(work->coded.codes, work->count, work->scheme.bits, (uint8_t *)work->output);
}

static void unpack(Work *work)
{
    bit_stream_unpack((uint8_t *)work->output, work->count, work->scheme.bits, work->coded.codes);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double rate_of(void step(Work *), Work *work)
{
    double best = 0, begun = seconds();
    for (int round = 0; round < 2 || seconds() - begun < 0.1; round++) {
        double start = seconds();
        step(work);
        double rate = (double)work->count / (seconds() - start) / 1e6;
        best = MAX(best, rate);
    }
    return best;
}

static double relative_error(Work *work)
{
    decode(work);
    double errors = 0, squares = 0;
    for (size_t i = 0; i < work->count; i++) {
        double weight = work->weights[i], miss = work->output[i] - weight;
        errors += miss * miss;
        squares += weight * weight;
    }
    return errors / squares;
}

static void time_case(Work *work, size_t index, char **ranges)
{
    const char *name = cases[index].name;
    work->scheme = (QuantScheme){.levels = cases[index].levels,
                                 .bits = cases[index].bits,
                                 .granularity = cases[index].granularity,
                                 .group = cases[index].group,
                                 .scale_type = type_get(cases[index].scale_type),
                                 .double_quant = cases[index].double_quant,
                                 .percentile = 99};
    SpanBuffer store = {0};
    work->coded = span_in_buffer(&store, &work->scheme, work->columns, 0, work->count);
    for (RangeMethod range = 0; range_names[range]; range++) {
        if (!g_strv_contains((const char *const *)ranges, range_names[range]))
            continue;
        work->scheme.range = range;
        if (range_observer_need(&work->scheme) == OBSERVE_ALL)
            printf("%s observe-%s %.0f 0\n", name, range_names[range], rate_of(observe, work));
        else
            observe(work);
        double rate = rate_of(encode, work);
        printf("%s %s %.0f %g\n", name, range_names[range], rate, relative_error(work));
    }
    printf("%s decode %.0f 0\n", name, rate_of(decode, work));
    printf("%s pack %.0f 0\n", name, rate_of(pack, work));
    printf("%s unpack %.0f 0\n", name, rate_of(unpack, work));
    span_buffer_clear(&store);
}

int main(int count, char **words)
{
    g_autofree char *bytes = NULL;
    size_t size, columns = count > 4 ? strtoul(words[2], NULL, 10) : 0;
    Isa isa = isa_best();
    if (columns == 0 || !g_file_get_contents(words[1], &bytes, &size, NULL) ||
        (strcmp(words[3], "best") != 0 && !isa_parse(words[3], &isa, NULL)))
        return 2;
    codec_use_isa(isa);
    Work work = {.weights = (void *)bytes,
                 .count = size / sizeof(float) / columns * columns,
                 .columns = columns};
    g_autofree float *output = g_new(float, work.count);
    work.output = output;
    work.type = type_named(words[4]);
    if (work.type) {
        work.importance = work.weights;
        work.weights += columns;
        work.count -= columns;
        printf("%.1f\n", rate_of(encode_blocks, &work));
        return 0;
    }
    printf("memcpy copy %.0f 0\n", rate_of(copy, &work));
    for (size_t index = 0; index < G_N_ELEMENTS(cases); index++)
        time_case(&work, index, words + 4);
    return 0;
}
