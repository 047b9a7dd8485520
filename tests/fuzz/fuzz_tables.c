/* Importance matrices and SentencePiece models: all that is accepted can be read. */
#include "fuzz.h"

#include "container/imatrix.h"
#include "export/gguf/tokenizer/sentencepiece.h"

#include <math.h>

static void read_entry(const Imatrix *imatrix, const ImatrixEntry *entry, size_t experts)
{
    size_t columns = entry->length / experts;
    g_autofree float *importance = g_new(float, columns);
    g_autoptr(GError) error = NULL;
    if (fuzz_check(imatrix_read(imatrix, entry, experts - 1, columns, importance, &error), &error))
        for (size_t i = 0; i < columns; i++)
            g_assert(isfinite(importance[i]) && importance[i] >= 0);
}

bool fuzz_imatrix(GBytes *input)
{
    fuzz_write_bytes("imatrix", input);
    g_autoptr(GError) error = NULL;
    g_autoptr(Imatrix) imatrix = imatrix_open("imatrix", &error);
    if (!fuzz_check(imatrix != NULL, &error))
        return false;
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, imatrix->entries);
    for (void *name; g_hash_table_iter_next(&entries, &name, NULL);)
        for (size_t experts = 1; experts <= 3; experts++)
            read_entry(imatrix, imatrix_find(imatrix, name), experts);
    return true;
}

bool fuzz_sentencepiece(GBytes *input)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(SentencePiece) model = sentencepiece_parse(input, "tokenizer.model", &error);
    if (!fuzz_check(model != NULL, &error))
        return false;
    size_t size;
    const char *data = g_bytes_get_data(input, &size);
    for (guint i = 0; i < model->pieces->len; i++) {
        const Token *piece = &g_array_index(model->pieces, Token, i);
        g_assert(piece->text.text >= data && piece->text.text + piece->text.length <= data + size);
        g_assert(piece->type >= TOKEN_NORMAL && piece->type <= TOKEN_BYTE && !isnan(piece->score));
    }
    return true;
}
