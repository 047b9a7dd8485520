#include "quant/ggml/codebook/codebook.h"

#include "base/embedded.h"
#include "quant/ggml/codebook/families.h"
#include "quant/ggml/codebook/types/iq2_s.h"
#include "quant/ggml/codebook/types/iq2_xs.h"
#include "quant/ggml/codebook/types/iq2_xxs.h"
#include "quant/ggml/codebook/types/iq3_s.h"
#include "quant/ggml/codebook/types/iq3_xxs.h"

#include <glib.h>
#include <pthread.h>

static const CodebookLayout *const formats[TYPE_ENCODED_COUNT] = {
    [TYPE_IQ2_XXS] = &iq2_xxs_format, [TYPE_IQ2_XS] = &iq2_xs_format, [TYPE_IQ2_S] = &iq2_s_format,
    [TYPE_IQ3_XXS] = &iq3_xxs_format, [TYPE_IQ3_S] = &iq3_s_format,
};

bool type_has_codebook(const Type *type)
{
    return type_can_encode(type) && formats[type_index(type)];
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

/* Returns their number. */
static size_t add_vectors(Codebook *book, const json_t *members, size_t level_count)
{
    size_t count = 0, number = 0, line;
    const json_t *digits;
    json_array_foreach (members, line, digits)
        for (const char *digit = json_string_value(digits); *digit; digit++)
            for (int bit = 0, bits = g_ascii_xdigit_value(*digit); bit < 4; bit++, number++)
                if (bits >> bit & 1)
                    add_vector(book, count++, number, level_count);
    return count;
}

static Codebook *load(const Type *type)
{
    json_auto_t *document = embedded_json("codebooks.json");
    const json_t *entry = json_object_get(document, type->name);
    const json_t *levels = json_object_get(entry, "levels");
    Codebook *book = g_new0(Codebook, 1);
    book->format = *formats[type_index(type)];
    book->length = (size_t)json_integer_value(json_object_get(entry, "length"));
    for (size_t i = 0; i < json_array_size(levels); i++) {
        book->levels[i] = (float)json_number_value(json_array_get(levels, i));
        book->levels[i + NEGATIVE_CODE] = -book->levels[i];
    }
    families_find(book,
                  add_vectors(book, json_object_get(entry, "members"), json_array_size(levels)));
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
