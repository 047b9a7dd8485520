/* WordPiece (Wu et al. 2016), as BERT applies it (Devlin et al. 2019):
 *
 *  1. Control characters are dropped. An uncased model also drops accents, and lowers the case.
 *  2. White space ends a word. Each punctuation mark and Chinese character is a word of its own.
 *  3. From a word's start, the longest piece that fits is taken, again and again. A word that
 *     cannot be finished in that way is the unknown token.
 *
 * In a GGUF, the pieces that start a word begin with U+2581. */
#pragma once

#include "nn/tokenizer/string_index.h"

typedef struct {
    const StringIndex *pieces;
    uint32_t unknown;
    bool lowercases, strips_accents;
} WordPiece;

/* Appends the ids of a text in UTF-8, as uint32_t. */
void wordpiece_encode(const WordPiece *model, GgufString text, GArray *ids);
