#include "quant/ggml/codebook/families.h"

#include <glib.h>

/* A set of lower halves. */
typedef struct {
    uint64_t words[HALF_ROOM / 64];
} Halves;

static int count_shared(const Halves *a, const Halves *b)
{
    int count = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(a->words); i++)
        count += __builtin_popcountll(a->words[i] & b->words[i]);
    return count;
}

static int compare_sizes(const void *a, const void *b, void *data G_GNUC_UNUSED)
{
    return ((const VectorFamily *)a)->count - ((const VectorFamily *)b)->count;
}

static void list_families(Codebook *book, size_t count)
{
    int bits = half_bits(book->length);
    for (size_t index = 0; index < count;) {
        VectorFamily family = {.first = (uint16_t)index,
                               .upper = (uint8_t)(book->patterns[index] >> bits)};
        for (; index < count && book->patterns[index] >> bits == family.upper; index++)
            family.count++;
        book->families[book->family_count++] = family;
    }
    g_qsort_with_data(book->families, (int)book->family_count, sizeof(VectorFamily), compare_sizes,
                      NULL);
}

/* The earlier family that lies within this one and has most of what is left; this one if none has
 * two. */
static size_t best_part(const Codebook *book, const Halves *sets, size_t place, const Halves *left)
{
    size_t best = place;
    int most = 1;
    for (size_t other = 0; other < place; other++) {
        if (count_shared(&sets[other], &sets[place]) < book->families[other].count)
            continue;
        int shared = count_shared(&sets[other], left);
        best = shared > most ? other : best;
        most = MAX(shared, most);
    }
    return best;
}

/* Returns their number. */
static size_t list_partners(const Codebook *book, const Halves *sets, size_t place,
                            uint16_t *partners)
{
    Halves left = sets[place];
    size_t count = 0;
    for (size_t part; (part = best_part(book, sets, place, &left)) < place;) {
        partners[count++] = (uint16_t)(HALF_ROOM + part);
        for (size_t i = 0; i < G_N_ELEMENTS(left.words); i++)
            left.words[i] &= ~sets[part].words[i];
    }
    for (size_t lower = 0; lower < HALF_ROOM; lower++)
        if (left.words[lower / 64] >> lower % 64 & 1)
            partners[count++] = (uint16_t)lower;
    for (; count % PARTNER_RUN != 0; count++)
        partners[count] = partners[count - 1];
    return count;
}

void families_find(Codebook *book, size_t count)
{
    list_families(book, count);
    Halves sets[HALF_PATTERNS] = {0};
    uint16_t *partners = book->partners;
    for (size_t place = 0; place < book->family_count; place++) {
        VectorFamily *family = &book->families[place];
        for (size_t i = 0; i < family->count; i++) {
            size_t lower = book->patterns[family->first + i] % (1U << half_bits(book->length));
            sets[place].words[lower / 64] |= UINT64_C(1) << lower % 64;
        }
        size_t listed = list_partners(book, sets, place, partners);
        family->runs = (uint16_t)(listed / PARTNER_RUN);
        partners += listed;
    }
}
