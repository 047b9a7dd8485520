/* Jinja's tests, as in `x is defined`. */
#include "nn/jinja/builtins.h"
#include "nn/jinja/operators.h"
#include "nn/jinja/print.h"

#define KIND(name) (1U << VALUE_##name)
/* An undefined value has a length and items, all empty. */
#define SEQUENCES (KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT) | KIND(UNDEFINED))

static const struct {
    const char *name;
    unsigned kinds;
} type_tests[] = {
    {"boolean", KIND(BOOL)},
    {"callable", KIND(MACRO) | KIND(FUNCTION) | KIND(LOOP) | KIND(UNDEFINED)},
    {"defined", ~KIND(UNDEFINED)},
    {"float", KIND(FLOAT)},
    {"integer", KIND(INTEGER)},
    {"iterable", SEQUENCES | KIND(GENERATOR) | KIND(LOOP)},
    {"mapping", KIND(DICT)},
    {"none", KIND(NONE)},
    {"number", KIND(BOOL) | KIND(INTEGER) | KIND(FLOAT)},
    {"sequence", SEQUENCES},
    {"string", KIND(STRING)},
    {"undefined", KIND(UNDEFINED)},
};

/* An operator, and the tests' other names for it. */
static const char *const comparisons[][4] = {{"==", "eq", "equalto"},
                                             {"!=", "ne"},
                                             {"<", "lt", "lessthan"},
                                             {"<=", "le"},
                                             {">", "gt", "greaterthan"},
                                             {">=", "ge"},
                                             {"in"}};

static JinjaValue leaves_remainder(const JinjaCall *call, JinjaValue divisor, int64_t remainder)
{
    Render *render = call->render;
    JinjaValue rest = value_arithmetic(render, "%", call->self, divisor);
    return value_bool(value_equal(render, rest, value_integer(render, remainder)));
}

/* Python's `is`. Equal constants are one object there. */
static bool is_same(Render *render, JinjaValue left, JinjaValue right)
{
    bool is_constant = left->kind == VALUE_NONE || value_is_integer(left);
    return left == right ||
           (is_constant && left->kind == right->kind && value_equal(render, left, right));
}

JinjaValue test_apply(const JinjaCall *call)
{
    Render *render = call->render;
    const char *name = call->name;
    JinjaValue self = call->self, other = call_argument(call, 0, NULL, &value_undefined);
    for (size_t i = 0; i < G_N_ELEMENTS(type_tests); i++)
        if (g_str_equal(name, type_tests[i].name))
            return value_bool(type_tests[i].kinds & (1U << self->kind));
    for (size_t i = 0; i < G_N_ELEMENTS(comparisons); i++)
        if (g_strv_contains(comparisons[i], name))
            return value_bool(value_compare(render, comparisons[i][0], self, other));
    if (call_is(call, "true") || call_is(call, "false"))
        return value_bool(is_same(render, self, value_bool(call_is(call, "true"))));
    if (call_is(call, "sameas"))
        return value_bool(is_same(render, self, other));
    if (call_is(call, "odd") || call_is(call, "even"))
        return leaves_remainder(call, value_integer(render, 2), call_is(call, "odd"));
    if (call_is(call, "divisibleby"))
        return leaves_remainder(call, other, 0);
    if (call_is(call, "lower") || call_is(call, "upper")) {
        JinjaCall method = *call;
        method.name = call_is(call, "lower") ? "islower" : "isupper";
        method.self = value_to_string(render, self);
        return builtin_find(string_methods, method.name)(&method);
    }
    return render_unsupported(render, "the test '%s' is not supported", name);
}
