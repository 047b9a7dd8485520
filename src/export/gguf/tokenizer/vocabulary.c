#include "export/gguf/tokenizer/vocabulary.h"

#include "base/embedded.h"
#include "base/input_limits.h"
#include "export/gguf/tokenizer/pre_tokenizer.h"
#include "export/gguf/tokenizer/tiktoken.h"

#include <inttypes.h>
#include <string.h>

/* The score of a piece that no merge makes, which is below that of any merge. */
#define UNMERGED_SCORE (-1e9F)

Vocabulary *vocabulary_new(const Model *model, uint32_t rows, GError **error)
{
    g_autoptr(Vocabulary) vocabulary = g_new0(Vocabulary, 1);
    vocabulary->tokens = g_new0(Token, rows);
    vocabulary->class = "";
    vocabulary->texts = g_string_chunk_new(1 << 12);
    vocabulary->by_text = g_hash_table_new(gguf_string_hash, gguf_string_equal);
    vocabulary->config = settings_read(model, "tokenizer_config.json", error);
    return vocabulary->config ? g_steal_pointer(&vocabulary) : NULL;
}

int64_t vocabulary_find(const Vocabulary *vocabulary, const char *text)
{
    const Token *token =
        g_hash_table_lookup(vocabulary->by_text, &(GgufString){text, strlen(text)});
    return token ? token - vocabulary->tokens : NO_TOKEN;
}

GgufString vocabulary_keep_text(Vocabulary *vocabulary, const char *text, size_t length)
{
    return (GgufString){g_string_chunk_insert_len(vocabulary->texts, text, (gssize)length), length};
}

Token vocabulary_padding(Vocabulary *vocabulary, uint32_t id)
{
    ShortText text = text_short("[PAD%u]", id);
    return (Token){vocabulary_keep_text(vocabulary, text.text, strlen(text.text)), TOKEN_UNUSED,
                   ADDED_SCORE};
}

bool vocabulary_put(const VocabularyReader *reader, const char *path, uint64_t id, Token token,
                    GError **error)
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

static bool put_table_tokens(const VocabularyReader *reader, GError **error)
{
    const Vocabulary *vocabulary = reader->vocabulary;
    const BpeTables *tables = vocabulary->tables;
    if (tables->tokens->len == 0)
        return status_fail(error,
                           "%s: has no tokens; use the tokenizer that came with these weights",
                           tables->path);
    bool has_bytes = vocabulary_marks_spaces(vocabulary);
    for (guint i = 0; i < tables->tokens->len; i++) {
        const BpeToken *entry = &g_array_index(tables->tokens, BpeToken, i);
        if (entry->id < reader->rows && vocabulary->tokens[entry->id].text.text)
            return status_fail(error, "%s: two tokens have id %u; correct it", tables->path,
                               entry->id);
        bool is_byte = has_bytes && is_byte_piece(entry->text);
        Token token = {entry->text, is_byte ? TOKEN_BYTE : TOKEN_NORMAL,
                       tables->scored ? entry->score : UNMERGED_SCORE};
        if (!vocabulary_put(reader, tables->path, entry->id, token, error))
            return false;
    }
    return true;
}

/* llama.cpp joins the pair whose result scores highest, so a piece scores minus the rank of the
 * first merge that makes it. */
static void score_by_merges(Vocabulary *vocabulary)
{
    g_autoptr(GHashTable) pieces = g_hash_table_new(gguf_string_hash, gguf_string_equal);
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

static bool put_pieces(const VocabularyReader *reader, const char *path, GError **error)
{
    const SentencePiece *model = reader->vocabulary->sentencepiece;
    for (guint id = 0; id < model->pieces->len; id++)
        if (!vocabulary_put(reader, path, id, g_array_index(model->pieces, Token, id), error))
            return false;
    if (!model->is_bpe)
        warnings_add(reader->warnings, "not-bpe",
                     "%s: is not a BPE model, but llama.cpp merges its pieces as one, so some text "
                     "will get other tokens",
                     path);
    if (model->character_map.length > 0)
        warnings_add(reader->warnings, "normalizer-skipped",
                     "%s: normalizes text, which llama.cpp does not; normalize prompts first",
                     path);
    return true;
}

static bool details_add_space_prefix(JsonSettings *details)
{
    const json_t *metaspace = tokenizer_step(details, "pre_tokenizer", "Metaspace");
    return tokenizer_step(details, "normalizer", "Prepend") ||
           (metaspace && g_strcmp0(member_text(metaspace, "prepend_scheme"), "never") != 0 &&
            !json_is_false(json_object_get(metaspace, "add_prefix_space")));
}

/* Whether the leading space is added only at the start of a text. LlamaTokenizer builds its own
 * pre-tokenizer, whatever tokenizer.json has. */
static bool prefixes_only_start(const Vocabulary *vocabulary)
{
    if (g_str_has_prefix(vocabulary->class, "LlamaTokenizer"))
        return !settings_flag(vocabulary->config, "legacy", false);
    if (!vocabulary->details)
        return !settings_flag(vocabulary->config, "legacy", true);
    const json_t *metaspace = tokenizer_step(vocabulary->details, "pre_tokenizer", "Metaspace");
    return g_strcmp0(member_text(metaspace, "prepend_scheme"), "first") == 0;
}

static void mark_named(Vocabulary *vocabulary, const char *text, TokenType type)
{
    for (uint32_t id = 0; *text && id < vocabulary->count; id++)
        if (gguf_string_equal(&vocabulary->tokens[id], &(GgufString){text, strlen(text)}))
            vocabulary->tokens[id].type = type;
}

static bool read_sentencepiece(const VocabularyReader *reader, GBytes *file, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    JsonSettings *details = vocabulary->details;
    g_autofree char *path = model_file_path(reader->model, "tokenizer.model");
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
    vocabulary->prefixes_only_start = prefixes_only_start(vocabulary);

    if (details && vocabulary->tables->merges->len > 0 && !vocabulary->adds_space_prefix)
        vocabulary->merging_kind = member_text(reader->architecture->description, "tokenizer");
    if (vocabulary->merging_kind)
        vocabulary->pre_tokenizer = vocabulary->merging_kind;

    /* A fine-tune that grows the vocabulary often leaves the old tokenizer.model behind. */
    if (model && (!details || (!vocabulary->merging_kind &&
                               vocabulary->tables->tokens->len <= model->pieces->len)))
        return put_pieces(reader, path, error);
    if (!put_table_tokens(reader, error))
        return false;
    score_by_merges(vocabulary);
    mark_named(vocabulary, settings_text(details, "model.unk_token", ""), TOKEN_UNKNOWN);
    return true;
}

static const char *pre_tokenizer_of_class(const VocabularyReader *reader)
{
    const char *default_class = settings_text(reader->architecture->config, "tokenizer_class", "");
    return pre_tokenizer_by_class(
        settings_text(reader->vocabulary->config, "tokenizer_class", default_class));
}

static bool put_byte_level_tokens(const VocabularyReader *reader, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    vocabulary->kind = VOCABULARY_BYTE_LEVEL;
    const char *name = vocabulary->pre_tokenizer;
    if (name && pre_tokenizer_caveat(name))
        warnings_add(reader->warnings, "pre-tokenizer-differs",
                     "%s: llama.cpp's %s pre-tokenizer %s", vocabulary->tables->path, name,
                     pre_tokenizer_caveat(name));
    return put_table_tokens(reader, error);
}

static bool read_byte_level(const VocabularyReader *reader, GError **error)
{
    static const char *const affixes[] = {"model.continuing_subword_prefix",
                                          "model.end_of_word_suffix"};
    Vocabulary *vocabulary = reader->vocabulary;
    JsonSettings *details = vocabulary->details;
    if (details) {
        vocabulary->pre_tokenizer = pre_tokenizer_by_structure(details);
        for (size_t i = 0; i < G_N_ELEMENTS(affixes); i++)
            if (*settings_text(details, affixes[i], ""))
                settings_refuse(details, affixes[i],
                                "llama.cpp's BPE marks no part of a word; check that this is the "
                                "model's tokenizer");
    } else if (!settings_flag(vocabulary->config, "add_prefix_space", false)) {
        vocabulary->pre_tokenizer = pre_tokenizer_of_class(reader);
    }
    return put_byte_level_tokens(reader, error);
}

/* A tiktoken file does not say how it splits text. transformers splits as Llama 3 does, unless the
 * tokenizer comes with code of its own. */
static const char *pre_tokenizer_of_tiktoken(const VocabularyReader *reader)
{
    const char *default_class = settings_text(reader->architecture->config, "tokenizer_class", "");
    if (pre_tokenizer_of_class(reader))
        return pre_tokenizer_of_class(reader);
    if (settings_get(reader->vocabulary->config, "auto_map"))
        return NULL;
    return *default_class ? pre_tokenizer_by_class(default_class) : "llama-bpe";
}

/* Adds the settings that tokenizer_config.json leaves to the tokenizer's class. */
static void assume_roles(Vocabulary *vocabulary, json_t *roles)
{
    JsonSettings *config = vocabulary->config;
    if (!config->values)
        config->values = json_object();
    json_object_update_missing(config->values, roles);
}

static bool read_unigram(const VocabularyReader *reader, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    vocabulary->kind = VOCABULARY_UNIGRAM;
    vocabulary->pre_tokenizer = "default";
    vocabulary->adds_space_prefix = details_add_space_prefix(vocabulary->details);
    return put_table_tokens(reader, error) && unigram_read_settings(reader, error);
}

static bool read_wordpiece(const VocabularyReader *reader, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    wordpiece_read_settings(vocabulary);
    if (!put_table_tokens(reader, error))
        return false;
    mark_named(vocabulary, settings_text(vocabulary->details, "model.unk_token", ""),
               TOKEN_UNKNOWN);
    return true;
}

/* Reads the file of an encoder's older tokenizer, which lists no special tokens: vocab.txt, or a
 * unigram model. Leaves the vocabulary empty if the folder has none. */
static bool read_encoder_file(const VocabularyReader *reader, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    g_autoptr(json_t) data = embedded_json("tokenizers.json");
    size_t i;
    json_t *layout;
    json_array_foreach (json_object_get(data, "encoder_files"), i, layout) {
        g_autoptr(GBytes) file = NULL;
        if (!model_read_file(reader->model, member_text(layout, "file"), &file, error))
            return false;
        if (!file)
            continue;
        assume_roles(vocabulary, json_object_get(layout, "roles"));
        if (json_is_true(json_object_get(layout, "unigram")))
            return unigram_read_file(reader, file, layout, error);
        wordpiece_read_settings(vocabulary);
        if (!wordpiece_read_lines(reader, file, error))
            return false;
        const char *role;
        json_t *text;
        json_object_foreach (json_object_get(layout, "roles"), role, text) {
            const json_t *stated = settings_get(vocabulary->config, role);
            if (json_is_string(text))
                mark_named(vocabulary, json_string_value(json_is_string(stated) ? stated : text),
                           g_str_equal(role, "unk_token") ? TOKEN_UNKNOWN : TOKEN_CONTROL);
        }
        return true;
    }
    return true;
}

/* Reads tekken.json or a tiktoken file. Leaves the vocabulary without tables if the folder has
 * neither. */
static bool read_tiktoken(const VocabularyReader *reader, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    TiktokenVocabulary ranked;
    bool read = tiktoken_read(reader->model, &ranked, error);
    vocabulary->tables = ranked.tables;
    g_autoptr(json_t) special_tokens = ranked.special_tokens;
    g_autoptr(json_t) roles = ranked.roles;
    if (!read || !ranked.tables)
        return read;

    assume_roles(vocabulary, roles);
    vocabulary->pre_tokenizer = ranked.pre_tokenizer;
    if (!ranked.pre_tokenizer && !ranked.is_tekken)
        vocabulary->pre_tokenizer = pre_tokenizer_of_tiktoken(reader);
    return put_byte_level_tokens(reader, error) &&
           vocabulary_put_special(reader, special_tokens, ranked.first_special, error);
}

/* Whether a step only marks or splits at spaces, which llama.cpp's SentencePiece does itself. */
static bool handles_spaces(const json_t *step)
{
    return g_strcmp0(member_text(step, "type"), "Metaspace") == 0 ||
           g_strcmp0(member_text(step, "prepend"), SPACE_MARK) == 0 ||
           g_strcmp0(member_text(step, "content"), SPACE_MARK) == 0 ||
           g_strcmp0(member_text(json_object_get(step, "pattern"), "String"), " ") == 0;
}

static bool llama_cpp_applies(const Vocabulary *vocabulary, const json_t *step)
{
    static const char *const of_wordpiece[] = {"BertNormalizer", "BertPreTokenizer", "NFD",
                                               "Lowercase",      "StripAccents",     NULL};
    static const char *const of_unigram[] = {"Precompiled", "Strip", NULL};
    const char *type = member_text(step, "type");
    if (!type || vocabulary->kind == VOCABULARY_BYTE_LEVEL)
        return false;
    if (vocabulary->kind == VOCABULARY_WORDPIECE)
        return g_strv_contains(of_wordpiece, type);
    return handles_spaces(step) ||
           (vocabulary->kind == VOCABULARY_UNIGRAM &&
            (g_strv_contains(of_unigram, type) || unigram_merges_spaces(step)));
}

static void warn_of_skipped_steps(const VocabularyReader *reader, const char *stage)
{
    JsonSettings *details = reader->vocabulary->details;
    g_autoptr(json_t) steps = tokenizer_steps(details, stage);
    size_t i;
    json_t *step;
    json_array_foreach (steps, i, step) {
        const char *type = member_text(step, "type");
        if (!llama_cpp_applies(reader->vocabulary, step))
            warnings_add(
                reader->warnings, "normalizer-skipped",
                "%s: llama.cpp skips the %s %s, so text that it would change gets other tokens",
                details->path, type ? type : "unnamed", stage);
    }
}

/* The first files of the tokenizers library did not name their model's type. */
static const char *model_type_of(const Vocabulary *vocabulary)
{
    JsonSettings *details = vocabulary->details;
    const char *implied =
        settings_get(details, "model.max_input_chars_per_word") ? "WordPiece" : "BPE";
    return vocabulary->tables->scored ? "Unigram" : settings_text(details, "model.type", implied);
}

/* Reads the first vocabulary that the folder has: a byte-level tokenizer.json; tokenizer.model, or
 * any other tokenizer.json; vocab.json with merges.txt; tekken.json or tiktoken; an encoder's file.
 */
static bool read_base_tokens(const VocabularyReader *reader, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    if (!bpe_tables_read(reader->model, false, &vocabulary->tables, error))
        return false;
    JsonSettings *details = vocabulary->details =
        vocabulary->tables ? vocabulary->tables->rest : NULL;
    const char *type = details ? model_type_of(vocabulary) : "";
    bool is_bpe = g_str_equal(type, "BPE");
    if (is_bpe && tokenizer_step(details, "pre_tokenizer", "ByteLevel"))
        return read_byte_level(reader, error);

    g_autoptr(GBytes) pieces = NULL;
    if (!model_read_file(reader->model, "tokenizer.model", &pieces, error))
        return false;
    if (pieces && tiktoken_is_file(pieces))
        g_clear_pointer(&pieces, g_bytes_unref);
    if (pieces || (is_bpe && settings_flag(details, "model.byte_fallback", false)))
        return read_sentencepiece(reader, pieces, error);
    if (details && vocabulary->tables->scored)
        return read_unigram(reader, error);
    if (g_str_equal(type, "WordPiece"))
        return read_wordpiece(reader, error);
    if (details)
        return settings_ok(details, error) &&
               status_fail(error,
                           "%s: is neither byte-level BPE, BPE with byte_fallback, WordPiece nor "
                           "Unigram, the kinds that convert; add the model's tokenizer.model, or "
                           "make a BF16 GGUF "
                           "with llama.cpp's convert_hf_to_gguf.py",
                           details->path);

    if (!bpe_tables_read(reader->model, true, &vocabulary->tables, error))
        return false;
    if (vocabulary->tables)
        return read_byte_level(reader, error);
    if (!read_tiktoken(reader, error) || (!vocabulary->tables && !read_encoder_file(reader, error)))
        return false;
    return vocabulary->tables || vocabulary->count > 0 ||
           status_fail(error,
                       "%s: has no tokenizer; put the model's tokenizer.json, tokenizer.model or "
                       "tekken.json beside config.json",
                       reader->model->path);
}

/* Pads the rows that have no token, indexes the tokens by text, and refuses a text that comes
 * twice. */
static bool fill_and_index(const VocabularyReader *reader, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    if (!json_is_true(architecture_part(reader->architecture, "cut_surplus_rows")))
        vocabulary->count = reader->rows;

    unsigned byte_pieces = 0;
    for (uint32_t id = 0; id < vocabulary->count; id++) {
        Token *token = &vocabulary->tokens[id];
        if (token->text.length == 0) {
            *token = vocabulary_padding(vocabulary, id);
        } else if (vocabulary->kind == VOCABULARY_WORDPIECE) {
            wordpiece_respell(vocabulary, token);
        } else if (token->type == TOKEN_USER_DEFINED && vocabulary_marks_spaces(vocabulary) &&
                   !vocabulary->merging_kind) {
            /* llama.cpp looks for these tokens in the text before it turns spaces into marks. */
            g_autoptr(GString) plain =
                g_string_new_len(token->text.text, (gssize)token->text.length);
            g_string_replace(plain, SPACE_MARK, " ", 0);
            token->text = vocabulary_keep_text(vocabulary, plain->str, plain->len);
        }
        byte_pieces += token->type == TOKEN_BYTE;
        if (g_hash_table_add(vocabulary->by_text, token))
            continue;
        uint32_t first = 0;
        while (!gguf_string_equal(&vocabulary->tokens[first], token))
            first++;
        return status_fail(error,
                           "%s: tokens %u and %u are both '%.*s', which llama.cpp cannot load; "
                           "rename one in the tokenizer's files",
                           reader->model->path, first, id, (int)token->text.length,
                           token->text.text);
    }
    if (vocabulary->kind == VOCABULARY_UNIGRAM && byte_pieces > 0)
        warnings_add(reader->warnings, "byte-pieces-unused",
                     "%s: the tokenizer spells a character outside its vocabulary in bytes, and "
                     "llama.cpp takes it for the unknown token",
                     reader->model->path);
    if (vocabulary->kind == VOCABULARY_SENTENCEPIECE && byte_pieces == 0)
        warnings_add(reader->warnings, "no-byte-pieces",
                     "%s: the tokenizer has no byte pieces, so llama.cpp fails on any character "
                     "outside its vocabulary",
                     reader->model->path);
    return true;
}

Vocabulary *vocabulary_read(const Model *model, const Architecture *architecture,
                            GPtrArray *warnings, GError **error)
{
    uint32_t rows = settings_count(architecture->config, "vocab_size");
    if (rows > LIMIT_TOKENS)
        settings_refuse(architecture->config, "vocab_size", "the limit is %d; check the value",
                        LIMIT_TOKENS);
    if (!settings_ok(architecture->config, error))
        return NULL;

    g_autoptr(Vocabulary) vocabulary = vocabulary_new(model, rows, error);
    if (!vocabulary)
        return NULL;
    VocabularyReader reader = {vocabulary, model, architecture, warnings, rows};
    if (!json_is_true(architecture_part(architecture, "ignores_tokenizer_class")))
        vocabulary->class = settings_text(vocabulary->config, "tokenizer_class", "");
    if (!read_base_tokens(&reader, error) || !vocabulary_read_added(&reader, error) ||
        !fill_and_index(&reader, error))
        return NULL;
    if (vocabulary->details) {
        warn_of_skipped_steps(&reader, "normalizer");
        if (vocabulary->kind != VOCABULARY_BYTE_LEVEL)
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
