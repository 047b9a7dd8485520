/* A template as lexemes, with its white space control applied, and then as a tree. */
#pragma once

#include "nn/jinja/value.h"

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

/* Beside each kind, its children. One with "?" may be NULL. */
typedef enum {
    SYNTAX_CONSTANT,
    SYNTAX_VARIABLE,
    SYNTAX_LIST,        /* items... */
    SYNTAX_TUPLE,       /* items... */
    SYNTAX_DICT,        /* key, value, key, value... */
    SYNTAX_ATTRIBUTE,   /* object */
    SYNTAX_ITEM,        /* object, key */
    SYNTAX_SLICE,       /* object, start?, stop?, step? */
    SYNTAX_CALL,        /* function, arguments... */
    SYNTAX_FILTER,      /* subject, arguments... */
    SYNTAX_TEST,        /* subject, arguments... */
    SYNTAX_KEYWORD,     /* value?: a named argument, or a macro's parameter with its default */
    SYNTAX_NOT,         /* operand */
    SYNTAX_AND,         /* left, right */
    SYNTAX_OR,          /* left, right */
    SYNTAX_ARITHMETIC,  /* left, right */
    SYNTAX_COMPARISON,  /* first, then a SYNTAX_KEYWORD for each operator and its right side */
    SYNTAX_CONDITIONAL, /* value, condition, otherwise? */

    /* Statements. A body is also an expression, whose value is its output. */
    SYNTAX_BODY,  /* statements... */
    SYNTAX_PRINT, /* value */
    SYNTAX_IF,    /* condition, body, condition, body...; the condition of `else` is NULL */
    SYNTAX_FOR,   /* target, items, condition?, body, else? */
    SYNTAX_SET,   /* target, value */
    SYNTAX_MACRO, /* body, parameters... */
    SYNTAX_BREAK,
    SYNTAX_CONTINUE
} SyntaxKind;

struct Syntax {
    SyntaxKind kind;
    unsigned line;
    const char *name; /* of the variable, attribute, filter, test, keyword, operator or macro */
    JinjaObject constant;
    GPtrArray *children;
};

struct Jinja {
    GArray *lexemes;  /* they hold the names and strings */
    GPtrArray *nodes; /* every Syntax */
    const Syntax *body;
};

static inline const Syntax *syntax_child(const Syntax *node, size_t index)
{
    return index < node->children->len ? node->children->pdata[index] : NULL;
}
