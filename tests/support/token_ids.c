/* Usage: token_ids MODEL FILE [SEQUENCES]
 *
 * Prints the ids of a file's text as a JSON list: all of them, with control tokens recognised, or
 * those of the sequences that calibration would take. The FILE "default" is the built-in text. */
#include "calib/data/corpus.h"
#include "nn/tokenizer/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>

static bool print_ids(const uint32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        printf("%s%u", i ? "," : "[", ids[i]);
    return puts(count ? "]" : "[]") >= 0;
}

static bool print_all(const Export *export, const char *path, GPtrArray *warnings, GError **error)
{
    g_autoptr(Tokenizer) tokenizer = tokenizer_new(export, warnings, error);
    g_autofree char *text = NULL;
    gsize length;
    if (!tokenizer || !g_file_get_contents(path, &text, &length, error))
        return false;
    uint32_t first = (uint32_t)tokenizer_first_token(tokenizer);
    g_autoptr(GArray) ids = g_array_new(FALSE, FALSE, sizeof first);
    g_array_append_vals(ids, &first, tokenizer_first_token(tokenizer) >= 0);
    return tokenizer_encode(tokenizer, (GgufString){text, length}, true, ids, error) &&
           print_ids(&g_array_index(ids, uint32_t, 0), ids->len);
}

static bool print_sequences(const Export *export, const char *path, size_t max_count,
                            GPtrArray *warnings, GError **error)
{
    g_autoptr(Sequences) sequences =
        corpus_read(export, g_str_equal(path, "default") ? NULL : path, max_count, warnings, error);
    return sequences && print_ids(sequences->tokens, sequences->count * sequences->length);
}

int main(int count, char **words)
{
    if (count < 3)
        return 2;
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(Model) model = model_open(words[1], &error);
    g_autoptr(Export) export = model ? export_gguf(model, &error) : NULL;
    if (export && count == 3)
        print_all(export, words[2], warnings, &error);
    else if (export)
        print_sequences(export, words[2], strtoul(words[3], NULL, 10), warnings, &error);
    for (guint i = 0; i < warnings->len; i++)
        fprintf(stderr, "%s: %s\n", warning_at(warnings, i)->id, warning_at(warnings, i)->text);
    if (error)
        fprintf(stderr, "%s\n", error->message);
    return error != NULL;
}
