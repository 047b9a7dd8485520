#include "nn/jinja/print.h"

#include "nn/jinja/operators.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void put(Render *render, GString *text, const char *more)
{
    render_append(render, text, more, strlen(more));
}

/* The fewest digits that read back as the same number, with an exponent outside 1e-4 to 1e16. */
static void print_float(Render *render, GString *text, double real)
{
    char digits[G_ASCII_DTOSTR_BUF_SIZE];
    int decimals = -1;
    do {
        decimals++;
        g_ascii_formatd(digits, sizeof digits, text_short("%%.%de", decimals).text, real);
    } while (isfinite(real) && g_ascii_strtod(digits, NULL) != real);
    render_step(render, 20 * (size_t)decimals);
    const char *mark = strchr(digits, 'e');
    long exponent = mark ? strtol(mark + 1, NULL, 10) : 0;
    if (mark && exponent >= -4 && exponent < 16)
        g_ascii_formatd(digits, sizeof digits,
                        text_short("%%.%ldf", MAX(decimals - exponent, 1)).text, real);
    put(render, text, isnan(real) ? "nan" : digits);
}

static ShortText repr_escape(gunichar character)
{
    if (character < 0x100)
        return text_short("\\x%02x", character);
    return character < 0x10000 ? text_short("\\u%04x", character)
                               : text_short("\\U%08x", character);
}

static ShortText json_escape(gunichar character)
{
    if (character == '\b' || character == '\f')
        return text_short("\\%c", character == '\b' ? 'b' : 'f');
    if (character < 0x10000)
        return text_short("\\u%04x", character);
    character -= 0x10000;
    return text_short("\\u%04x\\u%04x", 0xd800 + (character >> 10), 0xdc00 + (character & 0x3ff));
}

/* As JSON if there is a style, and else as repr() writes it. */
static void print_quoted(Render *render, GString *text, JinjaValue string, const JsonStyle *json)
{
    bool doubles = json || (memchr(string->text, '\'', string->length) &&
                            !memchr(string->text, '"', string->length));
    const char *quote = doubles ? "\"" : "'";
    put(render, text, quote);
    const char *plain = string->text, *end = plain + string->length;
    for (const char *at = plain; at < end && !render->error; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        ShortText escape;
        if (*at == *quote || *at == '\\')
            escape = text_short("\\%c", *at);
        else if (*at == '\t' || *at == '\n' || *at == '\r')
            escape = text_short("\\%c", "tn..r"[*at - '\t']);
        else if (json && (character < ' ' || (json->ensure_ascii && character > '~')))
            escape = json_escape(character);
        else if (!json && *at != ' ' &&
                 (!g_unichar_isprint(character) || python_is_space(character)))
            escape = repr_escape(character);
        else
            continue;
        render_append(render, text, plain, (size_t)(at - plain));
        put(render, text, escape.text);
        plain = g_utf8_next_char(at);
    }
    render_append(render, text, plain, (size_t)(end - plain));
    put(render, text, quote);
}

static void print_repr(Render *render, GString *text, JinjaValue value)
{
    if (value->kind == VALUE_STRING)
        print_quoted(render, text, value, NULL);
    else if (value->kind == VALUE_UNDEFINED)
        put(render, text, "Undefined");
    else
        print_value(render, text, value);
}

static void print_container(Render *render, GString *text, JinjaValue value, const char *brackets)
{
    if (!render_descend(render))
        return;
    render_append(render, text, brackets, 1);
    for (size_t i = 0; i < value_count(value) && !render->error; i++) {
        put(render, text, i > 0 ? ", " : "");
        if (value->kind == VALUE_DICT) {
            print_repr(render, text, value->keys->pdata[i]);
            put(render, text, ": ");
        }
        print_repr(render, text, value_at(value, i));
    }
    if (value->kind == VALUE_TUPLE && value_count(value) == 1)
        put(render, text, ",");
    put(render, text, brackets + 1);
    render->depth--;
}

void print_value(Render *render, GString *text, JinjaValue value)
{
    switch (value->kind) {
    case VALUE_UNDEFINED:
        break;
    case VALUE_NONE:
        put(render, text, "None");
        break;
    case VALUE_BOOL:
        put(render, text, value->integer ? "True" : "False");
        break;
    case VALUE_INTEGER:
        put(render, text, text_short("%" G_GINT64_FORMAT, (gint64)value->integer).text);
        break;
    case VALUE_FLOAT:
        print_float(render, text, value->real);
        break;
    case VALUE_STRING:
        render_append(render, text, value->text, value->length);
        break;
    case VALUE_LIST:
        print_container(render, text, value, "[]");
        break;
    case VALUE_TUPLE:
        print_container(render, text, value, "()");
        break;
    case VALUE_DICT:
        print_container(render, text, value, "{}");
        break;
    default: /* Python would print an address. */
        value_misused(render, "print", value);
    }
}

JinjaValue value_to_string(Render *render, JinjaValue value)
{
    if (value->kind == VALUE_STRING)
        return value;
    GString *text = g_string_new(NULL);
    print_value(render, text, value);
    return value_take_string(render, text);
}

JinjaValue value_to_markup(Render *render, JinjaValue value)
{
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (value->markup)
        return value;
    JinjaValue string = value_to_string(render, value);
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < string->length && !render->error; i++) {
        const char *found = string->text[i] ? strchr(special, string->text[i]) : NULL;
        if (found)
            put(render, text, entities[found - special]);
        else
            render_append(render, text, string->text + i, 1);
    }
    JinjaObject markup = *value_take_string(render, text);
    markup.markup = true;
    return value_new(render, markup);
}

static void print_json_scalar(Render *render, GString *text, JinjaValue value)
{
    if (value->kind == VALUE_NONE)
        put(render, text, "null");
    else if (value->kind == VALUE_BOOL)
        put(render, text, value->integer ? "true" : "false");
    else if (value->kind == VALUE_FLOAT && isnan(value->real))
        put(render, text, "NaN");
    else if (value->kind == VALUE_FLOAT && isinf(value->real))
        put(render, text, value->real > 0 ? "Infinity" : "-Infinity");
    else if (value_is_number(value))
        print_value(render, text, value);
    else
        value_misused(render, "make JSON of", value);
}

static void break_line(Render *render, GString *text, const JsonStyle *style, unsigned level)
{
    if (!style->indent)
        return;
    put(render, text, "\n");
    for (unsigned i = 0; i < level; i++)
        print_value(render, text, style->indent);
}

static void print_json(Render *render, GString *text, JinjaValue value, const JsonStyle *style,
                       unsigned level)
{
    bool is_dict = value->kind == VALUE_DICT;
    if (value->kind == VALUE_STRING) {
        print_quoted(render, text, value, style);
        return;
    }
    if (!is_dict && !value_is_list(value)) {
        print_json_scalar(render, text, value);
        return;
    }
    if (!render_descend(render))
        return;
    JinjaValue items = is_dict ? value_pairs(render, value) : value;
    if (is_dict && style->sort_keys)
        items = value_sort(render, items, value_iterate(render, value), false);
    put(render, text, is_dict ? "{" : "[");
    for (size_t i = 0; i < value_count(items) && !render->error; i++) {
        JinjaValue item = value_at(items, i);
        if (i > 0)
            print_value(render, text, style->item_separator);
        break_line(render, text, style, level + 1);
        if (is_dict) {
            JinjaValue key = value_at(item, 0);
            if (key->kind != VALUE_STRING) {
                GString *spelled = g_string_new(NULL);
                print_json_scalar(render, spelled, key);
                key = value_take_string(render, spelled);
            }
            print_quoted(render, text, key, style);
            print_value(render, text, style->key_separator);
            item = value_at(item, 1);
        }
        print_json(render, text, item, style, level + 1);
    }
    if (value_count(items) > 0)
        break_line(render, text, style, level);
    put(render, text, is_dict ? "}" : "]");
    render->depth--;
}

JinjaValue value_to_json(Render *render, JinjaValue value, const JsonStyle *style)
{
    GString *text = g_string_new(NULL);
    print_json(render, text, value, style, 0);
    return value_take_string(render, text);
}
