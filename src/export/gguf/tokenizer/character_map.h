/* SentencePiece's precompiled_charsmap, which rewrites characters before a text is split, mostly to
 * their NFKC forms:
 *
 *     u32 size    the trie: size / 4 units    the replacements, each ended by a NUL
 *
 * The trie is a double array (Aoe 1989) in darts-clone's layout. The child of a node by the byte c
 * is the unit at base ^ c, if that unit's label is c. A unit's bits are:
 *
 *     0-7 label    8 a key ends here    9 the offset is shifted by 8    10-31 offset
 *
 * A node's base is its index ^ its offset. Where a key ends, the unit at the base has bit 31 set,
 * and its other bits are the position of the replacement. */
#pragma once

#include "container/gguf/metadata.h"

typedef struct {
    const char *units; /* little-endian, and not aligned */
    size_t unit_count;
    GgufString replacements;
} CharacterMap;

/* The map borrows the bytes. False if they are not laid out as above. */
bool character_map_parse(GgufString bytes, CharacterMap *map);

/* The length of the longest start of the text that the map rewrites, or 0. A map of all zeros
 * rewrites nothing. */
size_t character_map_match(const CharacterMap *map, GgufString text, const char **replacement);
