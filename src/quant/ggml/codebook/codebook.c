/* Loads a codebook, and arranges its vectors in families for the search in nearest.h. */
#include "quant/ggml/codebook/codebook.h"

#include "base/embedded.h"
#include "quant/ggml/codebook/layouts.h"

#include <glib.h>
#include <pthread.h>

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
    for (;;) {
        size_t part = best_part(book, sets, place, &left);
        if (part == place)
            break;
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

/* Fills the families and their partners from the first `count` patterns, which rise. */
static void families_find(Codebook *book, size_t count)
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

static const CodebookLayout *const layouts[TYPE_ENCODED_COUNT] = {
    [TYPE_IQ2_XXS] = &iq2_xxs_layout, [TYPE_IQ2_XS] = &iq2_xs_layout, [TYPE_IQ2_S] = &iq2_s_layout,
    [TYPE_IQ3_XXS] = &iq3_xxs_layout, [TYPE_IQ3_S] = &iq3_s_layout,
};

bool type_has_codebook(const Type *type)
{
    return type_can_encode(type) && layouts[type_index(type)];
}

static void add_vector(Codebook *book, size_t index, size_t number, size_t level_count)
{
    size_t pattern = 0;
    for (size_t i = 0; i < book->length; i++, number /= level_count) {
        book->vectors[index * book->length + i] = book->levels[number % level_count];
        pattern |= number % level_count << i * (size_t)pattern_bits(book->length);
    }
    book->patterns[index] = (uint16_t)pattern;
    book->indices[pattern] = (uint16_t)index;
}

/* The numbers of an entry's vectors, by index, as a new array of size_t. */
static GArray *list_members(const json_t *entry)
{
    GArray *numbers = g_array_new(FALSE, FALSE, sizeof(size_t));
    size_t number = 0, line;
    const json_t *digits;
    json_array_foreach (json_object_get(entry, "members"), line, digits)
        for (const char *digit = json_string_value(digits); *digit; digit++)
            for (int bit = 0, bits = g_ascii_xdigit_value(*digit); bit < 4; bit++, number++)
                if (bits >> bit & 1)
                    g_array_append_val(numbers, number);
    return numbers;
}

static Codebook *load(const Type *type)
{
    json_auto_t *document = embedded_json("codebooks.json");
    const json_t *entry = json_object_get(document, type->name);
    const json_t *levels = json_object_get(entry, "levels");
    Codebook *book = g_new0(Codebook, 1);
    book->layout = *layouts[type_index(type)];
    book->length = (size_t)json_integer_value(json_object_get(entry, "length"));
    for (size_t i = 0; i < json_array_size(levels); i++) {
        book->levels[i] = (float)json_number_value(json_array_get(levels, i));
        book->levels[i + NEGATIVE_CODE] = -book->levels[i];
    }
    g_autoptr(GArray) numbers = list_members(entry);
    for (guint index = 0; index < numbers->len; index++)
        add_vector(book, index, g_array_index(numbers, size_t, index), json_array_size(levels));
    families_find(book, numbers->len);
    return book;
}

const Codebook *codebook_of(const Type *type)
{
    static Codebook *books[TYPE_ENCODED_COUNT];
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    Codebook **book = &books[type_index(type)];
    pthread_mutex_lock(&lock);
    if (!*book)
        *book = load(type);
    pthread_mutex_unlock(&lock);
    return *book;
}

enum { IQ1_VECTORS = 2048, IQ1_LEVELS = 3 };
static float iq1_vectors[IQ1_VECTORS * OCTET];

static void load_iq1_vectors(void)
{
    json_auto_t *document = embedded_json("codebooks.json");
    const json_t *entry = json_object_get(document, "IQ1_S");
    const json_t *levels = json_object_get(entry, "levels");
    g_autoptr(GArray) numbers = list_members(entry);
    g_assert(numbers->len == IQ1_VECTORS);
    for (size_t index = 0; index < IQ1_VECTORS; index++) {
        size_t number = g_array_index(numbers, size_t, index);
        for (size_t i = 0; i < OCTET; i++, number /= IQ1_LEVELS)
            iq1_vectors[index * OCTET + i] =
                (float)json_number_value(json_array_get(levels, number % IQ1_LEVELS));
    }
}

const float *codebook_iq1_vectors(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_iq1_vectors);
    return iq1_vectors;
}
