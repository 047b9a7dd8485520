#include "nn/tokenizer/unigram.h"

#include "export/gguf/tokenizer/token.h"

#include <math.h>
#include <string.h>

/* SentencePiece's penalty for an unknown character, and its limit on a piece. */
#define UNKNOWN_PENALTY 10.0F
enum { MAX_PIECE_CHARACTERS = 512 };

/* The best way to cut the text up to some byte. */
typedef struct {
    double score;
    uint32_t start, id; /* of its last piece */
} UnigramPath;

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

void unigram_measure(Unigram *model)
{
    float lowest = 0;
    for (guint id = 0; id < model->pieces->texts->len; id++) {
        if (model->types[id] != TOKEN_NORMAL)
            continue;
        GgufString piece = string_index_text(model->pieces, id);
        size_t characters = 0;
        for (size_t i = 0; i < piece.length; i++)
            characters += !continues_character(piece.text[i]);
        model->longest = MAX(model->longest, MIN(characters, MAX_PIECE_CHARACTERS));
        lowest = fminf(lowest, model->scores[id]);
    }
    model->unknown_score = lowest - UNKNOWN_PENALTY;
}

static GString *normalize(const Unigram *model, GgufString text)
{
    GString *normal = g_string_sized_new(text.length);
    /* Where spaces merge, each is held back until something follows it. */
    bool owes_space = model->adds_space_prefix;
    while (text.length > 0) {
        const char *replacement = NULL;
        size_t used = character_map_match(&model->map, text, &replacement);
        GgufString bytes = {text.text, 1};
        if (used > 0)
            bytes = (GgufString){replacement, strlen(replacement)};
        for (size_t i = 0; i < bytes.length; i++) {
            bool is_space = bytes.text[i] == ' ';
            if (is_space && model->merges_spaces) {
                owes_space |= normal->len > 0;
                continue;
            }
            if (owes_space)
                g_string_append(normal, SPACE_MARK);
            owes_space = false;
            if (is_space)
                g_string_append(normal, SPACE_MARK);
            else
                g_string_append_c(normal, bytes.text[i]);
        }
        used = MAX(used, 1);
        text = (GgufString){text.text + used, text.length - used};
    }
    return normal;
}

static size_t character_end(const GString *text, size_t start)
{
    size_t end = start + 1;
    while (end < text->len && continues_character(text->str[end]))
        end++;
    return end;
}

static void offer(UnigramPath *best, size_t start, size_t end, uint32_t id, float score)
{
    UnigramPath path = {best[start].score + score, (uint32_t)start, id};
    if (best[end].start == UINT32_MAX || path.score > best[end].score)
        best[end] = path;
}

/* Extends the best path to `start` by every piece that begins there. */
static void extend(const Unigram *model, const GString *text, size_t start, UnigramPath *best)
{
    offer(best, start, character_end(text, start), model->unknown, model->unknown_score);
    size_t end = start;
    for (size_t characters = 0; characters < model->longest && end < text->len; characters++) {
        end = character_end(text, end);
        int64_t id = string_index_find(model->pieces, (GgufString){text->str + start, end - start});
        if (id != NOT_FOUND && model->types[id] == TOKEN_NORMAL)
            offer(best, start, end, (uint32_t)id, model->scores[id]);
    }
}

void unigram_encode(const Unigram *model, GgufString text, GArray *ids)
{
    g_autoptr(GString) normal = normalize(model, text);
    g_autofree UnigramPath *best = g_new(UnigramPath, normal->len + 1);
    for (size_t i = 0; i <= normal->len; i++)
        best[i] = (UnigramPath){.start = UINT32_MAX};
    for (size_t start = 0; start < normal->len; start = character_end(normal, start))
        extend(model, normal, start, best);

    /* The path is read from its end. A run of unknown characters is one token. */
    g_autoptr(GArray) reversed = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    bool was_unknown = false;
    for (size_t end = normal->len; end > 0; end = best[end].start) {
        bool is_unknown = best[end].id == model->unknown;
        if (!is_unknown || !was_unknown)
            g_array_append_val(reversed, best[end].id);
        was_unknown = is_unknown;
    }
    for (guint i = reversed->len; i-- > 0;)
        g_array_append_val(ids, g_array_index(reversed, uint32_t, i));
}
