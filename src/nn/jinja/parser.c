/* Parses by recursive descent. From the loosest to the tightest, Jinja's operators are
 *
 *     if else;  or;  and;  not;  == != < <= > >= in;  + -;  ~;  * / // %;  **;  | is;  signs;  . [
 * (
 *
 * After the first error every lexeme reads as the end, so each loop stops by itself and the tree is
 * thrown away. */
#include "nn/jinja/syntax.h"

#include <string.h>

enum { MAX_NESTING = 100 };

typedef struct {
    Jinja *template;
    const Lexeme *next;
    unsigned nesting, loops;
    GError *error;
} JinjaParser;

static Syntax *parse_expression(JinjaParser *parser);
static Syntax *parse_body(JinjaParser *parser, const char *const *ends);

static G_GNUC_PRINTF(2, 3) void refuse(JinjaParser *parser, const char *format, ...)
{
    if (parser->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    parser->error = g_error_new_valist(JINJA_ERROR, JINJA_UNSUPPORTED, format, arguments);
    va_end(arguments);
    g_prefix_error(&parser->error, "line %u: ", parser->next->line);
    GArray *lexemes = parser->template->lexemes;
    parser->next = &g_array_index(lexemes, Lexeme, lexemes->len - 1);
}

static void refuse_next(JinjaParser *parser, const char *expected)
{
    if (parser->next->kind == LEXEME_NAME || parser->next->kind == LEXEME_OPERATOR)
        refuse(parser, "expected %s, not '%s'", expected, parser->next->text->str);
    else
        refuse(parser, "expected %s", expected);
}

static bool at(const JinjaParser *parser, const char *word)
{
    return (parser->next->kind == LEXEME_NAME || parser->next->kind == LEXEME_OPERATOR) &&
           g_str_equal(parser->next->text->str, word);
}

static bool at_any(const JinjaParser *parser, const char *const *words)
{
    while (*words && !at(parser, *words))
        words++;
    return *words != NULL;
}

static bool accept(JinjaParser *parser, const char *word)
{
    bool found = at(parser, word);
    parser->next += found;
    return found;
}

static bool accept_kind(JinjaParser *parser, LexemeKind kind)
{
    bool found = parser->next->kind == kind;
    parser->next += found;
    return found;
}

static void expect(JinjaParser *parser, const char *word)
{
    if (!accept(parser, word))
        refuse_next(parser, text_short("'%s'", word).text);
}

static void expect_close(JinjaParser *parser)
{
    if (!accept_kind(parser, LEXEME_CLOSE))
        refuse_next(parser, "the end of the tag");
}

static const char *expect_name(JinjaParser *parser)
{
    const char *name = parser->next->text->str;
    if (!accept_kind(parser, LEXEME_NAME))
        refuse_next(parser, "a name");
    return name;
}

static void nest(JinjaParser *parser)
{
    if (++parser->nesting > MAX_NESTING)
        refuse(parser, "nesting goes past the limit of %d levels", MAX_NESTING);
}

static Syntax *node_new(JinjaParser *parser, SyntaxKind kind, const char *name)
{
    Syntax *node = g_new(Syntax, 1);
    *node = (Syntax){kind, parser->next->line, name, {0}, g_ptr_array_new()};
    g_ptr_array_add(parser->template->nodes, node);
    return node;
}

static void node_free(void *node)
{
    g_ptr_array_unref(((Syntax *)node)->children);
    g_free(node);
}

static Syntax *add(Syntax *node, Syntax *child)
{
    g_ptr_array_add(node->children, child);
    return node;
}

static Syntax *wrap(JinjaParser *parser, SyntaxKind kind, const char *name, Syntax *first_child)
{
    return add(node_new(parser, kind, name), first_child);
}

static Syntax *constant(JinjaParser *parser, JinjaObject value)
{
    Syntax *node = node_new(parser, SYNTAX_CONSTANT, NULL);
    node->constant = value;
    return node;
}

static Syntax *string_constant(JinjaParser *parser, const GString *text)
{
    return constant(parser, (JinjaObject){VALUE_STRING, .text = text->str, .length = text->len});
}

/* Whether a list in brackets goes on. It takes the comma before the item, or the bracket. */
static bool has_item(JinjaParser *parser, bool first, const char *close)
{
    if (!first && !at(parser, close))
        expect(parser, ",");
    return !parser->error && !accept(parser, close);
}

/* One element, or several with commas between them, which make a tuple. */
static Syntax *parse_tuple(JinjaParser *parser, Syntax *(*parse_element)(JinjaParser *))
{
    Syntax *first = parse_element(parser);
    if (!at(parser, ","))
        return first;
    Syntax *tuple = wrap(parser, SYNTAX_TUPLE, NULL, first);
    while (accept(parser, ",") && !at(parser, ")") && parser->next->kind != LEXEME_CLOSE)
        add(tuple, parse_element(parser));
    return tuple;
}

static Syntax *parse_brackets(JinjaParser *parser)
{
    if (accept(parser, "(")) {
        Syntax *inside = at(parser, ")") ? node_new(parser, SYNTAX_TUPLE, NULL)
                                         : parse_tuple(parser, parse_expression);
        expect(parser, ")");
        return inside;
    }
    bool is_dict = accept(parser, "{");
    if (!is_dict && !accept(parser, "["))
        refuse_next(parser, "a value");
    Syntax *node = node_new(parser, is_dict ? SYNTAX_DICT : SYNTAX_LIST, NULL);
    for (bool first = true; has_item(parser, first, is_dict ? "}" : "]"); first = false) {
        add(node, parse_expression(parser));
        if (is_dict) {
            expect(parser, ":");
            add(node, parse_expression(parser));
        }
    }
    return node;
}

static Syntax *parse_primary(JinjaParser *parser)
{
    GString *text = parser->next->text;
    if (accept(parser, "true") || accept(parser, "True"))
        return constant(parser, *value_bool(true));
    if (accept(parser, "false") || accept(parser, "False"))
        return constant(parser, *value_bool(false));
    if (accept(parser, "none") || accept(parser, "None"))
        return constant(parser, value_none);
    if (accept_kind(parser, LEXEME_NAME))
        return node_new(parser, SYNTAX_VARIABLE, text->str);
    if (accept_kind(parser, LEXEME_FLOAT))
        return constant(parser,
                        (JinjaObject){VALUE_FLOAT, .real = g_ascii_strtod(text->str, NULL)});
    if (accept_kind(parser, LEXEME_INTEGER)) {
        gint64 integer = 0;
        if (!g_ascii_string_to_signed(text->str, 10, 0, G_MAXINT64, &integer, NULL))
            refuse(parser, "integers beyond 64 bits are not supported");
        return constant(parser, (JinjaObject){VALUE_INTEGER, .integer = integer});
    }
    if (accept_kind(parser, LEXEME_STRING)) {
        for (; parser->next->kind == LEXEME_STRING; parser->next++)
            g_string_append_len(text, parser->next->text->str, (gssize)parser->next->text->len);
        return string_constant(parser, text);
    }
    return parse_brackets(parser);
}

/* What follows "(". */
static Syntax *parse_arguments(JinjaParser *parser, Syntax *call)
{
    for (bool first = true; has_item(parser, first, ")"); first = false) {
        if (at(parser, "*") || at(parser, "**"))
            refuse(parser, "arguments with * or ** are not supported");
        JinjaParser ahead = *parser;
        if (accept_kind(&ahead, LEXEME_NAME) && accept(&ahead, "=")) {
            Syntax *keyword = node_new(parser, SYNTAX_KEYWORD, parser->next->text->str);
            parser->next = ahead.next;
            add(call, add(keyword, parse_expression(parser)));
        } else {
            add(call, parse_expression(parser));
        }
    }
    return call;
}

/* What follows "[". */
static Syntax *parse_subscript(JinjaParser *parser, Syntax *object)
{
    Syntax *node = wrap(parser, SYNTAX_ITEM, NULL, object);
    add(node, at(parser, ":") ? NULL : parse_expression(parser));
    for (int colons = 0; colons < 2 && accept(parser, ":"); colons++) {
        node->kind = SYNTAX_SLICE;
        add(node, at(parser, ":") || at(parser, "]") ? NULL : parse_expression(parser));
    }
    expect(parser, "]");
    return node;
}

static Syntax *parse_postfix(JinjaParser *parser, Syntax *node)
{
    for (;;) {
        if (accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (accept(parser, "(")) {
            node = parse_arguments(parser, wrap(parser, SYNTAX_CALL, NULL, node));
        } else if (!accept(parser, ".")) {
            return node;
        } else if (parser->next->kind == LEXEME_INTEGER) {
            node = wrap(parser, SYNTAX_ITEM, NULL, node);
            add(node, parse_primary(parser));
        } else {
            node = wrap(parser, SYNTAX_ATTRIBUTE, expect_name(parser), node);
        }
    }
}

/* What follows "is". One argument needs no brackets, as in `x is sameas false`. */
static Syntax *parse_test(JinjaParser *parser, Syntax *subject)
{
    static const char *const followers[] = {"else", "or", "and", "if", NULL};
    bool negated = accept(parser, "not");
    Syntax *test = wrap(parser, SYNTAX_TEST, expect_name(parser), subject);
    LexemeKind kind = parser->next->kind;
    if (accept(parser, "("))
        parse_arguments(parser, test);
    else if ((kind == LEXEME_NAME && !at_any(parser, followers)) || kind == LEXEME_STRING ||
             kind == LEXEME_INTEGER || kind == LEXEME_FLOAT || at(parser, "[") || at(parser, "{"))
        add(test, parse_postfix(parser, parse_primary(parser)));
    return negated ? wrap(parser, SYNTAX_NOT, NULL, test) : test;
}

static Syntax *parse_filter(JinjaParser *parser, Syntax *subject)
{
    Syntax *filter = wrap(parser, SYNTAX_FILTER, expect_name(parser), subject);
    return accept(parser, "(") ? parse_arguments(parser, filter) : filter;
}

static Syntax *parse_filters(JinjaParser *parser, Syntax *node)
{
    for (;;) {
        if (accept(parser, "|"))
            node = parse_filter(parser, node);
        else if (accept(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
    }
}

/* A sign binds more tightly than a filter, and is kept as a product with 1 or -1. */
static Syntax *parse_signed(JinjaParser *parser)
{
    bool negative = accept(parser, "-");
    if (!negative && !accept(parser, "+"))
        return parse_postfix(parser, parse_primary(parser));
    Syntax *sign = constant(parser, (JinjaObject){VALUE_INTEGER, .integer = negative ? -1 : 1});
    nest(parser);
    Syntax *operand = parse_signed(parser);
    parser->nesting--;
    return add(wrap(parser, SYNTAX_ARITHMETIC, "*", sign), operand);
}

static Syntax *parse_arithmetic(JinjaParser *parser, size_t level)
{
    static const char *const levels[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == G_N_ELEMENTS(levels))
        return parse_filters(parser, parse_signed(parser));
    Syntax *node = parse_arithmetic(parser, level + 1);
    while (at_any(parser, levels[level])) {
        node = wrap(parser, SYNTAX_ARITHMETIC, parser->next->text->str, node);
        parser->next++;
        add(node, parse_arithmetic(parser, level + 1));
    }
    return node;
}

static Syntax *parse_comparison(JinjaParser *parser)
{
    static const char *const operators[] = {"==", "!=", "<", "<=", ">", ">=", "in", "not", NULL};
    Syntax *first = parse_arithmetic(parser, 0);
    if (!at_any(parser, operators))
        return first;
    Syntax *chain = wrap(parser, SYNTAX_COMPARISON, NULL, first);
    while (at_any(parser, operators)) {
        Syntax *link = node_new(parser, SYNTAX_KEYWORD, parser->next->text->str);
        if (accept(parser, "not")) {
            link->name = "not in";
            expect(parser, "in");
        } else {
            parser->next++;
        }
        add(chain, add(link, parse_arithmetic(parser, 0)));
    }
    return chain;
}

static Syntax *parse_not(JinjaParser *parser)
{
    nest(parser);
    Syntax *node = accept(parser, "not") ? wrap(parser, SYNTAX_NOT, NULL, parse_not(parser))
                                         : parse_comparison(parser);
    parser->nesting--;
    return node;
}

static Syntax *parse_and(JinjaParser *parser)
{
    Syntax *node = parse_not(parser);
    while (accept(parser, "and")) {
        node = wrap(parser, SYNTAX_AND, NULL, node);
        add(node, parse_not(parser));
    }
    return node;
}

static Syntax *parse_or(JinjaParser *parser)
{
    Syntax *node = parse_and(parser);
    while (accept(parser, "or")) {
        node = wrap(parser, SYNTAX_OR, NULL, node);
        add(node, parse_and(parser));
    }
    return node;
}

static Syntax *parse_expression(JinjaParser *parser)
{
    nest(parser);
    Syntax *node = parse_or(parser);
    while (accept(parser, "if")) {
        node = wrap(parser, SYNTAX_CONDITIONAL, NULL, node);
        add(node, parse_or(parser));
        if (accept(parser, "else"))
            add(node, parse_expression(parser));
    }
    parser->nesting--;
    return node;
}

/* A name, a namespace's attribute, or targets in brackets. */
static Syntax *parse_target(JinjaParser *parser)
{
    if (accept(parser, "(")) {
        nest(parser);
        Syntax *inside = parse_tuple(parser, parse_target);
        parser->nesting--;
        expect(parser, ")");
        return inside;
    }
    Syntax *node = node_new(parser, SYNTAX_VARIABLE, expect_name(parser));
    return accept(parser, ".") ? wrap(parser, SYNTAX_ATTRIBUTE, expect_name(parser), node) : node;
}

/* The rest of an opening tag, the body, and the tag that ends it. `break` cannot leave it. */
static Syntax *parse_block(JinjaParser *parser, const char *end)
{
    unsigned loops = parser->loops;
    parser->loops = 0;
    Syntax *body = parse_body(parser, (const char *const[]){end, NULL});
    parser->loops = loops;
    expect(parser, end);
    return body;
}

static Syntax *parse_if(JinjaParser *parser)
{
    Syntax *node = node_new(parser, SYNTAX_IF, NULL);
    do {
        add(node, parse_tuple(parser, parse_expression));
        add(node, parse_body(parser, (const char *const[]){"elif", "else", "endif", NULL}));
    } while (accept(parser, "elif"));
    if (accept(parser, "else")) {
        add(node, NULL);
        add(node, parse_body(parser, (const char *const[]){"endif", NULL}));
    }
    expect(parser, "endif");
    return node;
}

static Syntax *parse_for(JinjaParser *parser)
{
    Syntax *node = node_new(parser, SYNTAX_FOR, NULL);
    add(node, parse_tuple(parser, parse_target));
    expect(parser, "in");
    add(node, parse_tuple(parser, parse_or));
    add(node, accept(parser, "if") ? parse_expression(parser) : NULL);
    if (at(parser, "recursive"))
        refuse(parser, "recursive loops are not supported");
    parser->loops++;
    add(node, parse_body(parser, (const char *const[]){"else", "endfor", NULL}));
    parser->loops--;
    if (accept(parser, "else"))
        add(node, parse_body(parser, (const char *const[]){"endfor", NULL}));
    expect(parser, "endfor");
    return node;
}

static Syntax *parse_set(JinjaParser *parser)
{
    Syntax *node = node_new(parser, SYNTAX_SET, NULL);
    add(node, parse_tuple(parser, parse_target));
    if (accept(parser, "="))
        return add(node, parse_tuple(parser, parse_expression));
    Syntax *body = node_new(parser, SYNTAX_BODY, NULL);
    add(node, parse_filters(parser, body));
    add(body, parse_block(parser, "endset"));
    return node;
}

static Syntax *parse_macro(JinjaParser *parser)
{
    Syntax *node = wrap(parser, SYNTAX_MACRO, expect_name(parser), NULL);
    expect(parser, "(");
    for (bool first = true; has_item(parser, first, ")"); first = false) {
        Syntax *parameter = node_new(parser, SYNTAX_KEYWORD, expect_name(parser));
        if (accept(parser, "="))
            add(parameter, parse_expression(parser));
        add(node, parameter);
    }
    Syntax *body = parse_block(parser, "endmacro");
    node->children->pdata[0] = body;
    return node;
}

/* From the tag's word to just before the end of the statement's last tag. */
static Syntax *parse_statement(JinjaParser *parser)
{
    if (accept(parser, "if"))
        return parse_if(parser);
    if (accept(parser, "for"))
        return parse_for(parser);
    if (accept(parser, "set"))
        return parse_set(parser);
    if (accept(parser, "macro"))
        return parse_macro(parser);
    if (accept(parser, "filter")) {
        Syntax *body = node_new(parser, SYNTAX_BODY, NULL);
        Syntax *filters = parse_filters(parser, parse_filter(parser, body));
        add(body, parse_block(parser, "endfilter"));
        return wrap(parser, SYNTAX_PRINT, NULL, filters);
    }
    /* transformers' mark for the assistant's words. */
    if (accept(parser, "generation"))
        return wrap(parser, SYNTAX_PRINT, NULL, parse_block(parser, "endgeneration"));
    if (parser->loops > 0 && accept(parser, "break"))
        return node_new(parser, SYNTAX_BREAK, NULL);
    if (parser->loops > 0 && accept(parser, "continue"))
        return node_new(parser, SYNTAX_CONTINUE, NULL);
    refuse(parser, "the tag '%s' is not supported here", parser->next->text->str);
    return NULL;
}

/* From the end of an opening tag to just before one of the words in `ends`. Without `ends`, the
 * whole template. */
static Syntax *parse_body(JinjaParser *parser, const char *const *ends)
{
    if (ends)
        expect_close(parser);
    nest(parser);
    Syntax *body = node_new(parser, SYNTAX_BODY, NULL);
    while (parser->next->kind != LEXEME_END) {
        const GString *text = parser->next->text;
        if (accept_kind(parser, LEXEME_TEXT)) {
            add(body, wrap(parser, SYNTAX_PRINT, NULL, string_constant(parser, text)));
            continue;
        }
        if (accept_kind(parser, LEXEME_PRINT)) {
            add(body, wrap(parser, SYNTAX_PRINT, NULL, parse_tuple(parser, parse_expression)));
        } else {
            accept_kind(parser, LEXEME_STATEMENT);
            if (ends && at_any(parser, ends))
                break;
            add(body, parse_statement(parser));
        }
        expect_close(parser);
    }
    parser->nesting--;
    return body;
}

Jinja *jinja_parse(const char *source, GError **error)
{
    enum { MAX_SOURCE_BYTES = 1 << 20 };
    if (strlen(source) > MAX_SOURCE_BYTES) {
        g_set_error(error, JINJA_ERROR, JINJA_UNSUPPORTED,
                    "line 1: the template runs past the limit of %s",
                    text_bytes(MAX_SOURCE_BYTES).text);
        return NULL;
    }
    GArray *lexemes = jinja_lex(source, error);
    if (!lexemes)
        return NULL;
    g_autoptr(Jinja) template = g_new(Jinja, 1);
    *template = (Jinja){lexemes, g_ptr_array_new_with_free_func(node_free), NULL};
    JinjaParser parser = {.template = template, .next = &g_array_index(lexemes, Lexeme, 0)};
    template->body = parse_body(&parser, NULL);
    if (!parser.error)
        return g_steal_pointer(&template);
    g_propagate_error(error, parser.error);
    return NULL;
}

void jinja_free(Jinja *template)
{
    if (!template)
        return;
    g_array_unref(template->lexemes);
    g_ptr_array_unref(template->nodes);
    g_free(template);
}
