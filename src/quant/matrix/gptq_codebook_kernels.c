/* Error feedback for the codebook types, a row in each lane. A vector's weights are chosen
 * together, so none can make up for another afterwards. Instead every vector of the codebook is
 * judged by the whole metric of its columns, with the terms between them. */
#include "quant/matrix/gptq_codebook_kernels.h"

#include "quant/ggml/codebook/nearest.h"

#include <math.h>

enum { LONGEST_HALF = OCTET / 2 };

typedef float Square[OCTET][OCTET];

/* A group's factor, scaled so that its greatest diagonal entry is 1. */
typedef struct {
    const Codebook *book;
    size_t length;
    float normalizer;
    float factor[MAX_SUB_LENGTH][MAX_SUB_LENGTH];
    Square metrics[MAX_SUB_LENGTH / SHORT_VECTOR]; /* of each vector */
    Floats costs[MAX_SUB_LENGTH];                  /* their diagonals */
} Couplings;

/* One vector, in steps and with its signs taken out. */
typedef struct {
    Floats targets[OCTET];
    Floats metric[OCTET][OCTET]; /* above the diagonal, twice the entries */
} VectorTarget;

typedef struct {
    Floats scale, cost;
    Ints codes[MAX_SUB_LENGTH];
} Rounding;

static void couple_vector(Couplings *couplings, size_t first)
{
    size_t length = couplings->book->length;
    for (size_t i = 0; i < length; i++) {
        float *row = couplings->metrics[first / length][i];
        for (size_t j = i; j < length; j++) {
            row[j] = 0;
            for (size_t k = first; k <= first + i; k++)
                row[j] += couplings->factor[k][first + i] * couplings->factor[k][first + j];
        }
        couplings->costs[first + i] = splat(row[i]);
    }
}

static void couple(const GptqGroup *group, Couplings *couplings)
{
    float greatest = 0;
    for (size_t i = 0; i < group->length; i++)
        greatest = fmaxf(greatest, group->factor[i * (group->stride + 1)]);
    *couplings = (Couplings){
        .book = group->ladder->codebook, .length = group->length, .normalizer = 1 / greatest};
    for (size_t i = 0; i < group->length; i++)
        for (size_t j = i; j < group->length; j++)
            couplings->factor[i][j] = group->factor[i * group->stride + j] * couplings->normalizer;
    for (size_t first = 0; first < group->length; first += couplings->book->length)
        couple_vector(couplings, first);
}

/* The weights of some columns that would meet their aims exactly. */
static void solve(const Couplings *couplings, const Floats *aims, size_t first, size_t end,
                  Floats *exact)
{
    for (size_t i = end; i-- > first;) {
        Floats rest = aims[i];
        for (size_t j = i + 1; j < end; j++)
            rest -= couplings->factor[i][j] * exact[j];
        exact[i] = rest / couplings->factor[i][i];
    }
}

INLINE float level_in(const Codebook *book, size_t length, size_t pattern, size_t i)
{
    size_t bits = (size_t)pattern_bits(length);
    return book->levels[pattern >> i * bits & ((1U << bits) - 1)];
}

/* What the half that starts at element `first` costs by itself. Leaves its misses. */
INLINE Floats half_cost(const Codebook *book, size_t length, const VectorTarget *wanted,
                        size_t first, size_t pattern, Floats *misses)
{
    Floats cost = {0};
    UNROLLED
    for (size_t i = length / 2; i > 0; i--) {
        size_t at = i - 1;
        misses[at] = level_in(book, length, pattern, at) - wanted->targets[first + at];
        Floats pull = wanted->metric[first + at][first + at] * misses[at];
        UNROLLED
        for (size_t j = i; j < length / 2; j++)
            pull += wanted->metric[first + at][first + j] * misses[j];
        cost += pull * misses[at];
    }
    return cost;
}

/* The cost of the family's cheapest vector. Given its upper half, the terms between the halves are
 * linear in the lower one's levels. */
INLINE Floats search_family(const Codebook *book, size_t length, const VectorTarget *wanted,
                            const Floats *lowers, const VectorFamily *family, Ints *best)
{
    size_t half = length / 2;
    Floats misses[LONGEST_HALF], slopes[LONGEST_HALF];
    Floats shared = half_cost(book, length, wanted, half, family->upper, misses);
    UNROLLED
    for (size_t i = 0; i < half; i++) {
        slopes[i] = wanted->metric[i][half] * misses[0];
        UNROLLED
        for (size_t j = 1; j < half; j++)
            slopes[i] += wanted->metric[i][half + j] * misses[j];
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
    Floats lowers[HALF_ROOM], misses[LONGEST_HALF], least = splat(INFINITY);
    for (size_t n = 0; n < quarter_count(length); n++) {
        for (size_t m = 0; m < quarter_count(length); m++) {
            size_t lower =
                quarter_pattern(length, n) << half_bits(length) / 2 | quarter_pattern(length, m);
            lowers[lower] = half_cost(book, length, wanted, 0, lower, misses);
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
static void round_vector(const Couplings *couplings, size_t first, const Floats *exact, Ints signs,
                         Rounding *rounding)
{
    const Codebook *book = couplings->book;
    size_t length = book->length;
    Floats inverse = quotient(splat(1), rounding->scale);
    VectorTarget wanted;
    for (size_t i = 0; i < length; i++) {
        const float *row = couplings->metrics[first / length][i];
        wanted.targets[i] = with_sign(exact[first + i], signs, i) * inverse;
        for (size_t j = i; j < length; j++)
            wanted.metric[i][j] =
                with_sign(with_sign(splat(j == i ? row[j] : 2 * row[j]), signs, i), signs, j);
    }
    Ints pattern = length == OCTET ? cheapest_of_length(book, OCTET, &wanted)
                                   : cheapest_of_length(book, SHORT_VECTOR, &wanted);
    for (size_t i = 0; i < length; i++)
        rounding->codes[first + i] =
            pattern_place(pattern, length, i) | (signs >> (int)i & 1) * NEGATIVE_CODE;
}

/* Takes a vector's weights from the aims. What remains of its own is its cost. */
static void feed_back(const Couplings *couplings, size_t first, Floats *aims, Rounding *rounding)
{
    size_t end = first + couplings->book->length;
    for (size_t j = first; j < end; j++) {
        Floats weight = rounding->scale * look_up(couplings->book->levels, rounding->codes[j]);
        for (size_t i = 0; i <= j; i++)
            aims[i] -= couplings->factor[i][j] * weight;
    }
    for (size_t i = first; i < end; i++)
        rounding->cost += aims[i] * aims[i];
}

/* Of two short vectors, the one that goes first may leave the other to make their signs even. */
static void round_octet(const Couplings *couplings, size_t start, Floats *aims, Rounding *rounding)
{
    const Codebook *book = couplings->book;
    Ints parity = {0};
    for (size_t end = start + OCTET; end > start; end -= book->length) {
        size_t first = end - book->length;
        Floats exact[MAX_SUB_LENGTH];
        solve(couplings, aims, start, end, exact);
        Ints signs = choose_signs(exact + start, couplings->costs + start, end - start,
                                  book->format.even_signs ? &parity : NULL) >>
                     (int)(first - start);
        round_vector(couplings, first, exact, signs, rounding);
        feed_back(couplings, first, aims, rounding);
        for (size_t i = 0; i < book->length; i++)
            parity ^= signs >> (int)i & 1;
    }
}

static void try_step(const Couplings *couplings, const Floats *aims, Floats scale, bool is_first,
                     Rounding *best)
{
    Floats left[MAX_SUB_LENGTH];
    memcpy(left, aims, sizeof left);
    Rounding rounding = {.scale = scale};
    for (size_t end = couplings->length; end > 0; end -= OCTET)
        round_octet(couplings, end - OCTET, left, &rounding);
    Ints wins = is_first ? splat_int(-1) : rounding.cost < best->cost;
    best->cost = pick(wins, rounding.cost, best->cost);
    best->scale = pick(wins, scale, best->scale);
    for (size_t i = 0; i < couplings->length; i++)
        best->codes[i] = pick_ints(wins, rounding.codes[i], best->codes[i]);
}

/* The multiples are neighbours, around the one that suits the weights as feedback has left them. */
static Rounding search_steps(const Couplings *couplings, const Floats *aims, Floats d, size_t tries)
{
    Floats exact[MAX_SUB_LENGTH];
    solve(couplings, aims, 0, couplings->length, exact);
    Floats suited = quotient(typical_size(exact, couplings->costs, couplings->length),
                             d * couplings->book->format.landing);
    float span = 2 * (float)(tries - 1);
    Floats least = lesser(nearest_odd(suited - span / 2), splat(MAX_ODD_MULTIPLE - span));
    Rounding best = {.scale = d};
    for (size_t i = 0; i < tries; i++)
        try_step(couplings, aims, d * (least + 2 * (float)i), i == 0, &best);
    return best;
}

static void search_vectors(const GptqGroup *group, size_t tries)
{
    Couplings couplings;
    couple(group, &couplings);
    for (size_t first = 0; first < STRIP; first += LANES) {
        Floats aims[MAX_SUB_LENGTH] = {{0}}, d;
        memcpy(&d, group->d + first, sizeof d);
        for (size_t i = 0; i < group->length; i++) {
            memcpy(&aims[i], group->aims[i] + first, sizeof *aims);
            aims[i] *= couplings.normalizer;
        }
        Rounding best = search_steps(&couplings, aims, d, tries);
        memcpy(*group->scales + first, &best.scale, sizeof best.scale);
        for (size_t i = 0; i < group->length; i++) {
            Floats codes = to_floats(best.codes[i]);
            Floats weights = best.scale * look_up(couplings.book->levels, best.codes[i]);
            memcpy(group->codes[i] + first, &codes, sizeof codes);
            memcpy(group->weights[i] + first, &weights, sizeof weights);
        }
    }
}

const VectorSearch PER_ISA(vector_search) = {search_vectors};
