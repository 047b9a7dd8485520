#include "runtime/kernels/row_kernels.h"

#include "runtime/kernels/vectors.h"

#include <math.h>

static void add(float *sums, const float *values, float factor, size_t count)
{
    EACH_VECTOR(count,
                store(sums + at, some, load(sums + at, some) + factor * load(values + at, some)));
}

static void add_squares(float *sums, const float *values, size_t count)
{
    EACH_VECTOR(count, {
        Floats vector = load(values + at, some);
        store(sums + at, some, load(sums + at, some) + vector * vector);
    });
}

static float dot(const float *a, const float *b, size_t count)
{
    Floats sums = {0};
    EACH_VECTOR(count, sums += load(a + at, some) * load(b + at, some));
    return total(sums);
}

static void normalise(const float *input, const float *gains, size_t count, bool centred,
                      float epsilon, float *output)
{
    Floats sums = {0}, squares = {0};
    if (centred)
        EACH_VECTOR(count, sums += load(input + at, some));
    float mean = total(sums) / (float)count;
    EACH_VECTOR(count, {
        Floats deviations = load_or(input + at, some, mean) - mean;
        squares += deviations * deviations;
    });
    float scale = 1 / sqrtf(total(squares) / (float)count + epsilon);
    EACH_VECTOR(count, store(output + at, some,
                             (load(input + at, some) - mean) * scale * load(gains + at, some)));
}

INLINE Floats swap_neighbours(Floats vector)
{
    typedef uint64_t Pairs __attribute__((vector_size(4 * LANES)));
    return (Floats)((Pairs)vector << 32 | (Pairs)vector >> 32);
}

static void turn(float *head, const float *turns, size_t dimensions, bool neighbours)
{
    const float *cosines = turns, *sines = turns + dimensions;
    size_t half = dimensions / 2;
    if (neighbours) {
        EACH_VECTOR(2 * half, {
            Floats own = load(head + at, some);
            store(head + at, some,
                  own * load(cosines + at, some) + swap_neighbours(own) * load(sines + at, some));
        });
        return;
    }
    EACH_VECTOR(half, {
        Floats first = load(head + at, some), second = load(head + half + at, some);
        Floats cosine = load(cosines + at, some), sine = load(sines + at, some);
        store(head + at, some, first * cosine + second * sine);
        store(head + half + at, some, second * cosine - first * sine);
    });
}

static void scale_and_cap(float *values, size_t count, float scale, float limit)
{
    float inner = scale / limit;
    EACH_VECTOR(count, store(values + at, some,
                             limit * hyperbolic_tangent(inner * load(values + at, some))));
}

static void cap(float *values, size_t count, float limit)
{
    scale_and_cap(values, count, 1, limit);
}

static void softmax(float *scores, size_t count, float scale, float limit)
{
    if (limit > 0) {
        scale_and_cap(scores, count, scale, limit);
        scale = 1;
    }
    Floats peaks = splat(-INFINITY), sums = {0};
    EACH_VECTOR(count, peaks = greater(peaks, load_or(scores + at, some, -INFINITY)));
    float peak = peaks[0];
    for (int lane = 1; lane < LANES; lane++)
        peak = peaks[lane] > peak ? peaks[lane] : peak;
    EACH_VECTOR(count, {
        Floats shares = exponential((load_or(scores + at, some, -INFINITY) - peak) * scale);
        store(scores + at, some, shares);
        sums += shares;
    });
    float inverse = 1 / total(sums);
    EACH_VECTOR(count, store(scores + at, some, load(scores + at, some) * inverse));
}

/* Both are x times a logistic function: of x for SiLU, and of a cubic for GELU. */
static void activate(float *gate, const float *up, size_t count, bool gelu)
{
    float linear = gelu ? -1.5957691216F : -1, cubic = gelu ? -0.0713548163F : 0;
    EACH_VECTOR(count, {
        Floats x = load(gate + at, some);
        Floats activated = x / (1 + exponential(x * (linear + cubic * x * x)));
        store(gate + at, some, up ? activated * load(up + at, some) : activated);
    });
}

static void to_bf16(const float *values, size_t count, uint16_t *rounded)
{
    EACH_VECTOR(count, {
        Words bits = (Words)load(values + at, some);
        Shorts nearest = __builtin_convertvector((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, Shorts);
        memcpy(rounded + at, &nearest, some * sizeof *rounded);
    });
}

static void limit(const float *values, size_t count, float least, float greatest, float *limited)
{
    EACH_VECTOR(count, store(limited + at, some,
                             clamp(load(values + at, some), splat(least), splat(greatest))));
}

const RowKernels PER_ISA(row_kernels) = {add, add_squares, dot,      normalise, turn,
                                         cap, softmax,     activate, to_bf16,   limit};
