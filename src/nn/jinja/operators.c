#include "nn/jinja/operators.h"

#include "nn/jinja/builtins.h"
#include "nn/jinja/print.h"

#include <math.h>
#include <string.h>

static JinjaValue reject_operands(Render *render, const char *symbol, JinjaValue left,
                                  JinjaValue right)
{
    if (left->kind == VALUE_UNDEFINED || right->kind == VALUE_UNDEFINED)
        return value_misused(render, "compute with", left->kind == VALUE_UNDEFINED ? left : right);
    return render_reject(render, "'%s' does not apply to %s and %s", symbol, value_type(left),
                         value_type(right));
}

/* Division rounds down, and a remainder has the divisor's sign. */
static JinjaValue integer_arithmetic(Render *render, const char *symbol, int64_t left,
                                     int64_t right)
{
    int64_t result = 1;
    bool overflows = false;
    if (g_str_equal(symbol, "+")) {
        overflows = __builtin_add_overflow(left, right, &result);
    } else if (g_str_equal(symbol, "-")) {
        overflows = __builtin_sub_overflow(left, right, &result);
    } else if (g_str_equal(symbol, "*")) {
        overflows = __builtin_mul_overflow(left, right, &result);
    } else if (g_str_equal(symbol, "**")) {
        for (int64_t i = 0; i < right && !overflows && render_step(render, 1); i++)
            overflows = __builtin_mul_overflow(result, left, &result);
    } else if (left == INT64_MIN) {
        overflows = true;
    } else {
        bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
        result = *symbol == '%' ? left % right + rounded_up * right : left / right - rounded_up;
    }
    if (overflows)
        return render_unsupported(render, "integers beyond 64 bits are not supported");
    return value_integer(render, result);
}

static JinjaValue number_arithmetic(Render *render, const char *symbol, JinjaValue left,
                                    JinjaValue right)
{
    double a = value_real(left), b = value_real(right);
    if (b == 0 && (*symbol == '/' || *symbol == '%'))
        return render_reject(render, "division by zero");
    bool is_power = g_str_equal(symbol, "**"), is_quotient = g_str_equal(symbol, "/");
    if (value_is_integer(left) && value_is_integer(right) && !is_quotient && !(is_power && b < 0))
        return integer_arithmetic(render, symbol, left->integer, right->integer);
    switch (*symbol) {
    case '+':
        return value_float(render, a + b);
    case '-':
        return value_float(render, a - b);
    case '*':
        return value_float(render, is_power ? pow(a, b) : a * b);
    case '/':
        return value_float(render, is_quotient ? a / b : floor(a / b));
    default: {
        double rest = fmod(a, b);
        return value_float(render, rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest);
    }
    }
}

static JinjaValue concatenate(Render *render, JinjaValue left, JinjaValue right)
{
    GString *text = g_string_new(NULL);
    print_value(render, text, left);
    print_value(render, text, right);
    return value_take_string(render, text);
}

static void extend(Render *render, JinjaValue list, JinjaValue more)
{
    for (size_t i = 0; i < value_count(more) && !render->error; i++)
        value_append(render, list, value_at(more, i));
}

static JinjaValue add(Render *render, JinjaValue left, JinjaValue right)
{
    if (left->kind != right->kind || (left->kind != VALUE_STRING && !value_is_list(left)))
        return reject_operands(render, "+", left, right);
    if (value_is_list(left)) {
        JinjaValue list = value_container(render, left->kind);
        extend(render, list, left);
        extend(render, list, right);
        return list;
    }
    if (!left->markup && !right->markup)
        return concatenate(render, left, right);
    JinjaObject sum =
        *concatenate(render, value_to_markup(render, left), value_to_markup(render, right));
    sum.markup = true;
    return value_new(render, sum);
}

static JinjaValue repeat(Render *render, JinjaValue sequence, JinjaValue times)
{
    if (!value_is_integer(times) || (sequence->kind != VALUE_STRING && !value_is_list(sequence)))
        return reject_operands(render, "*", sequence, times);
    if (value_is_list(sequence)) {
        JinjaValue list = value_container(render, sequence->kind);
        for (int64_t i = 0; i < times->integer && render_step(render, 1); i++)
            extend(render, list, sequence);
        return list;
    }
    GString *text = g_string_new(NULL);
    for (int64_t i = 0; i < times->integer && !render->error; i++)
        print_value(render, text, sequence);
    return value_take_string(render, text);
}

JinjaValue value_arithmetic(Render *render, const char *symbol, JinjaValue left, JinjaValue right)
{
    if (g_str_equal(symbol, "~"))
        return concatenate(render, left, right);
    if (value_is_number(left) && value_is_number(right))
        return number_arithmetic(render, symbol, left, right);
    if (g_str_equal(symbol, "+"))
        return add(render, left, right);
    if (g_str_equal(symbol, "*"))
        return value_is_integer(left) ? repeat(render, right, left) : repeat(render, left, right);
    if (g_str_equal(symbol, "%") && left->kind == VALUE_STRING)
        return string_percent(render, left, right);
    return reject_operands(render, symbol, left, right);
}

#define SIGN_OF_DIFFERENCE(a, b) (((a) > (b)) - ((a) < (b)))

/* Like strcmp. UTF-8's bytes sort as its code points do. */
static int order(Render *render, JinjaValue left, JinjaValue right)
{
    if (value_is_integer(left) && value_is_integer(right))
        return SIGN_OF_DIFFERENCE(left->integer, right->integer);
    if (value_is_number(left) && value_is_number(right))
        return SIGN_OF_DIFFERENCE(value_real(left), value_real(right));
    if (left->kind == VALUE_STRING && right->kind == VALUE_STRING) {
        size_t shared = MIN(left->length, right->length);
        int result = render_scan(render, shared) ? memcmp(left->text, right->text, shared) : 0;
        return result ? result : SIGN_OF_DIFFERENCE(left->length, right->length);
    }
    if (!value_is_list(left) || left->kind != right->kind)
        reject_operands(render, "<", left, right);
    if (!render_descend(render))
        return 0;
    size_t shared = MIN(value_count(left), value_count(right)), i = 0;
    while (i < shared && value_equal(render, value_at(left, i), value_at(right, i)))
        i++;
    int result = i < shared ? order(render, value_at(left, i), value_at(right, i))
                            : SIGN_OF_DIFFERENCE(value_count(left), value_count(right));
    render->depth--;
    return result;
}

static bool contains(Render *render, JinjaValue container, JinjaValue item)
{
    if (container->kind == VALUE_STRING) {
        if (item->kind != VALUE_STRING)
            reject_operands(render, "in", item, container);
        return render_scan(render, container->length) &&
               memmem(container->text, container->length, item->text, item->length);
    }
    JinjaValue items = value_iterate(render, container);
    for (size_t i = 0; i < value_count(items) && !render->error; i++)
        if (value_equal(render, value_at(items, i), item))
            return true;
    return false;
}

bool value_compare(Render *render, const char *symbol, JinjaValue left, JinjaValue right)
{
    switch (*symbol) {
    case '=':
        return value_equal(render, left, right);
    case '!':
        return !value_equal(render, left, right);
    case 'i':
        return contains(render, right, left);
    case 'n':
        return !contains(render, right, left);
    default: {
        int result = order(render, left, right);
        if (result == 0)
            return symbol[1] == '=';
        return (result < 0) == (*symbol == '<');
    }
    }
}

typedef struct {
    Render *render;
    bool reverse;
} JinjaSort;

static int order_pairs(const void *first, const void *second, void *context)
{
    const JinjaSort *sorting = context;
    JinjaValue left = value_at(*(const JinjaValue *)first, 0),
               right = value_at(*(const JinjaValue *)second, 0);
    if (!render_step(sorting->render, 1))
        return 0;
    return sorting->reverse ? order(sorting->render, right, left)
                            : order(sorting->render, left, right);
}

JinjaValue value_sort(Render *render, JinjaValue items, JinjaValue keys, bool reverse)
{
    JinjaValue sorted = value_container(render, VALUE_LIST);
    for (size_t i = 0; i < value_count(items) && !render->error; i++)
        value_append(render, sorted, value_pair(render, value_at(keys, i), value_at(items, i)));
    g_ptr_array_sort_with_data(sorted->items, order_pairs, &(JinjaSort){render, reverse});
    for (size_t i = 0; i < value_count(sorted); i++)
        sorted->items->pdata[i] = (void *)value_at(value_at(sorted, i), 1);
    return sorted;
}

/* NULL if there is no such attribute. */
static JinjaValue loop_attribute(Render *render, JinjaValue loop, const char *name)
{
    int64_t index = loop->integer, count = (int64_t)value_count(loop);
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {{"index0", index},
                   {"index", index + 1},
                   {"length", count},
                   {"revindex", count - index},
                   {"revindex0", count - index - 1},
                   {"depth", 1},
                   {"depth0", 0}};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        if (g_str_equal(name, numbers[i].name))
            return value_integer(render, numbers[i].value);
    if (g_str_equal(name, "first"))
        return value_bool(index == 0);
    if (g_str_equal(name, "last"))
        return value_bool(index == count - 1);
    if (g_str_equal(name, "previtem") && index > 0)
        return value_at(loop, index - 1);
    if (g_str_equal(name, "nextitem") && index < count - 1)
        return value_at(loop, index + 1);
    return NULL;
}

JinjaValue value_attribute(Render *render, JinjaValue object, const char *name)
{
    if (object->kind == VALUE_UNDEFINED)
        return value_misused(render, "look inside", object);
    if (method_find(object, name))
        return value_new(render, (JinjaObject){VALUE_FUNCTION, .text = name, .self = object});
    JinjaValue found = NULL;
    if (object->kind == VALUE_DICT || object->kind == VALUE_NAMESPACE)
        found = value_get_named(render, object, name);
    else if (object->kind == VALUE_LOOP)
        found = loop_attribute(render, object, name);
    return found ? found : value_new(render, (JinjaObject){VALUE_UNDEFINED, .text = name});
}

/* `count` characters of a string, from the one at `first`. */
static JinjaValue substring(Render *render, JinjaValue string, int64_t first, int64_t count)
{
    if (!render_scan(render, string->length))
        return string;
    const char *start = g_utf8_offset_to_pointer(string->text, first);
    return value_string(render, start, (size_t)(g_utf8_offset_to_pointer(start, count) - start));
}

JinjaValue value_item(Render *render, JinjaValue object, JinjaValue key)
{
    if (object->kind == VALUE_UNDEFINED)
        return value_misused(render, "look inside", object);
    JinjaValue found = object->kind == VALUE_DICT ? value_get(render, object, key) : NULL;
    if (found)
        return found;
    if (key->kind == VALUE_STRING)
        return value_attribute(render, object, key->text);
    if (!value_is_integer(key) || (object->kind != VALUE_STRING && !value_is_list(object)))
        return &value_undefined;
    int64_t count = (int64_t)value_length(render, object);
    int64_t index = key->integer < 0 ? key->integer + count : key->integer;
    if (index < 0 || index >= count)
        return &value_undefined;
    return value_is_list(object) ? value_at(object, index) : substring(render, object, index, 1);
}

/* Going backwards, the bounds run from -1 to count - 1. */
static int64_t slice_bound(JinjaValue bound, int64_t absent, int64_t count, bool backwards)
{
    if (bound->kind == VALUE_NONE)
        return absent;
    int64_t index = bound->integer < 0 ? bound->integer + count : bound->integer;
    return CLAMP(index, -(int64_t)backwards, count - backwards);
}

JinjaValue value_slice(Render *render, JinjaValue object, JinjaValue start, JinjaValue stop,
                       JinjaValue step)
{
    if (object->kind != VALUE_STRING && !value_is_list(object))
        return value_misused(render, "slice", object);
    const JinjaValue bounds[] = {start, stop, step};
    for (size_t i = 0; i < G_N_ELEMENTS(bounds); i++)
        if (bounds[i]->kind != VALUE_NONE && !value_is_integer(bounds[i]))
            return value_misused(render, "bound a slice with", bounds[i]);
    int64_t count = (int64_t)value_length(render, object);
    int64_t stride = step->kind == VALUE_NONE ? 1 : CLAMP(step->integer, -count - 1, count + 1);
    if (stride == 0)
        return render_reject(render, "a slice's step cannot be zero");
    bool backwards = stride < 0;
    int64_t first = slice_bound(start, backwards ? count - 1 : 0, count, backwards);
    int64_t end = slice_bound(stop, backwards ? -1 : count, count, backwards);
    if (object->kind == VALUE_STRING && stride == 1)
        return substring(render, object, first, MAX(end - first, 0));

    JinjaValue items = value_iterate(render, object);
    JinjaValue slice = value_container(render, value_is_list(object) ? object->kind : VALUE_LIST);
    for (int64_t i = first; (backwards ? i > end : i < end) && !render->error; i += stride)
        value_append(render, slice, value_at(items, i));
    return value_is_list(object) ? slice : string_join(render, value_word(render, ""), slice);
}
