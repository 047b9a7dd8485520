/* Reads the unigram vocabulary of T5 or XLM-RoBERTa, from tokenizer.json or from SentencePiece's
 * own file, with the map of characters that normalizes its texts. */
#include "export/gguf/tokenizer/pre_tokenizer.h"
#include "export/gguf/tokenizer/vocabulary.h"

#include <string.h>

static bool keep_character_map(Vocabulary *vocabulary, GgufString map, const char *path,
                               GError **error)
{
    CharacterMap parsed;
    if (map.length > 0 && !character_map_parse(map, &parsed))
        return status_fail(error,
                           "%s: its precompiled_charsmap is corrupt; use the tokenizer that came "
                           "with these weights",
                           path);
    if (map.length > 0)
        vocabulary->character_map = vocabulary_keep_text(vocabulary, map.text, map.length);
    return true;
}

bool unigram_merges_spaces(const json_t *step)
{
    return g_strcmp0(member_text(step, "type"), "WhitespaceSplit") == 0 ||
           g_strcmp0(member_text(json_object_get(step, "pattern"), "Regex"), " {2,}") == 0;
}

static bool any_step_merges_spaces(JsonSettings *details, const char *stage)
{
    g_autoptr(json_t) steps = tokenizer_steps(details, stage);
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (unigram_merges_spaces(json_array_get(steps, i)))
            return true;
    return false;
}

bool unigram_read_settings(const VocabularyReader *reader, GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    JsonSettings *details = vocabulary->details;
    vocabulary->merges_spaces = any_step_merges_spaces(details, "normalizer") ||
                                any_step_merges_spaces(details, "pre_tokenizer");

    const json_t *unknown = settings_get(details, "model.unk_id");
    if (!json_is_integer(unknown) || json_integer_value(unknown) < 0 ||
        json_integer_value(unknown) >= vocabulary->count)
        settings_refuse(details, "model.unk_id",
                        "llama.cpp needs a token for unknown characters; give its id");
    if (!settings_ok(details, error))
        return false;
    vocabulary->tokens[json_integer_value(unknown)].type = TOKEN_UNKNOWN;

    const char *encoded =
        member_text(tokenizer_step(details, "normalizer", "Precompiled"), "precompiled_charsmap");
    gsize size = 0;
    g_autofree guchar *map = encoded ? g_base64_decode(encoded, &size) : NULL;
    return keep_character_map(vocabulary, (GgufString){(const char *)map, size}, details->path,
                              error);
}

bool unigram_read_file(const VocabularyReader *reader, GBytes *file, const json_t *layout,
                       GError **error)
{
    Vocabulary *vocabulary = reader->vocabulary;
    g_autofree char *path = model_file_path(reader->model, member_text(layout, "file"));
    SentencePiece *model = sentencepiece_parse(file, path, error);
    vocabulary->sentencepiece = model;
    if (!model)
        return false;
    if (model->is_bpe)
        return status_fail(error, "%s: is not a unigram model; add the model's tokenizer.json",
                           path);
    vocabulary->kind = VOCABULARY_UNIGRAM;
    vocabulary->pre_tokenizer = "default";
    vocabulary->adds_space_prefix = model->adds_space_prefix;
    vocabulary->merges_spaces = model->merges_spaces;

    /* fairseq's models put special tokens of their own in the place of the file's first ones. */
    const json_t *first = json_object_get(layout, "first_tokens");
    const char *unknown = member_text(json_object_get(layout, "roles"), "unk_token");
    uint64_t id = 0;
    for (; id < json_array_size(first); id++) {
        const char *text = json_string_value(json_array_get(first, id));
        Token token = {vocabulary_keep_text(vocabulary, text, strlen(text)),
                       g_str_equal(text, unknown) ? TOKEN_UNKNOWN : TOKEN_CONTROL, 0};
        if (!vocabulary_put(reader, path, id, token, error))
            return false;
    }
    for (guint i = (guint)json_integer_value(json_object_get(layout, "replaced_pieces"));
         i < model->pieces->len; i++)
        if (!vocabulary_put(reader, path, id++, g_array_index(model->pieces, Token, i), error))
            return false;
    return keep_character_map(vocabulary, model->character_map, path, error);
}
