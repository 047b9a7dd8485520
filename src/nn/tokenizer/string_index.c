#include "nn/tokenizer/string_index.h"

void string_index_read(StringIndex *table, const GgufMetadata *metadata, const char *key)
{
    table->texts = gguf_get_strings(metadata, key);
    table->index = g_hash_table_new(gguf_string_hash, gguf_string_equal);
    for (guint i = table->texts->len; i-- > 0;)
        g_hash_table_add(table->index, &g_array_index(table->texts, GgufString, i));
}

void string_index_clear(StringIndex *table)
{
    g_array_unref(table->texts);
    g_hash_table_unref(table->index);
}

int64_t string_index_find(const StringIndex *table, GgufString text)
{
    const GgufString *found = g_hash_table_lookup(table->index, &text);
    return found ? found - &g_array_index(table->texts, GgufString, 0) : NOT_FOUND;
}
