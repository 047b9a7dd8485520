/* Finds the tokens that stand whole in a text, whatever is around them. */
#pragma once

#include "container/gguf/metadata.h"

/* A trie. A node's number and the next byte lead to the next node. */
typedef struct {
    GHashTable *edges;
    GArray *ends; /* by node, of AddedEnd */
} AddedTokens;

typedef struct {
    size_t start, length;
    uint32_t id;
} AddedMatch;

void added_init(AddedTokens *added);
void added_clear(AddedTokens *added);
void added_put(AddedTokens *added, GgufString text, uint32_t id, bool control);

/* The longest of those that start first. With none, it starts at the end and has no length. */
AddedMatch added_find(const AddedTokens *added, GgufString text, bool controls);
