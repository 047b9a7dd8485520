/* Reads tokenizer.model, SentencePiece's protocol buffer. */
#pragma once

#include "base/status.h"
#include "export/gguf/tokenizer/token.h"

typedef struct {
    GArray *pieces; /* of Token, by id; their texts point into the file */
    bool is_bpe;
    bool adds_space_prefix;
    bool merges_spaces;
    GgufString character_map; /* see character_map.h; empty if it rewrites nothing */
    GBytes *file;
} SentencePiece;

SentencePiece *sentencepiece_parse(GBytes *file, const char *path, GError **error);
void sentencepiece_free(SentencePiece *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SentencePiece, sentencepiece_free)
