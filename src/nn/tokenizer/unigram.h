/* The unigram language model (Kudo 2018). Each piece has a log-probability, its score, and a text
 * is cut into the pieces whose scores have the highest sum. Viterbi's algorithm finds them:
 *
 *     best[0] = 0        best[j] = max over pieces text[i..j) of best[i] + score(text[i..j))
 *
 * A character that no piece spells is the unknown token, at a score below all others. Before that,
 * the text is rewritten by the model's map of characters, and each space becomes U+2581. */
#pragma once

#include "export/gguf/tokenizer/character_map.h"
#include "nn/tokenizer/string_index.h"

typedef struct {
    const StringIndex *pieces;
    const int32_t *types; /* of TokenType */
    const float *scores;
    uint32_t unknown;
    CharacterMap map;
    bool adds_space_prefix;
    bool merges_spaces; /* a run of spaces is one, and those at the ends are dropped */

    /* From unigram_measure. */
    size_t longest; /* piece, in characters */
    float unknown_score;
} Unigram;

/* Call it once, after setting the other members. */
void unigram_measure(Unigram *model);

/* Appends the text's ids, as uint32_t. */
void unigram_encode(const Unigram *model, GgufString text, GArray *ids);
