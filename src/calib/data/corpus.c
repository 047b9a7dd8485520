/* The path from a user's data to tokens:
 *
 *     data_file      the start of a file, as UTF-8
 *     records        JSON and CSV, split into records
 *     example        a record's text, or its chat (see messages.h)
 *     chat_format    a chat, through the model's template
 *     corpus_text    all of those joined, for one file
 *     corpus         tokens, cut into sequences
 *
 * Only as much of a file is read as gives the tokens that are wanted. */
#include "calib/data/corpus.h"

#include "base/cache.h"
#include "base/embedded.h"
#include "base/input_limits.h"
#include "calib/data/corpus_text.h"
#include "export/gguf/task.h"
#include "nn/tokenizer/tokenizer.h"

#include <string.h>

enum {
    BYTES_PER_TOKEN = 5, /* a first guess at how much of a file to read */
    /* The last tokens before a cut may not be those of the whole text. */
    UNSURE_TOKENS = 256
};

/* A file, and the tokens of as much of it as has been read. */
typedef struct {
    const char *path; /* NULL for the built-in text */
    size_t bytes;     /* that have been read */
    bool whole;
    CorpusText text;
    GArray *ids;
    size_t used; /* of the ids */
} CorpusFile;

typedef struct {
    const Tokenizer *tokenizer;
    ChatFormat *format;
    bool is_folder;
    GPtrArray *warnings;
    GArray *ids;   /* of all the sequences */
    size_t wanted; /* tokens */
} CorpusReader;

static void corpus_file_clear(void *pointer)
{
    CorpusFile *file = pointer;
    corpus_text_clear(&file->text);
    g_array_unref(file->ids);
}

static void read_built_in_start(CorpusFile *file)
{
    const char *text = embedded_text("text/default.txt"), *end;
    size_t length = strlen(text);
    file->whole = file->bytes >= length;
    g_utf8_validate_len(text, MIN(file->bytes, length), &end);
    file->text.text = g_string_new_len(text, end - text);
}

static bool read_file_start(const CorpusReader *reader, CorpusFile *file, GError **error)
{
    g_auto(DataFile) data = {0};
    if (!data_file_read(&data, file->path, file->bytes, error)) {
        if (!data.binary || !reader->is_folder)
            return false;
        g_clear_error(error);
        warnings_add(reader->warnings, "data-not-text",
                     "%s: is not text in UTF-8, so it is left out", file->path);
        file->whole = true;
        file->text.text = g_string_new(NULL);
        return true;
    }
    file->whole = data.whole;
    if (!corpus_text_read(&file->text, &data, reader->format, error))
        return false;
    /* A folder's files are set apart as records are. */
    GString *text = file->text.text;
    if (reader->is_folder && file->whole && text->len > 0 && !file->text.ends_in_template)
        g_string_append(text, g_str_has_suffix(text->str, "\n") ? "\n" : "\n\n");
    return true;
}

/* Reads ever more of the file's start, until that gives `wanted` tokens or the file ends. */
static bool encode_start(const CorpusReader *reader, CorpusFile *file, size_t wanted,
                         GError **error)
{
    wanted += UNSURE_TOKENS;
    while (!file->whole && file->ids->len < wanted) {
        if (file->bytes >= LIMIT_CORPUS_BYTES)
            return status_fail(error,
                               "%s: its first %s, which is the most that is read, give only %u "
                               "sequences of %d tokens; lower --samples",
                               file->path, text_bytes(LIMIT_CORPUS_BYTES).text,
                               file->ids->len / CORPUS_LENGTH, CORPUS_LENGTH);
        file->bytes = MIN(MAX(2 * file->bytes, wanted * BYTES_PER_TOKEN), LIMIT_CORPUS_BYTES);
        corpus_text_clear(&file->text);
        if (!file->path)
            read_built_in_start(file);
        else if (!read_file_start(reader, file, error))
            return false;
        g_array_set_size(file->ids, 0);
        GgufString text = {file->text.text->str, file->text.text->len};
        /* llama.cpp's tools take a control token's spelling in a file as ordinary text. */
        if (!tokenizer_encode(reader->tokenizer, text, file->text.records, file->ids, error)) {
            g_prefix_error(error, "%s: ", file->path ? file->path : CORPUS_DEFAULT_NAME);
            return false;
        }
    }
    return true;
}

/* Fills up the current sequence from the file, and says whether that had any tokens left. As in
 * llama-imatrix, BOS takes the place of a sequence's first token. A chat template's own BOS is
 * dropped where it would come second. */
static bool take_tokens(const CorpusReader *reader, CorpusFile *file)
{
    int64_t bos = tokenizer_first_token(reader->tokenizer);
    size_t before = file->used;
    size_t end = (reader->ids->len / CORPUS_LENGTH + 1) * (size_t)CORPUS_LENGTH;
    for (; file->used < file->ids->len && reader->ids->len < end; file->used++) {
        uint32_t id = g_array_index(file->ids, uint32_t, file->used);
        size_t place = reader->ids->len % CORPUS_LENGTH;
        if (place == 0 && bos >= 0)
            id = (uint32_t)bos;
        if (place != 1 || id != bos || !file->text.records)
            g_array_append_val(reader->ids, id);
    }
    return file->used > before;
}

/* The files take turns, each filling up one sequence, so that all contribute however large the
 * first is, and so that asking for more sequences leaves the first ones as they were. */
static bool take_turns(const CorpusReader *reader, GArray *files, GError **error)
{
    size_t share = reader->wanted / files->len;
    for (bool more = true; more;) {
        more = false;
        for (guint i = 0; i < files->len && reader->ids->len < reader->wanted; i++) {
            CorpusFile *file = &g_array_index(files, CorpusFile, i);
            if (!encode_start(reader, file, MAX(file->used + CORPUS_LENGTH, share), error))
                return false;
            more |= take_tokens(reader, file);
        }
    }
    return true;
}

static bool encode_data(CorpusReader *reader, const char *path, GError **error)
{
    reader->is_folder = path && g_file_test(path, G_FILE_TEST_IS_DIR);
    g_autoptr(GPtrArray) paths =
        reader->is_folder ? data_folder_list(path, error) : g_ptr_array_new();
    if (!paths)
        return false;
    if (!reader->is_folder)
        g_ptr_array_add(paths, (void *)path);
    g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(CorpusFile));
    g_array_set_clear_func(files, corpus_file_clear);
    for (guint i = 0; i < paths->len; i++) {
        CorpusFile file = {paths->pdata[i], .ids = g_array_new(FALSE, FALSE, sizeof(uint32_t))};
        g_array_append_val(files, file);
    }
    if (!take_turns(reader, files, error))
        return false;

    CorpusText total = {0};
    for (guint i = 0; i < files->len; i++) {
        const CorpusText *text = &g_array_index(files, CorpusFile, i).text;
        total.taken += text->taken;
        total.rejected += text->rejected;
        if (!total.rejection)
            total.rejection = text->rejection;
    }
    if (!corpus_text_check_rejections(&total, error))
        return false;
    if (total.rejected > 0)
        warnings_add(reader->warnings, "chat-rejected",
                     "%s; it is left out, with %zu other%s of the %zu read", total.rejection,
                     total.rejected - 1, text_plural(total.rejected - 1),
                     total.rejected + total.taken);
    return true;
}

Sequences *corpus_read_some(const Export *export, const char *path, size_t max_count,
                            GPtrArray *warnings, GError **error)
{
    g_autoptr(Tokenizer) tokenizer = tokenizer_new(export, warnings, error);
    if (!tokenizer)
        return NULL;
    g_autoptr(ChatFormat) format = chat_format_new(export->metadata);
    g_autoptr(GArray) ids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    uint32_t first = (uint32_t)tokenizer_first_token(tokenizer);
    g_array_append_vals(ids, &first, tokenizer_first_token(tokenizer) >= 0);
    CorpusReader reader = {.tokenizer = tokenizer,
                           .format = format,
                           .warnings = warnings,
                           .ids = ids,
                           .wanted = MIN(max_count, LIMIT_CORPUS_BYTES) * CORPUS_LENGTH};
    if (!encode_data(&reader, path, error))
        return NULL;
    if (ids->len < CORPUS_LENGTH) {
        status_set(error, STATUS_FAILED,
                   "%s: has %u token%s, and one sequence takes %d; give a longer text",
                   path ? path : CORPUS_DEFAULT_NAME, ids->len, text_plural(ids->len),
                   CORPUS_LENGTH);
        return NULL;
    }
    Sequences *sequences = sequences_new(ids->len / CORPUS_LENGTH, CORPUS_LENGTH);
    memcpy(sequences->tokens, ids->data, sequences->count * CORPUS_LENGTH * sizeof(uint32_t));
    /* A model that pools takes each sequence for a whole text, and may read its last token alone.
     */
    int64_t last = task_is_pooled(export->metadata) ? tokenizer_last_token(tokenizer) : -1;
    for (size_t i = 1; last >= 0 && i <= sequences->count; i++)
        sequences->tokens[i * CORPUS_LENGTH - 1] = (uint32_t)last;
    return sequences;
}

Sequences *corpus_read(const Export *export, const char *path, size_t max_count,
                       GPtrArray *warnings, GError **error)
{
    Sequences *sequences = corpus_read_some(export, path, max_count, warnings, error);
    if (sequences && sequences->count < max_count)
        warnings_add(warnings, "short-calibration",
                     "%s: has only %zu sequence%s of %d tokens, not %zu; give a longer text, or "
                     "lower --samples",
                     path ? path : CORPUS_DEFAULT_NAME, sequences->count,
                     text_plural(sequences->count), CORPUS_LENGTH, max_count);
    return sequences;
}

bool corpus_add_to_key(GChecksum *key, const Export *export, const char *path, size_t max_count,
                       GError **error)
{
    g_autoptr(GPtrArray) told_by_calibration = warnings_new();
    g_autoptr(Sequences) sequences =
        corpus_read_some(export, path, max_count, told_by_calibration, error);
    if (!sequences)
        return false;
    cache_key_add(key, sequences->tokens,
                  sequences->count * sequences->length * sizeof *sequences->tokens);
    return true;
}
