/* Cuts a template into tokens, and applies its white space control. */
#pragma once

#include "nn/jinja/jinja.h"

typedef enum {
    LEXEME_TEXT,      /* between tags */
    LEXEME_PRINT,     /* {{ */
    LEXEME_STATEMENT, /* {% */
    LEXEME_CLOSE,     /* }} or %} */
    LEXEME_NAME,
    LEXEME_STRING, /* with its escapes decoded */
    LEXEME_INTEGER,
    LEXEME_FLOAT,
    LEXEME_OPERATOR,
    LEXEME_END
} LexemeKind;

typedef struct {
    LexemeKind kind;
    unsigned line;
    GString *text;
} Lexeme;

/* A new array of Lexeme, whose last is LEXEME_END. */
GArray *jinja_lex(const char *source, GError **error);
