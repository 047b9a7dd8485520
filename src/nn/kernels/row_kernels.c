#include "nn/kernels/row_kernels.h"

#include "nn/kernels/vectors.h"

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

static void add_products(float *sums, const float *a, const float *b, size_t count)
{
    EACH_VECTOR(count, store(sums + at, some,
                             load(sums + at, some) + load(a + at, some) * load(b + at, some)));
}

static float dot(const float *a, const float *b, size_t count)
{
    Floats sums = {0};
    EACH_VECTOR(count, sums += load(a + at, some) * load(b + at, some));
    return total(sums);
}

static void scale_by(float *values, size_t count, float factor)
{
    EACH_VECTOR(count, store(values + at, some, factor * load(values + at, some)));
}

static void multiply(const float *a, const float *b, size_t count, float *products)
{
    EACH_VECTOR(count, store(products + at, some, load(a + at, some) * load(b + at, some)));
}

/* What a norm subtracts from a row, and then multiplies it by. */
typedef struct {
    float mean, scale;
} Standard;

INLINE Standard standard_of(const float *input, size_t count, bool centred, float epsilon)
{
    Floats sums = {0}, squares = {0};
    if (centred)
        EACH_VECTOR(count, sums += load(input + at, some));
    float mean = total(sums) / (float)count;
    EACH_VECTOR(count, {
        Floats deviations = load_or(input + at, some, mean) - mean;
        squares += deviations * deviations;
    });
    return (Standard){mean, 1 / sqrtf(total(squares) / (float)count + epsilon)};
}

INLINE Floats standardise(Floats values, Standard standard)
{
    return (values - standard.mean) * standard.scale;
}

INLINE Floats gains_at(const float *gains, size_t at, size_t some)
{
    return gains ? load(gains + at, some) : splat(1);
}

static void normalize(const float *input, const float *gains, size_t count, bool centred,
                      float epsilon, float *output)
{
    Standard standard = standard_of(input, count, centred, epsilon);
    EACH_VECTOR(count,
                store(output + at, some,
                      standardise(load(input + at, some), standard) * gains_at(gains, at, some)));
}

static void normalize_back(const float *input, const float *gains, size_t count, bool centred,
                           float epsilon, float *gradient)
{
    Standard standard = standard_of(input, count, centred, epsilon);
    Floats sums = {0}, products = {0};
    EACH_VECTOR(count, {
        Floats gained = load(gradient + at, some) * gains_at(gains, at, some);
        sums += gained;
        products += gained * standardise(load(input + at, some), standard);
    });
    /* The norm undoes any change of the row's size, or of its mean. */
    float level = centred ? total(sums) / (float)count : 0, along = total(products) / (float)count;
    EACH_VECTOR(count, {
        Floats gained = load(gradient + at, some) * gains_at(gains, at, some);
        Floats undone = level + along * standardise(load(input + at, some), standard);
        store(gradient + at, some, (gained - undone) * standard.scale);
    });
}

INLINE Floats swap_neighbours(Floats vector)
{
    typedef uint64_t Pairs __attribute__((vector_size(4 * LANES)));
    return (Floats)((Pairs)vector << 32 | (Pairs)vector >> 32);
}

static void rope(float *head, const float *angles, size_t dimensions, bool neighbours, float sense)
{
    const float *cosines = angles, *sines = angles + dimensions;
    size_t half = dimensions / 2;
    if (neighbours) {
        EACH_VECTOR(2 * half, {
            Floats own = load(head + at, some);
            store(head + at, some,
                  own * load(cosines + at, some) +
                      swap_neighbours(own) * (sense * load(sines + at, some)));
        });
        return;
    }
    EACH_VECTOR(half, {
        Floats first = load(head + at, some), second = load(head + half + at, some);
        Floats cosine = load(cosines + at, some), sine = sense * load(sines + at, some);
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

static void cap_slopes(const float *capped, size_t count, float limit, float *slopes)
{
    EACH_VECTOR(count, {
        Floats share = load(capped + at, some) * (1 / limit);
        store(slopes + at, some, 1 - share * share);
    });
}

static void exponentiate(float *values, size_t count, float offset)
{
    EACH_VECTOR(count, store(values + at, some, exponential(load(values + at, some) - offset)));
}

static float softmax(float *scores, size_t count, float scale, float limit)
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
    return peak * scale - logf(inverse);
}

static void softmax_back(const float *shares, size_t count, float scale, float *gradient)
{
    /* Products of smaller shares could be subnormal, which is slow. */
    const float least = 1e-12F;
    float mean = dot(shares, gradient, count);
    EACH_VECTOR(count, {
        Floats share = load(shares + at, some);
        store(gradient + at, some,
              pick(share < least, splat(0), share) * scale * (load(gradient + at, some) - mean));
    });
}

/* Both are x times a logistic function: of x for SiLU, and of a cubic for GELU. */
#define GELU_LINEAR (-1.5957691216F)
#define GELU_CUBIC (-0.0713548163F)

static void activate(float *gate, const float *up, size_t count, bool gelu)
{
    float linear = gelu ? GELU_LINEAR : -1;
    float cubic = gelu ? GELU_CUBIC : 0;
    EACH_VECTOR(count, {
        Floats x = load(gate + at, some);
        Floats activated = x / (1 + exponential(x * (linear + cubic * x * x)));
        store(gate + at, some, up ? activated * load(up + at, some) : activated);
    });
}

static void activate_back(const float *gate, float *up, size_t count, bool gelu, float *gradient)
{
    float linear = gelu ? GELU_LINEAR : -1;
    float cubic = gelu ? GELU_CUBIC : 0;
    EACH_VECTOR(count, {
        Floats x = load(gate + at, some), given = load(gradient + at, some);
        Floats logistic = 1 / (1 + exponential(x * (linear + cubic * x * x)));
        Floats slope = logistic * (1 - x * (1 - logistic) * (linear + 3 * cubic * x * x));
        store(gradient + at, some, up ? given * slope * load(up + at, some) : given * slope);
        if (up)
            store(up + at, some, given * x * logistic);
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

static void adam_step(float *values, float *gradients, float *means, float *squares, size_t count,
                      float rate)
{
    EACH_VECTOR(count, {
        Floats gradient = load(gradients + at, some);
        Floats mean = ADAM_MEAN_DECAY * load(means + at, some) + (1 - ADAM_MEAN_DECAY) * gradient;
        Floats square = ADAM_SQUARE_DECAY * load(squares + at, some) +
                        (1 - ADAM_SQUARE_DECAY) * gradient * gradient + 0x1p-100F;
        store(values + at, some, load(values + at, some) - rate * mean / square_root(square));
        store(gradients + at, some, splat(0));
        store(means + at, some, mean);
        store(squares + at, some, square);
    });
}

static void to_codes(float *values, size_t count, float top, uint8_t *codes)
{
    EACH_VECTOR(count, {
        Floats value = clamp(load(values + at, some), splat(0), splat(top));
        Bytes bytes = to_bytes(to_ints(nearest_integer(value)));
        memcpy(codes + at, &bytes, some);
        store(values + at, some, value);
    });
}

const RowKernels PER_ISA(row_kernels) = {add,          add_squares,   add_products,   dot,
                                         scale_by,     multiply,      normalize,      rope,
                                         cap,          exponentiate,  softmax,        activate,
                                         to_bf16,      limit,         normalize_back, cap_slopes,
                                         softmax_back, activate_back, adam_step,      to_codes};
