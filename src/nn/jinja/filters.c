/* Jinja's filters, as in `x | trim`. */
#include "nn/jinja/builtins.h"
#include "nn/jinja/operators.h"
#include "nn/jinja/print.h"

#include <math.h>
#include <string.h>

static JinjaValue call_string_method(Render *render, JinjaValue subject, const char *name,
                                     JinjaValue argument)
{
    JinjaCall call = {render, name, value_to_string(render, subject),
                      value_container(render, VALUE_LIST), value_container(render, VALUE_DICT)};
    if (argument)
        value_append(render, call.positional, argument);
    return builtin_find(string_methods, name)(&call);
}

/* capitalize, lower and upper */
static JinjaValue filter_case(const JinjaCall *call)
{
    return call_string_method(call->render, call->self, call->name, NULL);
}

/* Unlike str.title, it starts no word after an apostrophe, a digit or '_'. */
static JinjaValue filter_title(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue characters = value_iterate(render, value_to_string(render, call->self));
    GString *text = g_string_new(NULL);
    bool starts_word = true;
    for (size_t i = 0; i < value_count(characters) && !render->error; i++) {
        gunichar character = g_utf8_get_char(value_at(characters, i)->text);
        g_string_append_unichar(text, starts_word ? g_unichar_toupper(character)
                                                  : g_unichar_tolower(character));
        starts_word =
            python_is_space(character) || (character && g_utf8_strchr("-({[<", -1, character));
    }
    return value_take_string(render, text);
}

static JinjaValue filter_trim(const JinjaCall *call)
{
    JinjaValue set = call_argument(call, 0, "chars", NULL);
    return call_string_method(call->render, call->self, "strip", set);
}

static JinjaValue filter_replace(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaCall method = *call;
    method.self = value_to_string(render, call->self);
    method.positional =
        value_pair(render, value_to_string(render, call_argument(call, 0, "old", &value_undefined)),
                   value_to_string(render, call_argument(call, 1, "new", &value_undefined)));
    value_append(render, method.positional, call_argument(call, 2, "count", &value_none));
    return builtin_find(string_methods, "replace")(&method);
}

static JinjaValue filter_format(const JinjaCall *call)
{
    JinjaObject values = {VALUE_TUPLE, .items = call->positional->items};
    return string_percent(call->render, value_to_string(call->render, call->self), &values);
}

/* A string as it is, or so many spaces. */
static JinjaValue indentation(Render *render, JinjaValue width)
{
    if (width->kind == VALUE_STRING)
        return width;
    return value_arithmetic(render, "*", value_word(render, " "), width);
}

static JinjaValue filter_indent(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue indent =
        indentation(render, call_argument(call, 0, "width", value_integer(render, 4)));
    bool first = call_flag(call, 1, "first"), blank = call_flag(call, 2, "blank");
    JinjaValue newline = value_word(render, "\n");
    JinjaValue ended = value_arithmetic(render, "+", call->self, newline);
    JinjaValue lines = call_string_method(render, ended, "splitlines", NULL);
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < value_count(lines) && !render->error; i++) {
        JinjaValue line = value_at(lines, i);
        if (i > 0)
            print_value(render, text, newline);
        if (i == 0 ? first : blank || line->length > 0)
            print_value(render, text, indent);
        print_value(render, text, line);
    }
    return value_take_string(render, text);
}

static JinjaValue filter_string(const JinjaCall *call)
{
    return value_to_string(call->render, call->self);
}

static JinjaValue filter_safe(const JinjaCall *call)
{
    JinjaObject string = *value_to_string(call->render, call->self);
    string.markup = true;
    return value_new(call->render, string);
}

static JinjaValue filter_escape(const JinjaCall *call)
{
    return value_to_markup(call->render, call->self);
}

/* transformers' own, which is json.dumps. */
static JinjaValue filter_tojson(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue indent = call_argument(call, 1, "indent", &value_none);
    JinjaValue separators = call_argument(call, 2, "separators", &value_none);
    indent = indent->kind == VALUE_NONE ? NULL : indentation(render, indent);
    JsonStyle style = {.indent = indent,
                       .item_separator = value_word(render, indent ? "," : ", "),
                       .key_separator = value_word(render, ": "),
                       .ensure_ascii = call_flag(call, 0, "ensure_ascii"),
                       .sort_keys = call_flag(call, 3, "sort_keys")};
    if (separators->kind != VALUE_NONE) {
        if (!value_is_list(separators) || value_count(separators) != 2)
            return render_reject(render, "'tojson' takes two separators");
        style.item_separator = value_at(separators, 0);
        style.key_separator = value_at(separators, 1);
    }
    return value_to_json(render, call->self, &style);
}

static JinjaValue filter_default(const JinjaCall *call)
{
    bool is_missing = call_flag(call, 1, "boolean") ? !value_is_true(call->self)
                                                    : call->self->kind == VALUE_UNDEFINED;
    if (!is_missing)
        return call->self;
    return call_argument(call, 0, "default_value", value_word(call->render, ""));
}

/* A number as it is, the number that a string spells, or NULL. */
static JinjaValue to_number(Render *render, JinjaValue value)
{
    if (value->kind == VALUE_UNDEFINED)
        value_misused(render, "make a number of", value);
    if (value->kind != VALUE_STRING)
        return value_is_number(value) ? value : NULL;
    const char *text = call_string_method(render, value, "strip", NULL)->text;
    gint64 integer;
    if (g_ascii_string_to_signed(text, 10, G_MININT64, G_MAXINT64, &integer, NULL))
        return value_integer(render, integer);
    char *end;
    double real = g_ascii_strtod(text, &end);
    return end > text && !*end && !strpbrk(text, "xX") ? value_float(render, real) : NULL;
}

static JinjaValue filter_int(const JinjaCall *call)
{
    Render *render = call->render;
    if (call_integer(call, 1, "base", 10) != 10)
        return render_unsupported(render, "'int' with a base is not supported");
    JinjaValue number = to_number(render, call->self);
    if (!number || !isfinite(value_real(number)))
        return call_argument(call, 0, "default", value_integer(render, 0));
    if (value_is_integer(number))
        return value_integer(render, number->integer);
    if (fabs(number->real) >= 0x1p63)
        return render_unsupported(render, "integers beyond 64 bits are not supported");
    return value_integer(render, (int64_t)number->real);
}

static JinjaValue filter_float(const JinjaCall *call)
{
    JinjaValue number = to_number(call->render, call->self);
    if (!number)
        return call_argument(call, 0, "default", value_float(call->render, 0));
    return value_float(call->render, value_real(number));
}

static JinjaValue filter_abs(const JinjaCall *call)
{
    Render *render = call->render;
    bool negative = value_compare(render, "<", call->self, value_integer(render, 0));
    return value_arithmetic(render, "*", call->self, value_integer(render, negative ? -1 : 1));
}

static JinjaValue filter_round(const JinjaCall *call)
{
    enum { MAX_DECIMALS = 20, MAX_DIGITS = 400 };
    Render *render = call->render;
    int64_t decimals = call_integer(call, 0, "precision", 0);
    const char *method = call_string(call, 1, "method", value_word(render, "common"))->text;
    if (!value_is_number(call->self))
        return value_misused(render, "round", call->self);
    if (decimals < 0 || decimals > MAX_DECIMALS)
        return render_unsupported(render, "'round' with that precision is not supported");
    double real = value_real(call->self), scale = pow(10, (double)decimals);
    if (g_str_equal(method, "floor"))
        return value_float(render, floor(real * scale) / scale);
    if (g_str_equal(method, "ceil"))
        return value_float(render, ceil(real * scale) / scale);
    if (value_is_integer(call->self))
        return call->self;
    /* printf rounds the exact value, as Python does. */
    char digits[MAX_DIGITS];
    g_ascii_formatd(digits, sizeof digits, text_short("%%.%df", (int)decimals).text, real);
    return value_float(render, g_ascii_strtod(digits, NULL));
}

static JinjaValue filter_length(const JinjaCall *call)
{
    return value_integer(call->render, (int64_t)value_length(call->render, call->self));
}

static JinjaValue filter_list(const JinjaCall *call)
{
    return value_iterate(call->render, call->self);
}

/* first and last */
static JinjaValue filter_end(const JinjaCall *call)
{
    JinjaValue index = value_integer(call->render, call_is(call, "first") ? 0 : -1);
    return value_item(call->render, value_iterate(call->render, call->self), index);
}

static JinjaValue as_generator(Render *render, JinjaValue list)
{
    return value_new(render, (JinjaObject){VALUE_GENERATOR, .items = list->items});
}

static JinjaValue filter_reverse(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue items =
        call->self->kind == VALUE_STRING ? call->self : value_iterate(render, call->self);
    JinjaValue result =
        value_slice(render, items, &value_none, &value_none, value_integer(render, -1));
    return result->kind == VALUE_LIST ? as_generator(render, result) : result;
}

static JinjaValue filter_items(const JinjaCall *call)
{
    if (call->self->kind == VALUE_UNDEFINED)
        return value_container(call->render, VALUE_GENERATOR);
    return as_generator(call->render, value_pairs(call->render, call->self));
}

/* A list of each item's attribute, which may be a path such as "function.name". For None, the
 * items themselves. */
static JinjaValue attributes_of(Render *render, JinjaValue items, JinjaValue attribute)
{
    if (attribute->kind == VALUE_NONE)
        return items;
    JinjaValue path = call_string_method(render, attribute, "split", value_word(render, "."));
    JinjaValue found = value_container(render, VALUE_LIST);
    for (size_t i = 0; i < value_count(items) && !render->error; i++) {
        JinjaValue item = value_at(items, i);
        for (size_t j = 0; j < value_count(path) && render_step(render, 1); j++) {
            JinjaValue key = value_at(path, j);
            JinjaValue index = g_ascii_isdigit(*key->text) ? to_number(render, key) : NULL;
            item = value_item(render, item, index ? index : key);
        }
        value_append(render, found, item);
    }
    return found;
}

/* What items are compared by. `flag` is the place of the filter's argument case_sensitive. */
static JinjaValue sort_keys(const JinjaCall *call, JinjaValue items, size_t flag,
                            JinjaValue attribute)
{
    Render *render = call->render;
    JinjaValue keys = attributes_of(render, items, attribute);
    if (call_flag(call, flag, "case_sensitive"))
        return keys;
    JinjaValue folded = value_container(render, VALUE_LIST);
    for (size_t i = 0; i < value_count(keys) && !render->error; i++) {
        JinjaValue key = value_at(keys, i);
        value_append(render, folded, key->kind == VALUE_STRING ? string_lower(render, key) : key);
    }
    return folded;
}

static JinjaValue filter_sort(const JinjaCall *call)
{
    JinjaValue items = value_iterate(call->render, call->self);
    JinjaValue keys = sort_keys(call, items, 1, call_argument(call, 2, "attribute", &value_none));
    return value_sort(call->render, items, keys, call_flag(call, 0, "reverse"));
}

static JinjaValue filter_dictsort(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue by = call_string(call, 1, "by", value_word(render, "key"));
    JinjaValue pairs = value_pairs(render, call->self);
    JinjaValue keys =
        sort_keys(call, pairs, 0, value_integer(render, g_str_equal(by->text, "value")));
    return value_sort(render, pairs, keys, call_flag(call, 2, "reverse"));
}

/* min and max */
static JinjaValue filter_extreme(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue items = value_iterate(render, call->self);
    JinjaValue keys = sort_keys(call, items, 0, call_argument(call, 1, "attribute", &value_none));
    JinjaValue sorted = value_sort(render, items, keys, call_is(call, "max"));
    return value_item(render, sorted, value_integer(render, 0));
}

static JinjaValue filter_unique(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue items = value_iterate(render, call->self);
    JinjaValue keys = sort_keys(call, items, 0, call_argument(call, 1, "attribute", &value_none));
    JinjaValue firsts = value_container(render, VALUE_DICT);
    for (size_t i = 0; i < value_count(items) && !render->error; i++)
        if (!value_get(render, firsts, value_at(keys, i)))
            value_put(render, firsts, value_at(keys, i), value_at(items, i));
    return as_generator(render, firsts);
}

static JinjaValue filter_join(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue items = attributes_of(render, value_iterate(render, call->self),
                                     call_argument(call, 1, "attribute", &value_none));
    return string_join(render, call_argument(call, 0, "d", &value_undefined), items);
}

static JinjaValue filter_sum(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue items = attributes_of(render, value_iterate(render, call->self),
                                     call_argument(call, 0, "attribute", &value_none));
    JinjaValue sum = call_argument(call, 1, "start", value_integer(render, 0));
    for (size_t i = 0; i < value_count(items) && !render->error; i++)
        sum = value_arithmetic(render, "+", sum, value_at(items, i));
    return sum;
}

/* The filter or test that the argument at `index` names, with the arguments after it. */
static JinjaCall inner_call(const JinjaCall *call, size_t index)
{
    Render *render = call->render;
    JinjaCall inner = *call;
    inner.name = value_to_string(render, value_at(call->positional, index))->text;
    inner.positional =
        value_slice(render, call->positional, value_integer(render, (int64_t)index + 1),
                    &value_none, &value_none);
    return inner;
}

/* map and the filters that select take any false value, None too, as empty. */
static JinjaValue items_if_any(const JinjaCall *call)
{
    return value_iterate(call->render, value_is_true(call->self) ? call->self : &value_undefined);
}

static JinjaValue filter_map(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue items = items_if_any(call), mapped = value_container(render, VALUE_GENERATOR);
    if (value_count(call->positional) > 0) {
        JinjaCall filter = inner_call(call, 0);
        for (size_t i = 0; i < value_count(items) && render_descend(render); i++) {
            filter.self = value_at(items, i);
            value_append(render, mapped, filter_apply(&filter));
            render->depth--;
        }
        return mapped;
    }
    JinjaValue found =
        attributes_of(render, items, call_argument(call, 0, "attribute", &value_none));
    JinjaValue fallback = call_argument(call, 0, "default", &value_none);
    for (size_t i = 0; i < value_count(found) && !render->error; i++) {
        JinjaValue item = value_at(found, i);
        bool falls_back = item->kind == VALUE_UNDEFINED && fallback->kind != VALUE_NONE;
        value_append(render, mapped, falls_back ? fallback : item);
    }
    return mapped;
}

/* select, reject, selectattr and rejectattr */
static JinjaValue filter_select(const JinjaCall *call)
{
    Render *render = call->render;
    bool by_attribute = g_str_has_suffix(call->name, "attr");
    bool keeps = g_str_has_prefix(call->name, "select");
    JinjaValue items = items_if_any(call), kept = value_container(render, VALUE_GENERATOR);
    JinjaValue attribute = by_attribute ? call_argument(call, 0, NULL, &value_none) : &value_none;
    JinjaValue subjects = attributes_of(render, items, attribute);
    bool has_test = value_count(call->positional) > by_attribute;
    JinjaCall test = has_test ? inner_call(call, by_attribute) : *call;
    for (size_t i = 0; i < value_count(items) && render_step(render, 1); i++) {
        test.self = value_at(subjects, i);
        if (value_is_true(has_test ? test_apply(&test) : test.self) == keeps)
            value_append(render, kept, value_at(items, i));
    }
    return kept;
}

JinjaValue filter_apply(const JinjaCall *call)
{
    static const Builtin filters[] = {
        {"abs", filter_abs},         {"capitalize", filter_case}, {"count", filter_length},
        {"d", filter_default},       {"default", filter_default}, {"dictsort", filter_dictsort},
        {"e", filter_escape},        {"escape", filter_escape},   {"first", filter_end},
        {"float", filter_float},     {"format", filter_format},   {"indent", filter_indent},
        {"int", filter_int},         {"items", filter_items},     {"join", filter_join},
        {"last", filter_end},        {"length", filter_length},   {"list", filter_list},
        {"lower", filter_case},      {"map", filter_map},         {"max", filter_extreme},
        {"min", filter_extreme},     {"reject", filter_select},   {"rejectattr", filter_select},
        {"replace", filter_replace}, {"reverse", filter_reverse}, {"round", filter_round},
        {"safe", filter_safe},       {"select", filter_select},   {"selectattr", filter_select},
        {"sort", filter_sort},       {"string", filter_string},   {"sum", filter_sum},
        {"title", filter_title},     {"tojson", filter_tojson},   {"trim", filter_trim},
        {"unique", filter_unique},   {"upper", filter_case},      {NULL, NULL},
    };
    BuiltinFunction *filter = builtin_find(filters, call->name);
    if (!filter)
        return render_unsupported(call->render, "the filter '%s' is not supported", call->name);
    return filter(call);
}
