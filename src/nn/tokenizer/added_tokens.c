#include "nn/tokenizer/added_tokens.h"

typedef struct {
    bool is_token, control;
    uint32_t id;
} TrieNode;

void added_tokens_init(AddedTokens *added)
{
    added->edges = g_hash_table_new(NULL, NULL);
    added->nodes = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(TrieNode)), 1);
}

void added_tokens_clear(AddedTokens *added)
{
    g_hash_table_unref(added->edges);
    g_array_unref(added->nodes);
}

static void *edge(size_t node, char byte)
{
    return GSIZE_TO_POINTER(node << 8 | (unsigned char)byte);
}

/* 0, which is the root, where there is no such edge. */
static size_t follow(const AddedTokens *added, size_t node, char byte)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(added->edges, edge(node, byte)));
}

void added_tokens_put(AddedTokens *added, GgufString text, uint32_t id, bool control)
{
    size_t node = 0;
    for (size_t i = 0; i < text.length; i++) {
        size_t next = follow(added, node, text.text[i]);
        if (!next) {
            next = added->nodes->len;
            g_array_set_size(added->nodes, added->nodes->len + 1);
            g_hash_table_insert(added->edges, edge(node, text.text[i]), GSIZE_TO_POINTER(next));
        }
        node = next;
    }
    g_array_index(added->nodes, TrieNode, node) = (TrieNode){true, control, id};
}

AddedMatch added_tokens_find(const AddedTokens *added, GgufString text, bool controls)
{
    for (size_t start = 0; start < text.length; start++) {
        AddedMatch match = {.start = start};
        size_t node = 0;
        for (size_t i = start; i < text.length; i++) {
            node = follow(added, node, text.text[i]);
            if (!node)
                break;
            const TrieNode *end = &g_array_index(added->nodes, TrieNode, node);
            if (end->is_token && (controls || !end->control))
                match = (AddedMatch){start, i + 1 - start, end->id};
        }
        if (match.length)
            return match;
    }
    return (AddedMatch){.start = text.length};
}
