/* One entry of a vocabulary. */
#pragma once

#include "container/gguf/metadata.h"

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
