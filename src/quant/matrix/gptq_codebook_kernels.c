/* GPTQ for the codebook types, a row in each lane; gptq_group.h has the scalar recurrence.
 *
 * A vector's weights are chosen together, so none can make up for another afterwards. Instead each
 * vector v of the codebook is judged by the Hessian of its own columns, with the terms between
 * them:
 *
 *     (v - x)^T H_vv (v - x),    H_vv = U_vv^T U_vv,    x = U_vv^-1 (what remains of the targets)
 */
#include "quant/ggml/codebook/nearest.h"
#include "quant/matrix/matrix_kernels.h"

#include <math.h>

enum { LONGEST_HALF = OCTET / 2 };

typedef float VectorHessian[OCTET][OCTET];

/* A group's part of U, scaled so that its greatest diagonal entry is 1. */
typedef struct {
    const Codebook *book;
    size_t length;
    float normalizer;
    float u[MAX_SUB_LENGTH][MAX_SUB_LENGTH];
    VectorHessian hessians[MAX_SUB_LENGTH / SHORT_VECTOR]; /* of each vector */
    Floats costs[MAX_SUB_LENGTH];                          /* their diagonals */
} VectorFactor;

/* One vector, in scales and with its signs taken out. */
typedef struct {
    Floats targets[OCTET];
    Floats hessian[OCTET][OCTET]; /* above the diagonal, twice the entries */
} VectorTarget;

typedef struct {
    Floats scale, cost;
    Ints codes[MAX_SUB_LENGTH];
} VectorRounding;

static void set_vector_hessian(VectorFactor *factor, size_t first)
{
    size_t length = factor->book->length;
    for (size_t i = 0; i < length; i++) {
        float *row = factor->hessians[first / length][i];
        for (size_t j = i; j < length; j++) {
            row[j] = 0;
            for (size_t k = first; k <= first + i; k++)
                row[j] += factor->u[k][first + i] * factor->u[k][first + j];
        }
        factor->costs[first + i] = splat(row[i]);
    }
}

static void normalize_factor(const GptqGroup *group, VectorFactor *factor)
{
    float greatest = 0;
    for (size_t i = 0; i < group->length; i++)
        greatest = fmaxf(greatest, group->factor[i * (group->stride + 1)]);
    *factor = (VectorFactor){
        .book = group->grid->codebook, .length = group->length, .normalizer = 1 / greatest};
    for (size_t i = 0; i < group->length; i++)
        for (size_t j = i; j < group->length; j++)
            factor->u[i][j] = group->factor[i * group->stride + j] * factor->normalizer;
    for (size_t first = 0; first < group->length; first += factor->book->length)
        set_vector_hessian(factor, first);
}

/* The weights of some columns that would meet their targets exactly. */
static void solve(const VectorFactor *factor, const Floats *targets, size_t first, size_t end,
                  Floats *exact)
{
    for (size_t i = end; i-- > first;) {
        Floats rest = targets[i];
        for (size_t j = i + 1; j < end; j++)
            rest -= factor->u[i][j] * exact[j];
        exact[i] = rest / factor->u[i][i];
    }
}

INLINE float level_in(const Codebook *book, size_t length, size_t pattern, size_t i)
{
    size_t bits = (size_t)pattern_bits(length);
    return book->levels[pattern >> i * bits & ((1U << bits) - 1)];
}

/* What the half that starts at element `first` costs by itself. Leaves its errors. */
INLINE Floats half_cost(const Codebook *book, size_t length, const VectorTarget *wanted,
                        size_t first, size_t pattern, Floats *errors)
{
    Floats cost = {0};
    UNROLLED
    for (size_t i = length / 2; i > 0; i--) {
        size_t at = i - 1;
        errors[at] = level_in(book, length, pattern, at) - wanted->targets[first + at];
        Floats cross = wanted->hessian[first + at][first + at] * errors[at];
        UNROLLED
        for (size_t j = i; j < length / 2; j++)
            cross += wanted->hessian[first + at][first + j] * errors[j];
        cost += cross * errors[at];
    }
    return cost;
}

/* The cost of the family's cheapest vector. Given its upper half, the terms between the halves are
 * linear in the lower one's levels. */
INLINE Floats search_family(const Codebook *book, size_t length, const VectorTarget *wanted,
                            const Floats *lowers, const VectorFamily *family, Ints *best)
{
    size_t half = length / 2;
    Floats errors[LONGEST_HALF], slopes[LONGEST_HALF];
    Floats shared = half_cost(book, length, wanted, half, family->upper, errors);
    UNROLLED
    for (size_t i = 0; i < half; i++) {
        slopes[i] = wanted->hessian[i][half] * errors[0];
        UNROLLED
        for (size_t j = 1; j < half; j++)
            slopes[i] += wanted->hessian[i][half + j] * errors[j];
        shared -= slopes[i] * wanted->targets[i];
    }
    Floats least = splat(INFINITY);
    for (size_t index = family->first; index < family->first + family->count; index++) {
        int32_t pattern = book->patterns[index];
        Floats cost = lowers[pattern & ((1 << half_bits(length)) - 1)];
        UNROLLED
        for (size_t i = 0; i < half; i++)
            cost += slopes[i] * book->vectors[index * length + i];
        *best = pick_ints(cost < least, splat_int(pattern), *best);
        least = lesser(cost, least);
    }
    return shared + least;
}

INLINE Ints cheapest_of_length(const Codebook *book, size_t length, const VectorTarget *wanted)
{
    Floats lowers[HALF_ROOM], errors[LONGEST_HALF], least = splat(INFINITY);
    for (size_t n = 0; n < quarter_count(length); n++) {
        for (size_t m = 0; m < quarter_count(length); m++) {
            size_t lower =
                quarter_pattern(length, n) << half_bits(length) / 2 | quarter_pattern(length, m);
            lowers[lower] = half_cost(book, length, wanted, 0, lower, errors);
        }
    }
    Ints best = splat_int(book->patterns[0]);
    for (size_t f = 0; f < book->family_count; f++) {
        Ints own = splat_int(book->patterns[0]);
        Floats cost = search_family(book, length, wanted, lowers, &book->families[f], &own);
        best = pick_ints(cost < least, own, best);
        least = lesser(cost, least);
    }
    return best;
}

/* Fills the codes of the vector from column `first`, whose signs start at the lowest bit. */
static void round_vector(const VectorFactor *factor, size_t first, const Floats *exact, Ints signs,
                         VectorRounding *rounding)
{
    const Codebook *book = factor->book;
    size_t length = book->length;
    Floats inverse = quotient(splat(1), rounding->scale);
    VectorTarget wanted;
    for (size_t i = 0; i < length; i++) {
        const float *row = factor->hessians[first / length][i];
        wanted.targets[i] = with_sign(exact[first + i], signs, i) * inverse;
        for (size_t j = i; j < length; j++)
            wanted.hessian[i][j] =
                with_sign(with_sign(splat(j == i ? row[j] : 2 * row[j]), signs, i), signs, j);
    }
    Ints pattern = length == OCTET ? cheapest_of_length(book, OCTET, &wanted)
                                   : cheapest_of_length(book, SHORT_VECTOR, &wanted);
    for (size_t i = 0; i < length; i++)
        rounding->codes[first + i] =
            pattern_place(pattern, length, i) | (signs >> (int)i & 1) * NEGATIVE_CODE;
}

/* Takes a vector's weights from the targets. What then remains of the vector's own targets is its
 * loss. */
static void propagate_error(const VectorFactor *factor, size_t first, Floats *targets,
                            VectorRounding *rounding)
{
    size_t end = first + factor->book->length;
    for (size_t j = first; j < end; j++) {
        Floats weight = rounding->scale * look_up(factor->book->levels, rounding->codes[j]);
        for (size_t i = 0; i <= j; i++)
            targets[i] -= factor->u[i][j] * weight;
    }
    for (size_t i = first; i < end; i++)
        rounding->cost += targets[i] * targets[i];
}

/* Of two short vectors, the one that goes first may leave the other to make their signs even. */
static void round_octet(const VectorFactor *factor, size_t start, Floats *targets,
                        VectorRounding *rounding)
{
    const Codebook *book = factor->book;
    Ints parity = {0};
    for (size_t end = start + OCTET; end > start; end -= book->length) {
        size_t first = end - book->length;
        Floats exact[MAX_SUB_LENGTH];
        solve(factor, targets, start, end, exact);
        Ints signs = choose_signs(exact + start, factor->costs + start, end - start,
                                  book->layout.even_signs ? &parity : NULL) >>
                     (int)(first - start);
        round_vector(factor, first, exact, signs, rounding);
        propagate_error(factor, first, targets, rounding);
        for (size_t i = 0; i < book->length; i++)
            parity ^= signs >> (int)i & 1;
    }
}

static void try_scale(const VectorFactor *factor, const Floats *targets, Floats scale,
                      bool is_first, VectorRounding *best)
{
    Floats left[MAX_SUB_LENGTH];
    memcpy(left, targets, sizeof left);
    VectorRounding rounding = {.scale = scale};
    for (size_t end = factor->length; end > 0; end -= OCTET)
        round_octet(factor, end - OCTET, left, &rounding);
    Ints wins = is_first ? splat_int(-1) : rounding.cost < best->cost;
    best->cost = pick(wins, rounding.cost, best->cost);
    best->scale = pick(wins, scale, best->scale);
    for (size_t i = 0; i < factor->length; i++)
        best->codes[i] = pick_ints(wins, rounding.codes[i], best->codes[i]);
}

/* The multiples are neighbours, around the one that suits the weights as GPTQ has corrected them.
 */
static VectorRounding search_scales(const VectorFactor *factor, const Floats *targets, Floats d,
                                    size_t tries)
{
    Floats exact[MAX_SUB_LENGTH];
    solve(factor, targets, 0, factor->length, exact);
    Floats suited = quotient(typical_size(exact, factor->costs, factor->length),
                             d * factor->book->layout.landing);
    float span = 2 * (float)(tries - 1);
    Floats least = lesser(nearest_odd(suited - span / 2), splat(MAX_ODD_MULTIPLE - span));
    VectorRounding best = {.scale = d};
    for (size_t i = 0; i < tries; i++)
        try_scale(factor, targets, d * (least + 2 * (float)i), i == 0, &best);
    return best;
}

static void search_vectors(const GptqGroup *group, size_t tries)
{
    VectorFactor factor;
    normalize_factor(group, &factor);
    for (size_t first = 0; first < STRIP; first += LANES) {
        Floats targets[MAX_SUB_LENGTH] = {{0}};
        for (size_t i = 0; i < group->length; i++)
            targets[i] = load_floats(group->targets[i] + first) * factor.normalizer;
        VectorRounding best = search_scales(&factor, targets, load_floats(group->d + first), tries);
        store_floats(*group->scales + first, best.scale);
        for (size_t i = 0; i < group->length; i++) {
            store_floats(group->codes[i] + first, to_floats(best.codes[i]));
            store_floats(group->weights[i] + first,
                         best.scale * look_up(factor.book->levels, best.codes[i]));
        }
    }
}

const VectorSearch PER_ISA(vector_search) = {search_vectors};
