#include "nn/tokenizer/wordpiece.h"

#include "export/gguf/tokenizer/token.h"

#include <string.h>

/* BERT takes a longer word for unknown. */
enum { MAX_WORD_CHARACTERS = 100, REPLACEMENT_CHARACTER = 0xfffd };

static bool is_chinese(gunichar character)
{
    static const gunichar blocks[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                         {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                         {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < G_N_ELEMENTS(blocks); i++)
        if (character >= blocks[i][0] && character <= blocks[i][1])
            return true;
    return false;
}

/* Unicode's punctuation, and the symbols of ASCII. GLib counts other symbols too. */
static bool is_punctuation(gunichar character)
{
    GUnicodeType type = g_unichar_type(character);
    bool is_symbol = type >= G_UNICODE_CURRENCY_SYMBOL && type <= G_UNICODE_OTHER_SYMBOL;
    return g_unichar_ispunct(character) && (character < 0x80 || !is_symbol);
}

static bool is_dropped(gunichar character)
{
    if (character == '\t' || character == '\n' || character == '\r')
        return false;
    GUnicodeType type = g_unichar_type(character);
    return type == G_UNICODE_CONTROL || type == G_UNICODE_FORMAT || type == G_UNICODE_PRIVATE_USE ||
           character == REPLACEMENT_CHARACTER;
}

/* Appends the word's pieces, or returns false at a part that none fits. */
static bool append_pieces(const WordPiece *model, const GString *word, GArray *ids)
{
    for (size_t start = 0; start < word->len;) {
        size_t shortest = start == 0 ? strlen(SPACE_MARK) + 1 : 1, length = word->len - start;
        int64_t found = NOT_FOUND;
        for (; length >= shortest; length--) {
            found = string_index_find(model->pieces, (GgufString){word->str + start, length});
            if (found != NOT_FOUND)
                break;
        }
        if (found == NOT_FOUND)
            return false;
        uint32_t id = (uint32_t)found;
        g_array_append_val(ids, id);
        start += length;
    }
    return true;
}

/* `word` is U+2581 and the word's characters, if it has any. It is left as U+2581. */
static void end_word(const WordPiece *model, GString *word, GArray *ids)
{
    guint before = ids->len;
    glong characters = g_utf8_strlen(word->str, (gssize)word->len) - 1;
    if (characters > MAX_WORD_CHARACTERS || (characters > 0 && !append_pieces(model, word, ids))) {
        g_array_set_size(ids, before);
        g_array_append_val(ids, model->unknown);
    }
    g_string_truncate(word, strlen(SPACE_MARK));
}

static void add_character(const WordPiece *model, gunichar character, GString *word, GArray *ids)
{
    bool is_space = g_unichar_isspace(character);
    bool stands_alone = is_punctuation(character) || is_chinese(character);
    if (is_space || stands_alone)
        end_word(model, word, ids);
    if (!is_space)
        g_string_append_unichar(word, model->lowercases ? g_unichar_tolower(character) : character);
    if (stands_alone)
        end_word(model, word, ids);
}

void wordpiece_encode(const WordPiece *model, GgufString text, GArray *ids)
{
    g_autoptr(GString) word = g_string_new(SPACE_MARK);
    for (const char *at = text.text; at < text.text + text.length; at = g_utf8_next_char(at)) {
        gunichar parts[G_UNICHAR_MAX_DECOMPOSITION_LENGTH] = {g_utf8_get_char(at)};
        if (is_dropped(parts[0]))
            continue;
        size_t count = 1;
        if (model->strips_accents)
            count = g_unichar_fully_decompose(parts[0], FALSE, parts, G_N_ELEMENTS(parts));
        for (size_t i = 0; i < count; i++)
            if (!model->strips_accents || g_unichar_type(parts[i]) != G_UNICODE_NON_SPACING_MARK)
                add_character(model, parts[i], word, ids);
    }
    end_word(model, word, ids);
}
