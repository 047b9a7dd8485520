/* Finds a vocabulary's added tokens in a text. They match whole, whatever is around them. */
#pragma once

#include "container/gguf/metadata.h"

/* A trie. A node's number and the next byte lead to the next node. */
typedef struct {
    GHashTable *edges;
    GArray *nodes; /* of TrieNode */
} AddedTokens;

typedef struct {
    size_t start, length;
    uint32_t id;
} AddedMatch;

void added_tokens_init(AddedTokens *added);
void added_tokens_clear(AddedTokens *added);
void added_tokens_put(AddedTokens *added, GgufString text, uint32_t id, bool control);

/* The leftmost match, and the longest there; or else an empty one at the end of the text. */
AddedMatch added_tokens_find(const AddedTokens *added, GgufString text, bool controls);
