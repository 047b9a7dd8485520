#include "nn/tokenizer/tokenizer.h"

#include "base/text.h"
#include "export/gguf/tokenizer/vocabulary.h"
#include "nn/tokenizer/bpe.h"
#include "nn/tokenizer/pre_tokenizer.h"
#include "nn/tokenizer/unigram.h"
#include "nn/tokenizer/wordpiece.h"

#include <string.h>

#define KEY(name) "tokenizer.ggml." name
enum { BYTES = 256 };

/* By their names in tokenizer.ggml.model. */
static const struct {
    const char *name;
    VocabularyKind kind;
    bool scored;
} kinds[] = {
    {"gpt2", VOCABULARY_BYTE_LEVEL, false},
    {"llama", VOCABULARY_SENTENCEPIECE, true},
    {"gemma4", VOCABULARY_SENTENCEPIECE, false},
    {"bert", VOCABULARY_WORDPIECE, false},
    {"t5", VOCABULARY_UNIGRAM, true},
};

/* The added tokens form a trie, whose root is node 0. */
typedef struct {
    bool is_token, control;
    uint32_t id;
} TrieNode;

typedef struct {
    size_t start, length;
    uint32_t id;
} AddedMatch;

struct Tokenizer {
    const Export *export;
    VocabularyKind kind;
    StringIndex tokens;
    int32_t *types;
    GArray *trie_nodes;
    GHashTable *trie_edges; /* from a node and the next byte to the next node */
    bool strips_after;      /* control tokens swallow the white space after them */
    int64_t first_token, last_token;
    int64_t byte_tokens[BYTES]; /* or NOT_FOUND */

    /* Byte-level BPE. */
    StringIndex merges;
    PreTokenizer pre_tokenizer;

    /* SentencePiece. */
    bool ranks_merges; /* pairs rank by the list of merges, as in Gemma 4, and not by scores */
    float *scores;
    bool adds_space_prefix;

    WordPiece wordpiece;
    Unigram unigram;
    char *character_map; /* the bytes that the unigram model's map borrows */
};

static int64_t find_token(const Tokenizer *tokenizer, const char *text)
{
    return string_index_find(&tokenizer->tokens, (GgufString){text, strlen(text)});
}

static int64_t special_token(const Tokenizer *tokenizer, const char *key)
{
    uint64_t id = gguf_get_count(tokenizer->export->metadata, key, UINT64_MAX);
    return id < tokenizer->tokens.texts->len ? (int64_t)id : NOT_FOUND;
}

static void open_byte_level(Tokenizer *tokenizer, GPtrArray *warnings)
{
    const Export *export = tokenizer->export;
    g_autofree char *name = gguf_get_string(export->metadata, KEY("pre"));
    if (!name || !pre_tokenizer_init(&tokenizer->pre_tokenizer, name)) {
        warnings_add(warnings, "unknown-pre-tokenizer",
                     "%s: quantplan does not know how this tokenizer (%s) finds words, and finds "
                     "them as " PRE_TOKENIZER_DEFAULT
                     " does, so some text gets other tokens than usual",
                     export->model->path, name ? name : "default");
        pre_tokenizer_init(&tokenizer->pre_tokenizer, PRE_TOKENIZER_DEFAULT);
    }
    /* A visible byte is spelled as itself, and the others as U+0100 onwards. */
    gunichar next_stand_in = 0x100;
    for (gunichar byte = 0; byte < BYTES; byte++) {
        bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        char text[8] = {0};
        g_unichar_to_utf8(visible ? byte : next_stand_in++, text);
        tokenizer->byte_tokens[byte] = find_token(tokenizer, text);
    }
}

static void open_sentencepiece(Tokenizer *tokenizer)
{
    tokenizer->adds_space_prefix =
        !tokenizer->ranks_merges &&
        gguf_get_bool(tokenizer->export->metadata, KEY("add_space_prefix"), true);
    for (unsigned byte = 0; byte < BYTES; byte++)
        tokenizer->byte_tokens[byte] = find_token(tokenizer, text_short("<0x%02X>", byte).text);
}

/* A special token, whose id where no key gives it is llama.cpp's default for the kind. */
static int64_t special_token_or(const Tokenizer *tokenizer, const char *key, int64_t absent)
{
    int64_t id = special_token(tokenizer, key);
    return id == NOT_FOUND && absent < tokenizer->tokens.texts->len ? absent : id;
}

static bool open_wordpiece(Tokenizer *tokenizer)
{
    enum { BERT_UNKNOWN = 100, BERT_CLS, BERT_SEP };
    const GgufMetadata *metadata = tokenizer->export->metadata;
    int64_t unknown = special_token_or(tokenizer, KEY("unknown_token_id"), BERT_UNKNOWN);
    bool lowercases = gguf_get_bool(metadata, KEY("normalizer.lowercase"), true);
    tokenizer->wordpiece =
        (WordPiece){&tokenizer->tokens, (uint32_t)unknown, lowercases,
                    gguf_get_bool(metadata, KEY("normalizer.strip_accents"), lowercases)};
    tokenizer->first_token = special_token_or(tokenizer, KEY("bos_token_id"), BERT_CLS);
    tokenizer->last_token = special_token_or(tokenizer, KEY("seperator_token_id"), BERT_SEP);
    return unknown != NOT_FOUND;
}

static bool open_unigram(Tokenizer *tokenizer)
{
    enum { T5_EOS = 1, T5_UNKNOWN };
    const GgufMetadata *metadata = tokenizer->export->metadata;
    int64_t unknown = special_token_or(tokenizer, KEY("unknown_token_id"), T5_UNKNOWN);
    tokenizer->unigram =
        (Unigram){&tokenizer->tokens,
                  tokenizer->types,
                  tokenizer->scores,
                  (uint32_t)unknown,
                  .adds_space_prefix = gguf_get_bool(metadata, KEY("add_space_prefix"), false),
                  .merges_spaces = gguf_get_bool(metadata, KEY("remove_extra_whitespaces"), false)};
    unigram_measure(&tokenizer->unigram);
    if (gguf_get_bool(metadata, KEY("add_eos_token"), true))
        tokenizer->last_token = special_token_or(tokenizer, KEY("eos_token_id"), T5_EOS);

    size_t size = gguf_get_length(metadata, KEY("precompiled_charsmap"));
    char *map = gguf_get_numbers(metadata, KEY("precompiled_charsmap"), GGUF_U8, size);
    if (!map)
        map = gguf_get_numbers(metadata, KEY("precompiled_charsmap"), GGUF_I8, size);
    tokenizer->character_map = map;
    return unknown != NOT_FOUND &&
           (size == 0 ||
            (map && character_map_parse((GgufString){map, size}, &tokenizer->unigram.map)));
}

static void *trie_edge(size_t node, char byte)
{
    return GSIZE_TO_POINTER(node << 8 | (unsigned char)byte);
}

/* 0 where there is no such edge. */
static size_t trie_follow(const Tokenizer *tokenizer, size_t node, char byte)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(tokenizer->trie_edges, trie_edge(node, byte)));
}

static void trie_insert(Tokenizer *tokenizer, GgufString text, TrieNode token)
{
    GArray *nodes = tokenizer->trie_nodes;
    size_t node = 0;
    for (size_t i = 0; i < text.length; i++) {
        size_t next = trie_follow(tokenizer, node, text.text[i]);
        if (!next) {
            next = nodes->len;
            g_array_set_size(nodes, nodes->len + 1);
            g_hash_table_insert(tokenizer->trie_edges, trie_edge(node, text.text[i]),
                                GSIZE_TO_POINTER(next));
        }
        node = next;
    }
    g_array_index(nodes, TrieNode, node) = token;
}

/* The leftmost added token, and the longest there; or else an empty match at the text's end. */
static AddedMatch find_added(const Tokenizer *tokenizer, GgufString text, bool controls)
{
    for (size_t start = 0; start < text.length; start++) {
        AddedMatch match = {.start = start};
        size_t node = 0;
        for (size_t i = start; i < text.length; i++) {
            node = trie_follow(tokenizer, node, text.text[i]);
            if (!node)
                break;
            const TrieNode *end = &g_array_index(tokenizer->trie_nodes, TrieNode, node);
            if (end->is_token && (controls || !end->control))
                match = (AddedMatch){start, i + 1 - start, end->id};
        }
        if (match.length)
            return match;
    }
    return (AddedMatch){.start = text.length};
}

static void open_added(Tokenizer *tokenizer)
{
    for (uint32_t id = 0; id < tokenizer->tokens.texts->len; id++) {
        int32_t type = tokenizer->types[id];
        GgufString text = string_index_text(&tokenizer->tokens, id);
        if ((type == TOKEN_CONTROL || type == TOKEN_UNKNOWN || type == TOKEN_USER_DEFINED) &&
            g_utf8_validate_len(text.text, text.length, NULL))
            trie_insert(tokenizer, text, (TrieNode){true, type != TOKEN_USER_DEFINED, id});
    }
    /* Only the model's name tells that it is Phi-3, whose control tokens strip white space. */
    g_autofree char *name = gguf_get_string(tokenizer->export->metadata, "general.name");
    tokenizer->strips_after =
        name && g_regex_match_simple("phi-?3", name, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static bool refuse_tables(const Export *export, GError **error)
{
    return status_fail(error,
                       "%s: lacks its tokens, or a type or score for each; convert the model again",
                       export->model->path);
}

/* The row of `kinds` for a GGUF's tokenizer, or the number of rows. */
static size_t find_kind(const GgufMetadata *metadata)
{
    g_autofree char *name = gguf_get_string(metadata, KEY("model"));
    size_t row = 0;
    while (row < G_N_ELEMENTS(kinds) && g_strcmp0(name, kinds[row].name) != 0)
        row++;
    return row;
}

bool tokenizer_check(const Export *export, GError **error)
{
    const char *path = export->model->path;
    g_autofree char *kind = gguf_get_string(export->metadata, KEY("model"));
    if (!kind)
        return status_fail(error,
                           "%s: has no tokenizer, so it cannot read text; give a language model's "
                           "folder or GGUF",
                           path);
    size_t row = find_kind(export->metadata);
    if (row == G_N_ELEMENTS(kinds))
        return status_fail(error,
                           "%s: its tokenizer is of the kind '%s', and quantplan runs only gpt2 "
                           "(byte-level BPE), llama (SentencePiece), gemma4, bert (WordPiece) and "
                           "t5 (unigram); use llama.cpp's tools",
                           path, kind);
    bool has_scores = !kinds[row].scored || gguf_find(export->metadata, KEY("scores"));
    return (has_scores && gguf_find(export->metadata, KEY("token_type"))) ||
           refuse_tables(export, error);
}

bool tokenizer_adds_bos(const GgufMetadata *metadata)
{
    g_autofree char *kind = gguf_get_string(metadata, KEY("model"));
    g_autofree char *name = gguf_get_string(metadata, KEY("pre"));
    bool by_default = g_strcmp0(kind, "llama") == 0 || (name && pre_tokenizer_adds_bos(name));
    /* llama.cpp overrules such a file, since the model is lost without the token. */
    return g_strcmp0(kind, "gemma4") == 0 ||
           gguf_get_bool(metadata, KEY("add_bos_token"), by_default);
}

Tokenizer *tokenizer_new(const Export *export, GPtrArray *warnings, GError **error)
{
    const GgufMetadata *metadata = export->metadata;
    if (!tokenizer_check(export, error))
        return NULL;
    g_autoptr(Tokenizer) tokenizer = g_new0(Tokenizer, 1);
    tokenizer->export = export;
    string_index_read(&tokenizer->tokens, metadata, KEY("tokens"));
    string_index_read(&tokenizer->merges, metadata, KEY("merges"));
    tokenizer->trie_nodes = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(TrieNode)), 1);
    tokenizer->trie_edges = g_hash_table_new(NULL, NULL);
    size_t count = tokenizer->tokens.texts->len;
    tokenizer->types = gguf_get_numbers(metadata, KEY("token_type"), GGUF_I32, count);
    tokenizer->scores = gguf_get_numbers(metadata, KEY("scores"), GGUF_F32, count);
    size_t row = find_kind(metadata);
    if (!tokenizer->types || (kinds[row].scored && !tokenizer->scores)) {
        refuse_tables(export, error);
        return NULL;
    }

    tokenizer->kind = kinds[row].kind;
    tokenizer->ranks_merges = !kinds[row].scored;
    open_added(tokenizer);
    tokenizer->first_token = tokenizer->last_token = NOT_FOUND;
    if (tokenizer_adds_bos(metadata))
        tokenizer->first_token = special_token(tokenizer, KEY("bos_token_id"));
    if (gguf_get_bool(metadata, KEY("add_eos_token"), false))
        tokenizer->last_token = special_token(tokenizer, KEY("eos_token_id"));

    bool whole = true;
    if (tokenizer->kind == VOCABULARY_BYTE_LEVEL)
        open_byte_level(tokenizer, warnings);
    else if (tokenizer->kind == VOCABULARY_SENTENCEPIECE)
        open_sentencepiece(tokenizer);
    else if (tokenizer->kind == VOCABULARY_WORDPIECE)
        whole = open_wordpiece(tokenizer);
    else
        whole = open_unigram(tokenizer);
    if (whole)
        return g_steal_pointer(&tokenizer);
    status_fail(error,
                "%s: its tokenizer lacks an unknown token, or has a corrupt precompiled_charsmap; "
                "convert the model again",
                export->model->path);
    return NULL;
}

void tokenizer_free(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    string_index_clear(&tokenizer->tokens);
    string_index_clear(&tokenizer->merges);
    g_array_unref(tokenizer->trie_nodes);
    g_hash_table_unref(tokenizer->trie_edges);
    pre_tokenizer_clear(&tokenizer->pre_tokenizer);
    g_free(tokenizer->types);
    g_free(tokenizer->scores);
    g_free(tokenizer->character_map);
    g_free(tokenizer);
}

int64_t tokenizer_first_token(const Tokenizer *tokenizer)
{
    return tokenizer->first_token;
}

int64_t tokenizer_last_token(const Tokenizer *tokenizer)
{
    return tokenizer->last_token;
}

typedef struct {
    const Tokenizer *tokenizer;
    GArray *ids;
    BpeMerger merger;
    GString *word, *pair;
} Tokenization;

static void append(GString *text, GgufString more)
{
    g_string_append_len(text, more.text, (gssize)more.length);
}

static GgufString as_gguf_string(const GString *text)
{
    return (GgufString){text->str, text->len};
}

/* Appends the token unless it is NOT_FOUND, and says whether it did. */
static bool emit(Tokenization *state, int64_t token)
{
    uint32_t id = (uint32_t)token;
    if (token != NOT_FOUND)
        g_array_append_val(state->ids, id);
    return token != NOT_FOUND;
}

static bool rank_by_merge(void *context, GgufString pair, size_t cut, float *rank)
{
    Tokenization *state = context;
    append(g_string_truncate(state->pair, 0), pair);
    g_string_insert_c(state->pair, (gssize)cut, ' ');
    int64_t place = string_index_find(&state->tokenizer->merges, as_gguf_string(state->pair));
    *rank = (float)place;
    return place != NOT_FOUND && string_index_find(&state->tokenizer->tokens, pair) != NOT_FOUND;
}

static bool rank_by_score(void *context, GgufString pair, size_t cut G_GNUC_UNUSED, float *rank)
{
    const Tokenizer *tokenizer = ((Tokenization *)context)->tokenizer;
    int64_t id = string_index_find(&tokenizer->tokens, pair);
    if (id == NOT_FOUND || tokenizer->types[id] != TOKEN_NORMAL)
        return false;
    *rank = -tokenizer->scores[id];
    return true;
}

/* A byte that has no token is dropped, as the tokenizers library drops it. */
static void encode_byte_level(void *context, GgufString bytes)
{
    Tokenization *state = context;
    const Tokenizer *tokenizer = state->tokenizer;
    GString *word = g_string_truncate(state->word, 0);
    for (size_t i = 0; i < bytes.length; i++) {
        int64_t id = tokenizer->byte_tokens[(unsigned char)bytes.text[i]];
        if (id != NOT_FOUND)
            append(word, string_index_text(&tokenizer->tokens, id));
    }
    if (tokenizer->pre_tokenizer.ignores_merges &&
        emit(state, string_index_find(&tokenizer->tokens, as_gguf_string(word))))
        return;
    bpe_merger_run(&state->merger, as_gguf_string(word));
    for (size_t start = 0; start < word->len;) {
        GgufString symbol = bpe_merger_symbol(&state->merger, start);
        emit(state, string_index_find(&tokenizer->tokens, symbol));
        start += symbol.length;
    }
}

static void emit_byte_fallback(Tokenization *state, GgufString character)
{
    const Tokenizer *tokenizer = state->tokenizer;
    bool spelled = false;
    for (size_t i = 0; i < character.length; i++)
        spelled |= emit(state, tokenizer->byte_tokens[(unsigned char)character.text[i]]);
    if (!spelled)
        emit(state, special_token(tokenizer, KEY("unknown_token_id")));
}

static void encode_sentencepiece(Tokenization *state, GgufString text)
{
    const Tokenizer *tokenizer = state->tokenizer;
    GString *word = g_string_assign(state->word, tokenizer->adds_space_prefix ? SPACE_MARK : "");
    for (size_t i = 0; i < text.length; i++)
        if (text.text[i] == ' ')
            g_string_append(word, SPACE_MARK);
        else
            g_string_append_c(word, text.text[i]);
    bpe_merger_run(&state->merger, as_gguf_string(word));
    for (size_t start = 0; start < word->len;) {
        GgufString symbol = bpe_merger_symbol(&state->merger, start);
        if (!emit(state, string_index_find(&tokenizer->tokens, symbol)))
            emit_byte_fallback(state, symbol);
        start += symbol.length;
    }
}

/* GLib's time grows as the square of the length, so it gets short runs. Nothing combines with what
 * comes before an ASCII character. */
static GString *normalize(GgufString text, GNormalizeMode form)
{
    GString *result = g_string_sized_new(text.length);
    for (size_t start = 0, end = 1; start < text.length; start = end++) {
        while (text.text[start] && end < text.length && (text.text[end] & 0x80))
            end++;
        g_autofree char *run =
            end - start > 1 ? g_utf8_normalize(text.text + start, (gssize)(end - start), form)
                            : NULL;
        append(result, run ? (GgufString){run, strlen(run)} : (GgufString){text.text + start, 1});
    }
    return result;
}

/* Text with no added token in it. */
static bool encode_between(Tokenization *state, GgufString text, GError **error)
{
    const Tokenizer *tokenizer = state->tokenizer;
    const Export *export = tokenizer->export;
    g_autoptr(GString) normal = export->normalizes ? normalize(text, export->normal_form) : NULL;
    if (normal)
        text = as_gguf_string(normal);
    if (tokenizer->pre_tokenizer.steps)
        return pre_tokenizer_run(&tokenizer->pre_tokenizer, text, encode_byte_level, state, error);
    if (tokenizer->kind == VOCABULARY_WORDPIECE)
        wordpiece_encode(&tokenizer->wordpiece, text, state->ids);
    else if (tokenizer->kind == VOCABULARY_UNIGRAM)
        unigram_encode(&tokenizer->unigram, text, state->ids);
    else if (text.length > 0)
        encode_sentencepiece(state, text);
    return true;
}

static bool swallows_spaces(const Tokenizer *tokenizer, uint32_t id)
{
    return tokenizer->strips_after && id != find_token(tokenizer, "<s>") &&
           id != find_token(tokenizer, "<unk>") && id != find_token(tokenizer, "<|endoftext|>");
}

bool tokenizer_encode(const Tokenizer *tokenizer, GgufString text, bool controls, GArray *ids,
                      GError **error)
{
    g_autoptr(GString) word = g_string_new(NULL);
    g_autoptr(GString) pair = g_string_new(NULL);
    Tokenization state = {.tokenizer = tokenizer, .ids = ids, .word = word, .pair = pair};
    bpe_merger_init(&state.merger, tokenizer->ranks_merges ? rank_by_merge : rank_by_score, &state);
    bool done = true;
    while (done && text.length > 0) {
        AddedMatch match = find_added(tokenizer, text, controls);
        done = encode_between(&state, (GgufString){text.text, match.start}, error);
        size_t end = match.start + match.length;
        if (match.length > 0 && emit(&state, match.id) && swallows_spaces(tokenizer, match.id))
            while (end < text.length && g_ascii_isspace(text.text[end]))
                end++;
        text = (GgufString){text.text + end, text.length - end};
    }
    bpe_merger_clear(&state.merger);
    return done;
}
