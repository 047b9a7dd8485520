/* An array of strings in a GGUF's metadata, with a hash table from each to its first index. */
#pragma once

#include "container/gguf/metadata.h"

enum { NOT_FOUND = -1 };

typedef struct {
    GArray *texts;
    GHashTable *index;
} StringIndex;

/* The strings are borrowed from the metadata. */
void string_index_read(StringIndex *table, const GgufMetadata *metadata, const char *key);
void string_index_clear(StringIndex *table);

static inline GgufString string_index_text(const StringIndex *table, int64_t place)
{
    return g_array_index(table->texts, GgufString, place);
}

/* The text's index, or NOT_FOUND. */
int64_t string_index_find(const StringIndex *table, GgufString text);
