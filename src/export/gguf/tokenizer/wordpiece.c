/* Reads BERT's WordPiece vocabulary, from tokenizer.json or vocab.txt. WordPiece marks the pieces
 * that go on a word, with "##". llama.cpp marks those that start one instead, with U+2581. */
#include "export/gguf/tokenizer/pre_tokenizer.h"
#include "export/gguf/tokenizer/vocabulary.h"

#include <string.h>

#define CONTINUATION "##"

bool wordpiece_read_lines(const VocabularyReader *reader, GBytes *file, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    g_autofree char *path = model_file_path(reader->model, "vocab.txt");
    size_t size;
    const char *line = g_bytes_get_data(file, &size), *end = line + size;
    if (size == 0 || !g_utf8_validate_len(line, size, NULL))
        return status_fail(error, "%s: must be UTF-8 text with a token on each line; correct it",
                           path);
    for (uint32_t id = 0; line < end; id++) {
        size_t length = strcspn(line, "\n");
        size_t kept = length - (length > 0 && line[length - 1] == '\r');
        Token token = {vocabulary_keep_text(vocabulary, line, kept), TOKEN_NORMAL, 0};
        if (!vocabulary_put(reader, path, id, token, error))
            return false;
        line += length + 1;
    }
    return true;
}

void wordpiece_read_settings(Vocabulary *vocabulary)
{
    JsonSettings *config = vocabulary->config, *details = vocabulary->details;
    vocabulary->kind = VOCABULARY_WORDPIECE;
    vocabulary->pre_tokenizer = "default";

    /* BertTokenizer builds its own normalizer from tokenizer_config.json. */
    const json_t *step = details ? tokenizer_step(details, "normalizer", "BertNormalizer") : NULL;
    bool lowercases = !json_is_false(json_object_get(step, "lowercase"));
    const json_t *strips = json_object_get(step, "strip_accents");
    if (details && !step) {
        lowercases = tokenizer_step(details, "normalizer", "Lowercase") != NULL;
        strips = json_boolean(tokenizer_step(details, "normalizer", "StripAccents"));
    }
    vocabulary->lowercases = settings_flag(config, "do_lower_case", lowercases);
    vocabulary->strips_accents =
        settings_flag(config, "strip_accents",
                      json_is_boolean(strips) ? json_is_true(strips) : vocabulary->lowercases);

    if (!settings_flag(config, "tokenize_chinese_chars", true))
        settings_refuse(config, "tokenize_chinese_chars",
                        "llama.cpp makes a word of each Chinese character; choose another format, "
                        "as with --type int8");
    static const char prefix_key[] = "model.continuing_subword_prefix";
    if (details && !g_str_equal(settings_text(details, prefix_key, CONTINUATION), CONTINUATION))
        settings_refuse(details, prefix_key,
                        "only " CONTINUATION " converts; check that this is the model's tokenizer");
}

static bool is_one_word(GgufString text)
{
    for (size_t i = 0; i < text.length; i++)
        if (!g_ascii_isalnum(text.text[i]))
            return false;
    return true;
}

void wordpiece_respell(Vocabulary *vocabulary, Token *token)
{
    /* llama.cpp looks for an added token before it lowers the text's case, so one that is a plain
     * word is better found as a piece. */
    if (token->type == TOKEN_USER_DEFINED && is_one_word(token->text))
        token->type = TOKEN_NORMAL;
    if (token->type != TOKEN_NORMAL)
        return;
    size_t mark = strlen(CONTINUATION);
    if (token->text.length > mark && memcmp(token->text.text, CONTINUATION, mark) == 0) {
        token->text = (GgufString){token->text.text + mark, token->text.length - mark};
        return;
    }
    g_autoptr(GString) marked = g_string_new(SPACE_MARK);
    g_string_append_len(marked, token->text.text, (gssize)token->text.length);
    token->text = vocabulary_keep_text(vocabulary, marked->str, marked->len);
}
