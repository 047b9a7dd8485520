#include "measure/corpus.h"

#include "base/embedded.h"
#include "format/reader_limits.h"
#include "measure/corpus_text.h"
#include "runtime/tokenizer/tokenizer.h"

#include <string.h>

enum {
    USUAL_TOKEN_BYTES = 5,
    /* The last tokens before a cut may not be those of the whole text. */
    UNSURE_TOKENS = 256
};

static void start_ids(GArray *ids, const Tokenizer *tokenizer)
{
    uint32_t first = (uint32_t)tokenizer_first_token(tokenizer);
    g_array_set_size(ids, 0);
    if (tokenizer_first_token(tokenizer) >= 0)
        g_array_append_val(ids, first);
}

/* Reads ever more of the file, until it has given enough. */
static bool encode_file(GArray *ids, const Tokenizer *tokenizer, const char *path, size_t wanted,
                        GError **error)
{
    g_autoptr(Input) input = input_open(path, error);
    if (!input)
        return false;
    for (uint64_t bytes = (wanted + UNSURE_TOKENS) * USUAL_TOKEN_BYTES;; bytes *= 2) {
        g_auto(CorpusText) start = {0};
        if (!corpus_text_read(&start, input, MIN(bytes, LIMIT_CORPUS_BYTES), error))
            return false;
        start_ids(ids, tokenizer);
        GgufString text = {start.text->str, start.text->len};
        /* llama.cpp's tools take a control token's spelling in a file as ordinary text. */
        if (!tokenizer_encode(tokenizer, text, start.records, ids, error)) {
            g_prefix_error(error, "%s: ", path);
            return false;
        }
        if (start.whole || ids->len >= wanted + UNSURE_TOKENS)
            return true;
        if (bytes >= LIMIT_CORPUS_BYTES)
            return status_fail(error,
                               "%s: its first %s, which is the most that is read, give only %u "
                               "sequences of %d tokens; lower --samples",
                               path, text_bytes(LIMIT_CORPUS_BYTES).text, ids->len / CORPUS_LENGTH,
                               CORPUS_LENGTH);
    }
}

static bool encode_default(GArray *ids, const Tokenizer *tokenizer, GError **error)
{
    const char *text = embedded_text("text/default.txt");
    start_ids(ids, tokenizer);
    return tokenizer_encode(tokenizer, (GgufString){text, strlen(text)}, false, ids, error);
}

Sequences *corpus_read_some(const Export *export, const char *path, size_t most,
                            GPtrArray *warnings, GError **error)
{
    g_autoptr(Tokenizer) tokenizer = tokenizer_new(export, warnings, error);
    g_autoptr(GArray) ids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    size_t wanted = MIN(most, LIMIT_CORPUS_BYTES) * CORPUS_LENGTH;
    if (!tokenizer || !(path ? encode_file(ids, tokenizer, path, wanted, error)
                             : encode_default(ids, tokenizer, error)))
        return NULL;
    if (ids->len < CORPUS_LENGTH) {
        status_set(error, STATUS_FAILED,
                   "%s: has %u token%s, and one sequence takes %d; give a longer text",
                   path ? path : CORPUS_DEFAULT_NAME, ids->len, text_plural(ids->len),
                   CORPUS_LENGTH);
        return NULL;
    }
    Sequences *sequences = sequences_new(MIN(most, ids->len / CORPUS_LENGTH), CORPUS_LENGTH);
    memcpy(sequences->tokens, ids->data, sequences->count * CORPUS_LENGTH * sizeof(uint32_t));
    for (size_t i = 0; tokenizer_first_token(tokenizer) >= 0 && i < sequences->count; i++)
        sequences->tokens[i * CORPUS_LENGTH] = (uint32_t)tokenizer_first_token(tokenizer);
    return sequences;
}

Sequences *corpus_read(const Export *export, const char *path, size_t most, GPtrArray *warnings,
                       GError **error)
{
    Sequences *sequences = corpus_read_some(export, path, most, warnings, error);
    if (sequences && sequences->count < most)
        warnings_add(warnings,
                     "%s: has only %zu sequence%s of %d tokens, not %zu; give a longer text, or "
                     "lower --samples",
                     path ? path : CORPUS_DEFAULT_NAME, sequences->count,
                     text_plural(sequences->count), CORPUS_LENGTH, most);
    return sequences;
}

bool corpus_add_to_key(GChecksum *key, const Export *export, const char *path, size_t most,
                       GError **error)
{
    g_autoptr(Export) gguf = NULL;
    if (!export->metadata || !gguf_find(export->metadata, "tokenizer.ggml.model")) {
        gguf = export_gguf_to_run(export->model, error);
        if (!gguf)
            return false;
        export = gguf;
    }
    g_autoptr(GPtrArray) told_by_calibration = warnings_new();
    g_autoptr(Sequences) sequences =
        corpus_read_some(export, path, most, told_by_calibration, error);
    if (!sequences)
        return false;
    g_checksum_update(key, (const guchar *)sequences->tokens,
                      (gssize)(sequences->count * sequences->length * sizeof *sequences->tokens));
    return true;
}
