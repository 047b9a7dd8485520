/* Cuts a template into lexemes, and applies its white space control. */
#include "nn/jinja/syntax.h"

#include <string.h>

typedef struct {
    const char *source, *at;
    const char *counted; /* `line` is that of this place */
    unsigned line;
    GArray *lexemes;
    const char *problem;
} JinjaLexer;

static void lexeme_clear(void *lexeme)
{
    g_string_free(((Lexeme *)lexeme)->text, TRUE);
}

static unsigned current_line(JinjaLexer *lexer)
{
    for (; lexer->counted < lexer->at; lexer->counted++)
        lexer->line += *lexer->counted == '\n';
    return lexer->line;
}

/* Makes a lexeme of the next `length` bytes. */
static GString *emit(JinjaLexer *lexer, LexemeKind kind, size_t length)
{
    Lexeme lexeme = {kind, current_line(lexer), g_string_new_len(lexer->at, (gssize)length)};
    g_array_append_val(lexer->lexemes, lexeme);
    lexer->at += length;
    return lexeme.text;
}

static bool accept(JinjaLexer *lexer, const char *text)
{
    bool found = strncmp(lexer->at, text, strlen(text)) == 0;
    if (found)
        lexer->at += strlen(text);
    return found;
}

static void skip_space(JinjaLexer *lexer)
{
    while (python_is_space(g_utf8_get_char(lexer->at)))
        lexer->at = g_utf8_next_char(lexer->at);
}

/* Takes the end of a tag, such as "%}" or "-%}", with the white space that it strips. */
static bool accept_close(JinjaLexer *lexer, const char *close)
{
    bool is_print = *close == '}';
    char sign = *lexer->at;
    size_t signs = sign == '-' || (sign == '+' && !is_print);
    if (strncmp(lexer->at + signs, close, 2) != 0)
        return false;
    lexer->at += signs + 2;
    if (sign == '-')
        skip_space(lexer);
    else if (!signs && !is_print)
        accept(lexer, "\n"); /* trim_blocks */
    return true;
}

/* The text up to `tag`, less what "{%-" or lstrip_blocks strips from its end. */
static void lex_text(JinjaLexer *lexer, const char *tag)
{
    const char *end = tag;
    if (*tag && tag[2] != '+' && (tag[2] == '-' || tag[1] != '{')) {
        bool all_space = tag[2] == '-';
        while (end > lexer->at && (all_space || end[-1] != '\n') &&
               python_is_space(g_utf8_get_char(g_utf8_prev_char(end))))
            end = g_utf8_prev_char(end);
        if (!all_space && end > lexer->source && end[-1] != '\n')
            end = tag;
    }
    if (end > lexer->at)
        emit(lexer, LEXEME_TEXT, (size_t)(end - lexer->at));
    lexer->at = tag;
}

static void lex_code_point(JinjaLexer *lexer, GString *text, int base, size_t min_digits,
                           size_t max_digits)
{
    gunichar character = 0;
    size_t digits = 0;
    for (; digits < max_digits; digits++, lexer->at++) {
        int digit = g_ascii_xdigit_value(*lexer->at);
        if (digit < 0 || digit >= base)
            break;
        character = character * base + digit;
    }
    if (digits < min_digits || !g_unichar_validate(character))
        lexer->problem = "a string has an escape that stands for no character";
    else
        g_string_append_unichar(text, character);
}

/* Python's escapes. An unknown one keeps its backslash. */
static void lex_escape(JinjaLexer *lexer, GString *text)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = *lexer->at ? strchr(letters, *lexer->at) : NULL;
    if (letter) {
        g_string_append_c(text, meanings[letter - letters]);
        lexer->at++;
    } else if (*lexer->at >= '0' && *lexer->at <= '7') {
        lex_code_point(lexer, text, 8, 1, 3);
    } else if (accept(lexer, "x")) {
        lex_code_point(lexer, text, 16, 2, 2);
    } else if (accept(lexer, "u")) {
        lex_code_point(lexer, text, 16, 4, 4);
    } else if (accept(lexer, "U")) {
        lex_code_point(lexer, text, 16, 8, 8);
    } else if (accept(lexer, "N{")) {
        lexer->problem = "the escape \\N is not supported";
    } else if (!accept(lexer, "\n")) {
        g_string_append_c(text, '\\');
    }
}

static void lex_string(JinjaLexer *lexer)
{
    const char quote[] = {*lexer->at++, '\0'};
    GString *text = emit(lexer, LEXEME_STRING, 0);
    while (!lexer->problem && !accept(lexer, quote)) {
        if (!*lexer->at)
            lexer->problem = "a string is not closed";
        else if (accept(lexer, "\\"))
            lex_escape(lexer, text);
        else
            g_string_append_c(text, *lexer->at++);
    }
}

static void lex_number(JinjaLexer *lexer)
{
    static const char digits[] = G_CSET_DIGITS "_";
    const char *whole_end = lexer->at + strspn(lexer->at, digits), *end = whole_end;
    /* In a.0.1, each number is an index. */
    if (lexer->at[-1] != '.') {
        if (*end == '.' && g_ascii_isdigit(end[1]))
            end += 1 + strspn(end + 1, digits);
        if (*end == 'e' || *end == 'E') {
            const char *exponent = end + 1 + (end[1] == '-' || end[1] == '+');
            if (g_ascii_isdigit(*exponent))
                end = exponent + strspn(exponent, digits);
        }
    }
    LexemeKind kind = end == whole_end ? LEXEME_INTEGER : LEXEME_FLOAT;
    g_string_replace(emit(lexer, kind, (size_t)(end - lexer->at)), "_", "", 0);
}

static size_t operator_length(const char *text)
{
    if (strchr("=!<>", text[0]) && text[1] == '=')
        return 2;
    if (strchr("/*", text[0]) && text[1] == text[0])
        return 2;
    return strchr("+-*/%~[](){}<>=.:|,", text[0]) != NULL;
}

static void lex_tag_body(JinjaLexer *lexer, const char *close)
{
    int open_braces = 0; /* inside a dict, "}}" does not end the tag */
    while (!lexer->problem) {
        skip_space(lexer);
        char first = *lexer->at;
        if (open_braces <= 0 && accept_close(lexer, close)) {
            emit(lexer, LEXEME_CLOSE, 0);
            return;
        }
        if (!first) {
            lexer->problem = "a tag is not closed";
        } else if (first == '\'' || first == '"') {
            lex_string(lexer);
        } else if (g_ascii_isdigit(first)) {
            lex_number(lexer);
        } else if (g_ascii_isalpha(first) || first == '_') {
            emit(lexer, LEXEME_NAME,
                 strspn(lexer->at, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"));
        } else if (operator_length(lexer->at) > 0) {
            open_braces += (first == '{') - (first == '}');
            emit(lexer, LEXEME_OPERATOR, operator_length(lexer->at));
        } else {
            lexer->problem = "a tag has a character that Jinja does not know";
        }
    }
}

static const char *find_tag(const char *text)
{
    while (*text && !(text[0] == '{' && text[1] && strchr("{%#", text[1])))
        text++;
    return text;
}

static void enter_tag(JinjaLexer *lexer)
{
    lexer->at += 2;
    lexer->at += *lexer->at == '-' || *lexer->at == '+';
}

/* Takes a whole tag that holds only this word, or else nothing. */
static bool accept_bare_tag(JinjaLexer *lexer, const char *word)
{
    JinjaLexer ahead = *lexer;
    if (ahead.at[1] != '%')
        return false;
    enter_tag(&ahead);
    skip_space(&ahead);
    if (!accept(&ahead, word))
        return false;
    skip_space(&ahead);
    if (!accept_close(&ahead, "%}"))
        return false;
    lexer->at = ahead.at;
    return true;
}

static void lex_raw(JinjaLexer *lexer)
{
    /* trim_blocks does not apply to the opening tag. */
    if (lexer->at[-1] == '\n' && lexer->at[-2] == '}' && lexer->at[-4] != '-')
        lexer->at--;
    for (const char *tag = find_tag(lexer->at); *tag; tag = find_tag(tag + 1)) {
        JinjaLexer ahead = {.at = tag};
        if (accept_bare_tag(&ahead, "endraw")) {
            lex_text(lexer, tag);
            lexer->at = ahead.at;
            return;
        }
    }
    lexer->problem = "'raw' has no 'endraw'";
}

static void lex_tag(JinjaLexer *lexer)
{
    char mark = lexer->at[1];
    if (accept_bare_tag(lexer, "raw")) {
        lex_raw(lexer);
        return;
    }
    enter_tag(lexer);
    if (mark != '#') {
        emit(lexer, mark == '{' ? LEXEME_PRINT : LEXEME_STATEMENT, 0);
        lex_tag_body(lexer, mark == '{' ? "}}" : "%}");
        return;
    }
    for (; *lexer->at; lexer->at++)
        if (accept_close(lexer, "#}"))
            return;
    lexer->problem = "a comment is not closed";
}

GArray *jinja_lex(const char *source, GError **error)
{
    /* Jinja reads every line end as LF, and drops the last. */
    g_autoptr(GString) text = g_string_new(source);
    text_unify_line_ends(text);
    if (g_str_has_suffix(text->str, "\n"))
        g_string_truncate(text, text->len - 1);

    g_autoptr(GArray) lexemes = g_array_new(FALSE, FALSE, sizeof(Lexeme));
    g_array_set_clear_func(lexemes, lexeme_clear);
    JinjaLexer lexer = {text->str, text->str, text->str, 1, lexemes, NULL};
    if (!g_utf8_validate(text->str, -1, NULL))
        lexer.problem = "the template is not UTF-8";
    while (*lexer.at && !lexer.problem) {
        lex_text(&lexer, find_tag(lexer.at));
        if (*lexer.at)
            lex_tag(&lexer);
    }
    if (lexer.problem) {
        g_set_error(error, JINJA_ERROR, JINJA_UNSUPPORTED, "line %u: %s", current_line(&lexer),
                    lexer.problem);
        return NULL;
    }
    emit(&lexer, LEXEME_END, 0);
    return g_steal_pointer(&lexemes);
}
