/* One entry of a vocabulary. */
#pragma once

#include "container/gguf/metadata.h"

/* What stands for a space in a piece. */
#define SPACE_MARK "\u2581"

/* Numbered as in both SentencePiece and GGUF. */
typedef enum {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE
} TokenType;

typedef struct {
    GgufString text;
    TokenType type;
    float score;
} Token;
