#include "model/export/vocabulary.h"

#include "model/export/pre_tokenizer.h"

#include <inttypes.h>
#include <string.h>

#define SPACE_MARK "\u2581"
/* What llama.cpp's own files give the tokens that merging never makes. */
#define ADDED_SCORE (-1000.0F)
/* Below that of any merge. */
#define UNMERGED_SCORE (-1e9F)

typedef struct {
    Vocabulary *vocabulary;
    const Model *model;
    const Architecture *architecture;
    GPtrArray *warnings;
    uint32_t rows;
} Reader;

/* A token starts with its text, so either is a key. */
static guint hash_text(const void *key)
{
    const GgufString *text = key;
    guint hash = 2166136261U; /* FNV-1a */
    for (size_t i = 0; i < text->length; i++)
        hash = (hash ^ (unsigned char)text->text[i]) * 16777619U;
    return hash;
}

static gboolean same_text(const void *left, const void *right)
{
    const GgufString *a = left;
    const GgufString *b = right;
    return a->length == b->length && (a->length == 0 || memcmp(a->text, b->text, a->length) == 0);
}

int64_t vocabulary_find(const Vocabulary *vocabulary, const char *text)
{
    const Token *token =
        g_hash_table_lookup(vocabulary->by_text, &(GgufString){text, strlen(text)});
    return token ? token - vocabulary->tokens : NO_TOKEN;
}

static GgufString keep_text(Vocabulary *vocabulary, const char *text, size_t length)
{
    return (GgufString){g_string_chunk_insert_len(vocabulary->texts, text, (gssize)length), length};
}

static bool put(const Reader *reader, const char *path, uint64_t id, Token token, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    if (id < reader->rows) {
        vocabulary->tokens[id] = token;
        vocabulary->count = MAX(vocabulary->count, (uint32_t)id + 1);
        return true;
    }
    g_autofree char *text = g_strndup(token.text.text, token.text.length);
    return list_has_text(architecture_part(reader->architecture, "tokens_without_rows"), text) ||
           status_fail(error,
                       "%s: token '%s' has id %" PRIu64 ", but the embedding has only %u rows; use "
                       "the tokenizer that came with these weights, or resize the embedding",
                       path, text, id, reader->rows);
}

static bool is_byte_piece(GgufString text)
{
    return text.length == strlen("<0x00>") && memcmp(text.text, "<0x", 3) == 0 &&
           g_ascii_isxdigit(text.text[3]) && g_ascii_isxdigit(text.text[4]) && text.text[5] == '>';
}

static bool put_table_tokens(const Reader *reader, GError **error)
{
    const Vocabulary *vocabulary = reader->vocabulary;
    const BpeTables *tables = vocabulary->tables;
    if (tables->tokens->len == 0)
        return status_fail(error, "%s: has no tokens; download it again", tables->path);
    for (guint i = 0; i < tables->tokens->len; i++) {
        const BpeToken *entry = &g_array_index(tables->tokens, BpeToken, i);
        if (entry->id < reader->rows && vocabulary->tokens[entry->id].text.text)
            return status_fail(error, "%s: two tokens have id %u; download the file again",
                               tables->path, entry->id);
        bool is_byte = !vocabulary->byte_level && is_byte_piece(entry->text);
        Token token = {entry->text, is_byte ? TOKEN_BYTE : TOKEN_NORMAL, UNMERGED_SCORE};
        if (!put(reader, tables->path, entry->id, token, error))
            return false;
    }
    return true;
}

/* llama.cpp joins the pair whose result scores highest, so a piece scores minus the rank of the
 * first merge that makes it. */
static void score_by_merges(Vocabulary *vocabulary)
{
    g_autoptr(GHashTable) pieces = g_hash_table_new(hash_text, same_text);
    for (uint32_t id = 0; id < vocabulary->count; id++)
        g_hash_table_add(pieces, &vocabulary->tokens[id]);

    const GArray *merges = vocabulary->tables->merges;
    g_autoptr(GString) joined = g_string_new(NULL);
    for (guint rank = 0; rank < merges->len; rank++) {
        const BpeMerge *merge = &g_array_index(merges, BpeMerge, rank);
        g_string_truncate(joined, 0);
        g_string_append_len(joined, merge->text.text, (gssize)merge->text.length);
        g_string_erase(joined, (gssize)merge->left_length, 1);
        Token *piece = g_hash_table_lookup(pieces, &(GgufString){joined->str, joined->len});
        if (piece)
            piece->score = MAX(piece->score, -(float)rank);
    }
}

static bool put_pieces(const Reader *reader, const char *path, GError **error)
{
    const SentencePiece *model = reader->vocabulary->sentencepiece;
    for (guint id = 0; id < model->pieces->len; id++)
        if (!put(reader, path, id, g_array_index(model->pieces, Token, id), error))
            return false;
    if (!model->is_bpe)
        warnings_add(reader->warnings,
                     "%s: is not a BPE model, but llama.cpp merges its pieces as one, so some text "
                     "will get other tokens",
                     path);
    if (model->normalizes)
        warnings_add(reader->warnings,
                     "%s: normalizes text, which llama.cpp does not; normalize prompts first",
                     path);
    return true;
}

static bool details_add_space_prefix(Settings *details)
{
    const json_t *metaspace = tokenizer_step(details, "pre_tokenizer", "Metaspace");
    return tokenizer_step(details, "normalizer", "Prepend") ||
           (metaspace && g_strcmp0(member_text(metaspace, "prepend_scheme"), "never") != 0 &&
            !json_is_false(json_object_get(metaspace, "add_prefix_space")));
}

static bool read_sentencepiece(const Reader *reader, GBytes *file, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    Settings *details = vocabulary->details;
    g_autofree char *path = settings_path(reader->model, "tokenizer.model");
    if (file) {
        vocabulary->sentencepiece = sentencepiece_parse(file, path, error);
        if (!vocabulary->sentencepiece)
            return false;
    }
    const SentencePiece *model = vocabulary->sentencepiece;
    vocabulary->pre_tokenizer = "default";
    vocabulary->adds_space_prefix = settings_flag(vocabulary->config, "add_prefix_space",
                                                  details ? details_add_space_prefix(details)
                                                          : model && model->adds_space_prefix);

    /* A fine-tune that grows the vocabulary often leaves the old tokenizer.model behind. */
    if (model && (!details || vocabulary->tables->tokens->len <= model->pieces->len))
        return put_pieces(reader, path, error);
    if (!put_table_tokens(reader, error))
        return false;
    score_by_merges(vocabulary);
    const char *unknown = settings_text(details, "model.unk_token", "");
    for (uint32_t id = 0; *unknown && id < vocabulary->count; id++)
        if (same_text(&vocabulary->tokens[id], &(GgufString){unknown, strlen(unknown)}))
            vocabulary->tokens[id].type = TOKEN_UNKNOWN;
    return true;
}

static bool read_byte_level(const Reader *reader, GError **error)
{
    static const char *const affixes[] = {"model.continuing_subword_prefix",
                                          "model.end_of_word_suffix"};
    Vocabulary *vocabulary = reader->vocabulary;
    Settings *details = vocabulary->details;
    vocabulary->byte_level = true;
    if (details) {
        vocabulary->pre_tokenizer = pre_tokenizer_by_structure(details);
        for (size_t i = 0; i < G_N_ELEMENTS(affixes); i++)
            if (*settings_text(details, affixes[i], ""))
                settings_refuse(details, affixes[i],
                                "llama.cpp's BPE marks no part of a word; check that this is the "
                                "model's tokenizer");
    } else if (!settings_flag(vocabulary->config, "add_prefix_space", false)) {
        const char *usual = settings_text(reader->architecture->config, "tokenizer_class", "");
        vocabulary->pre_tokenizer =
            pre_tokenizer_by_class(settings_text(vocabulary->config, "tokenizer_class", usual));
    }
    const char *name = vocabulary->pre_tokenizer;
    if (name && pre_tokenizer_caveat(name))
        warnings_add(reader->warnings, "%s: llama.cpp's %s pre-tokenizer %s",
                     vocabulary->tables->path, name, pre_tokenizer_caveat(name));
    return put_table_tokens(reader, error);
}

/* With SentencePiece, llama.cpp does the steps that only spell or find spaces. */
static bool handles_spaces(const json_t *step)
{
    return g_strcmp0(member_text(step, "type"), "Metaspace") == 0 ||
           g_strcmp0(member_text(step, "prepend"), SPACE_MARK) == 0 ||
           g_strcmp0(member_text(step, "content"), SPACE_MARK) == 0 ||
           g_strcmp0(member_text(json_object_get(step, "pattern"), "String"), " ") == 0;
}

static void warn_of_skipped_steps(const Reader *reader, const char *stage)
{
    Settings *details = reader->vocabulary->details;
    g_autoptr(json_t) steps = tokenizer_steps(details, stage);
    size_t i;
    json_t *step;
    json_array_foreach (steps, i, step) {
        const char *type = member_text(step, "type");
        if (reader->vocabulary->byte_level || !handles_spaces(step))
            warnings_add(
                reader->warnings,
                "%s: llama.cpp skips the %s %s, so text that it would change gets other tokens",
                details->path, type ? type : "unnamed", stage);
    }
}

static bool read_base_tokens(const Reader *reader, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    if (!bpe_tables_read(reader->model, &vocabulary->tables, error))
        return false;
    Settings *details = vocabulary->details = vocabulary->tables ? vocabulary->tables->rest : NULL;
    bool is_bpe = details && strcmp(settings_text(details, "model.type", "BPE"), "BPE") == 0;
    if (is_bpe && tokenizer_step(details, "pre_tokenizer", "ByteLevel"))
        return read_byte_level(reader, error);

    g_autoptr(GBytes) pieces = NULL;
    if (!model_read_file(reader->model, "tokenizer.model", &pieces, error))
        return false;
    if (pieces || (is_bpe && settings_flag(details, "model.byte_fallback", false)))
        return read_sentencepiece(reader, pieces, error);
    if (details)
        return settings_ok(details, error) &&
               status_fail(error,
                           "%s: is neither byte-level BPE nor BPE with byte_fallback, the kinds "
                           "that convert; add the model's tokenizer.model, or make a BF16 GGUF "
                           "with llama.cpp's convert_hf_to_gguf.py",
                           details->path);

    if (!bpe_tables_read_legacy(reader->model, &vocabulary->tables, error))
        return false;
    if (vocabulary->tables)
        return read_byte_level(reader, error);
    return status_fail(error,
                       "%s: has no tokenizer; put the model's tokenizer.json or tokenizer.model "
                       "beside config.json",
                       reader->model->path);
}

/* Tokenizers leave many control tokens unmarked, and those must not be printed as text. */
static bool looks_like_control(const char *text)
{
    static const char *const patterns[] = {"<|*|>",  "<\uff5c*\uff5c>", "<unused*>", "<pad>",
                                           "<mask>", "<2mass>",         "[@BOS@]"};
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++)
        if (*text == *patterns[i] && g_pattern_match_simple(patterns[i], text))
            return true;
    return false;
}

/* `entry` has the token's "content" and its flags. */
static bool put_added(const Reader *reader, const char *path, int64_t id, const json_t *entry,
                      GError **error)
{
    static const char *const flags[] = {"special", "lstrip", "rstrip"};
    Vocabulary *vocabulary = reader->vocabulary;
    const json_t *content = json_object_get(entry, "content");
    bool valid = id >= 0 && json_string_length(content) > 0;
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++) {
        const json_t *flag = json_object_get(entry, flags[i]);
        valid &= !flag || json_is_boolean(flag);
    }
    if (!valid)
        return status_fail(error,
                           "%s: added token '%s' needs a whole-number id, a text, and flags that "
                           "are true or false; correct it",
                           path, json_is_string(content) ? json_string_value(content) : "");

    const char *text = json_string_value(content);
    bool control = json_is_true(json_object_get(entry, "special")) || looks_like_control(text);
    Token token = {keep_text(vocabulary, text, json_string_length(content)),
                   control ? TOKEN_CONTROL : TOKEN_USER_DEFINED, ADDED_SCORE};
    if (id < reader->rows && same_text(&token, &vocabulary->tokens[id])) {
        const Token *known = &vocabulary->tokens[id];
        token.score = known->score;
        if (known->type != TOKEN_NORMAL && known->type != TOKEN_USER_DEFINED &&
            known->type != TOKEN_UNUSED)
            token.type = known->type;
    }
    vocabulary->strips_before |= json_is_true(json_object_get(entry, "lstrip"));
    vocabulary->strips_after |= json_is_true(json_object_get(entry, "rstrip"));
    return put(reader, path, (uint64_t)id, token, error);
}

static int64_t id_of(const json_t *value)
{
    return json_is_integer(value) ? json_integer_value(value) : NO_TOKEN;
}

/* Three files may list added tokens. The newer kinds come later, and win. */
static bool read_added_tokens(const Reader *reader, GError **error)
{
    Settings *config = reader->vocabulary->config;
    Settings *details = reader->vocabulary->details;
    g_autoptr(Settings) oldest = settings_read(reader->model, "added_tokens.json", error);
    if (!oldest)
        return false;

    const char *key;
    json_t *value;
    json_object_foreach (oldest->values, key, value) {
        g_autoptr(json_t) entry = json_pack("{ss}", "content", key);
        if (!put_added(reader, oldest->path, id_of(value), entry, error))
            return false;
    }
    json_t *by_id = settings_get_typed(config, "added_tokens_decoder", JSON_OBJECT);
    json_object_foreach (by_id, key, value) {
        gint64 id = NO_TOKEN;
        g_ascii_string_to_signed(key, 10, 0, G_MAXINT64, &id, NULL);
        if (!put_added(reader, config->path, id, value, error))
            return false;
    }
    json_t *list = details ? settings_get_typed(details, "added_tokens", JSON_ARRAY) : NULL;
    for (size_t i = 0; list && i < json_array_size(list); i++) {
        value = json_array_get(list, i);
        if (!put_added(reader, details->path, id_of(json_object_get(value, "id")), value, error))
            return false;
    }
    return true;
}

/* llama.cpp looks for user-defined tokens in the text before it spells spaces as marks. */
static GgufString with_plain_spaces(Vocabulary *vocabulary, GgufString text)
{
    g_autoptr(GString) plain = g_string_new_len(text.text, (gssize)text.length);
    g_string_replace(plain, SPACE_MARK, " ", 0);
    return keep_text(vocabulary, plain->str, plain->len);
}

static bool fill_and_index(const Reader *reader, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    if (!json_is_true(architecture_part(reader->architecture, "cut_surplus_rows")))
        vocabulary->count = reader->rows;

    unsigned byte_pieces = 0;
    for (uint32_t id = 0; id < vocabulary->count; id++) {
        Token *token = &vocabulary->tokens[id];
        if (token->text.length == 0) {
            ShortText pad = text_short("[PAD%u]", id);
            *token = (Token){keep_text(vocabulary, pad.text, strlen(pad.text)), TOKEN_UNUSED,
                             ADDED_SCORE};
        } else if (token->type == TOKEN_USER_DEFINED && !vocabulary->byte_level) {
            token->text = with_plain_spaces(vocabulary, token->text);
        }
        byte_pieces += token->type == TOKEN_BYTE;
        if (g_hash_table_add(vocabulary->by_text, token))
            continue;
        uint32_t first = 0;
        while (!same_text(&vocabulary->tokens[first], token))
            first++;
        return status_fail(error,
                           "%s: tokens %u and %u are both '%.*s', which llama.cpp cannot load; "
                           "rename one in the tokenizer's files",
                           reader->model->path, first, id, (int)token->text.length,
                           token->text.text);
    }
    if (!vocabulary->byte_level && byte_pieces == 0)
        warnings_add(reader->warnings,
                     "%s: the tokenizer has no byte pieces, so llama.cpp fails on any character "
                     "outside its vocabulary",
                     reader->model->path);
    return true;
}

Vocabulary *vocabulary_read(const Model *model, const Architecture *architecture,
                            GPtrArray *warnings, GError **error)
{
    enum { MOST_TOKENS = 1 << 22 };
    uint32_t rows = settings_count(architecture->config, "vocab_size");
    if (rows > MOST_TOKENS)
        settings_refuse(architecture->config, "vocab_size", "the limit is %d; check the value",
                        MOST_TOKENS);
    if (!settings_ok(architecture->config, error))
        return NULL;

    g_autoptr(Vocabulary) vocabulary = g_new0(Vocabulary, 1);
    vocabulary->tokens = g_new0(Token, rows);
    vocabulary->texts = g_string_chunk_new(1 << 12);
    vocabulary->by_text = g_hash_table_new(hash_text, same_text);
    vocabulary->config = settings_read(model, "tokenizer_config.json", error);
    Reader reader = {vocabulary, model, architecture, warnings, rows};
    if (!vocabulary->config || !read_base_tokens(&reader, error) ||
        !read_added_tokens(&reader, error) || !fill_and_index(&reader, error))
        return NULL;
    if (vocabulary->details) {
        warn_of_skipped_steps(&reader, "normalizer");
        if (!vocabulary->byte_level)
            warn_of_skipped_steps(&reader, "pre_tokenizer");
        if (!settings_ok(vocabulary->details, error))
            return NULL;
    }
    return settings_ok(vocabulary->config, error) ? g_steal_pointer(&vocabulary) : NULL;
}

void vocabulary_free(Vocabulary *vocabulary)
{
    if (!vocabulary)
        return;
    g_free(vocabulary->tokens);
    settings_free(vocabulary->config);
    bpe_tables_free(vocabulary->tables);
    sentencepiece_free(vocabulary->sentencepiece);
    g_string_chunk_free(vocabulary->texts);
    g_hash_table_unref(vocabulary->by_text);
    g_free(vocabulary);
}

static void set_merges(GgufMetadata *metadata, const GArray *merges)
{
    g_autofree GgufString *texts = g_new(GgufString, merges->len);
    for (guint i = 0; i < merges->len; i++)
        texts[i] = g_array_index(merges, BpeMerge, i).text;
    gguf_set_strings(metadata, "tokenizer.ggml.merges", texts, merges->len);
}

void vocabulary_export(const Vocabulary *vocabulary, Export *export)
{
    GgufMetadata *metadata = export->metadata;
    const char *pre_tokenizer = vocabulary->pre_tokenizer;
    gguf_set_string(metadata, "tokenizer.ggml.model", vocabulary->byte_level ? "gpt2" : "llama");
    gguf_set_string(metadata, "tokenizer.ggml.pre", pre_tokenizer ? pre_tokenizer : "default");
    if (!pre_tokenizer)
        export->pre_tokenizer_problem = g_strdup_printf(
            "%s: splits text in a way that matches no known pre-tokenizer of llama.cpp's; name the "
            "nearest with --pre-tokenizer, such as gpt-2, llama-bpe or qwen2",
            vocabulary->tables->path);

    uint32_t count = vocabulary->count;
    g_autofree GgufString *texts = g_new(GgufString, count);
    g_autofree int32_t *types = g_new(int32_t, count);
    g_autofree float *scores = g_new(float, count);
    for (uint32_t id = 0; id < count; id++) {
        texts[id] = vocabulary->tokens[id].text;
        types[id] = (int32_t)vocabulary->tokens[id].type;
        scores[id] = vocabulary->tokens[id].score;
    }
    gguf_set_strings(metadata, "tokenizer.ggml.tokens", texts, count);
    gguf_set_numbers(metadata, "tokenizer.ggml.token_type", GGUF_I32, types, count);
    if (vocabulary->byte_level) {
        set_merges(metadata, vocabulary->tables->merges);
    } else {
        gguf_set_numbers(metadata, "tokenizer.ggml.scores", GGUF_F32, scores, count);
        gguf_set_bool(metadata, "tokenizer.ggml.add_space_prefix", vocabulary->adds_space_prefix);
    }
}
