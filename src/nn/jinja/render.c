/* Walks a parsed template: evaluates its expressions, and runs its statements. */
#include "nn/jinja/builtins.h"
#include "nn/jinja/operators.h"
#include "nn/jinja/print.h"
#include "nn/jinja/syntax.h"

typedef struct JinjaBinding JinjaBinding;
struct JinjaBinding {
    const char *name;
    JinjaValue value;
    JinjaBinding *next;
};

/* Each iteration of a loop, call of a macro and captured block has its own scope.
 * An `if` has none. */
struct JinjaScope {
    JinjaScope *parent;
    JinjaBinding *bindings;
};

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;

static JinjaValue evaluate(Render *render, JinjaScope *scope, const Syntax *node);
static Flow execute(Render *render, JinjaScope *scope, const Syntax *node, GString *output);

static JinjaScope *scope_new(Render *render, JinjaScope *parent)
{
    JinjaScope *scope = render_allocate(render, sizeof *scope);
    scope->parent = parent;
    return scope;
}

static JinjaBinding *find_binding(Render *render, const JinjaScope *scope, const char *name)
{
    size_t passed = 0;
    JinjaBinding *binding = scope->bindings;
    for (; binding && !g_str_equal(binding->name, name); binding = binding->next)
        passed++;
    render_scan(render, passed);
    return binding;
}

static void bind(Render *render, JinjaScope *scope, const char *name, JinjaValue value)
{
    JinjaBinding *binding = find_binding(render, scope, name);
    if (!binding) {
        binding = render_allocate(render, sizeof *binding);
        *binding = (JinjaBinding){.name = name, .next = scope->bindings};
        scope->bindings = binding;
    }
    binding->value = value;
}

static JinjaValue look_up(Render *render, const JinjaScope *scope, const char *name)
{
    for (; scope; scope = scope->parent) {
        const JinjaBinding *binding = find_binding(render, scope, name);
        if (binding)
            return binding->value;
    }
    ValueKind kind = function_find(name) ? VALUE_FUNCTION : VALUE_UNDEFINED;
    return value_new(render, (JinjaObject){kind, .text = name});
}

static JinjaValue evaluate_child(Render *render, JinjaScope *scope, const Syntax *node,
                                 size_t index)
{
    const Syntax *child = syntax_child(node, index);
    return child ? evaluate(render, scope, child) : &value_none;
}

/* The output of a body, as a string. */
static JinjaValue capture(Render *render, JinjaScope *scope, const Syntax *body)
{
    GString *output = g_string_new(NULL);
    execute(render, scope, body, output);
    return value_take_string(render, output);
}

static JinjaValue call_macro(JinjaValue macro, const JinjaCall *call)
{
    Render *render = call->render;
    const Syntax *definition = macro->macro;
    JinjaScope *scope = scope_new(render, macro->scope);
    size_t unused = value_count(call->positional) + value_count(call->keywords);
    for (size_t i = 1; i < definition->children->len && render_step(render, 1); i++) {
        const Syntax *parameter = syntax_child(definition, i);
        JinjaValue value = call_argument(call, i - 1, parameter->name, NULL);
        if (value)
            unused--;
        else if (syntax_child(parameter, 0))
            value = evaluate_child(render, scope, parameter, 0);
        else
            value = value_new(render, (JinjaObject){VALUE_UNDEFINED, .text = parameter->name});
        bind(render, scope, parameter->name, value);
    }
    if (unused > 0)
        return render_unsupported(render,
                                  "the macro '%s' gets arguments that it does not name, and "
                                  "varargs and kwargs are not supported",
                                  definition->name);
    return capture(render, scope, syntax_child(definition, 0));
}

/* A call, a filter or a test. */
static JinjaValue evaluate_call(Render *render, JinjaScope *scope, const Syntax *node)
{
    JinjaValue first = evaluate_child(render, scope, node, 0);
    JinjaCall call = {render, node->name, first, value_container(render, VALUE_LIST),
                      value_container(render, VALUE_DICT)};
    for (size_t i = 1; i < node->children->len && !render->error; i++) {
        const Syntax *argument = syntax_child(node, i);
        if (argument->kind == SYNTAX_KEYWORD)
            value_put(render, call.keywords, value_word(render, argument->name),
                      evaluate_child(render, scope, argument, 0));
        else
            value_append(render, call.positional, evaluate(render, scope, argument));
    }
    if (render->error)
        return &value_undefined;
    if (node->kind == SYNTAX_FILTER)
        return filter_apply(&call);
    if (node->kind == SYNTAX_TEST)
        return test_apply(&call);
    if (first->kind == VALUE_MACRO)
        return call_macro(first, &call);
    if (first->kind == VALUE_UNDEFINED && first->text && !method_is_known(first->text))
        return render_unsupported(render, "the function or method '%s' is not supported",
                                  first->text);
    if (first->kind != VALUE_FUNCTION)
        return value_misused(render, "call", first);
    call.name = first->text;
    call.self = first->self;
    return (call.self ? method_find(call.self, call.name) : function_find(call.name))(&call);
}

static JinjaValue evaluate_container(Render *render, JinjaScope *scope, const Syntax *node,
                                     ValueKind kind)
{
    JinjaValue container = value_container(render, kind);
    for (size_t i = 0; i < node->children->len && !render->error; i++) {
        JinjaValue item = evaluate_child(render, scope, node, i);
        if (kind == VALUE_DICT)
            value_put(render, container, item, evaluate_child(render, scope, node, ++i));
        else
            value_append(render, container, item);
    }
    return container;
}

/* a < b < c means a < b and b < c. */
static JinjaValue evaluate_comparison(Render *render, JinjaScope *scope, const Syntax *node)
{
    JinjaValue left = evaluate_child(render, scope, node, 0);
    for (size_t i = 1; i < node->children->len && !render->error; i++) {
        const Syntax *link = syntax_child(node, i);
        JinjaValue right = evaluate_child(render, scope, link, 0);
        if (!value_compare(render, link->name, left, right))
            return value_bool(false);
        left = right;
    }
    return value_bool(true);
}

/* The kinds that start by evaluating their first child. */
static JinjaValue evaluate_operator(Render *render, JinjaScope *scope, const Syntax *node)
{
    JinjaValue first = evaluate_child(render, scope, node, 0);
    switch (node->kind) {
    case SYNTAX_ATTRIBUTE:
        return value_attribute(render, first, node->name);
    case SYNTAX_ITEM:
        return value_item(render, first, evaluate_child(render, scope, node, 1));
    case SYNTAX_SLICE: {
        JinjaValue start = evaluate_child(render, scope, node, 1);
        JinjaValue stop = evaluate_child(render, scope, node, 2);
        return value_slice(render, first, start, stop, evaluate_child(render, scope, node, 3));
    }
    case SYNTAX_NOT:
        return value_bool(!value_is_true(first));
    case SYNTAX_AND:
        return value_is_true(first) ? evaluate_child(render, scope, node, 1) : first;
    case SYNTAX_OR:
        return value_is_true(first) ? first : evaluate_child(render, scope, node, 1);
    default:
        return value_arithmetic(render, node->name, first, evaluate_child(render, scope, node, 1));
    }
}

static JinjaValue evaluate_kind(Render *render, JinjaScope *scope, const Syntax *node)
{
    switch (node->kind) {
    case SYNTAX_CONSTANT:
        return &node->constant;
    case SYNTAX_VARIABLE:
        return look_up(render, scope, node->name);
    case SYNTAX_LIST:
        return evaluate_container(render, scope, node, VALUE_LIST);
    case SYNTAX_TUPLE:
        return evaluate_container(render, scope, node, VALUE_TUPLE);
    case SYNTAX_DICT:
        return evaluate_container(render, scope, node, VALUE_DICT);
    case SYNTAX_CALL:
    case SYNTAX_FILTER:
    case SYNTAX_TEST:
        return evaluate_call(render, scope, node);
    case SYNTAX_COMPARISON:
        return evaluate_comparison(render, scope, node);
    case SYNTAX_CONDITIONAL:
        if (value_is_true(evaluate_child(render, scope, node, 1)))
            return evaluate_child(render, scope, node, 0);
        return syntax_child(node, 2) ? evaluate_child(render, scope, node, 2) : &value_undefined;
    case SYNTAX_BODY:
        return capture(render, scope_new(render, scope), node);
    default:
        return evaluate_operator(render, scope, node);
    }
}

static JinjaValue evaluate(Render *render, JinjaScope *scope, const Syntax *node)
{
    if (!render_descend(render))
        return &value_undefined;
    render->line = node->line;
    JinjaValue value = evaluate_kind(render, scope, node);
    render->depth--;
    return value;
}

static void assign(Render *render, JinjaScope *scope, const Syntax *target, JinjaValue value)
{
    if (target->kind == SYNTAX_VARIABLE) {
        bind(render, scope, target->name, value);
    } else if (target->kind == SYNTAX_ATTRIBUTE) {
        JinjaValue object = evaluate_child(render, scope, target, 0);
        if (object->kind == VALUE_NAMESPACE)
            value_put(render, object, value_word(render, target->name), value);
        else
            value_misused(render, "set an attribute of", object);
    } else {
        JinjaValue items = value_iterate(render, value);
        if (value_count(items) != target->children->len)
            render_reject(render, "cannot unpack %zu values into %u names", value_count(items),
                          target->children->len);
        for (size_t i = 0; i < value_count(items) && render_step(render, 1); i++)
            assign(render, scope, syntax_child(target, i), value_at(items, i));
    }
}

static Flow execute_for(Render *render, JinjaScope *scope, const Syntax *node, GString *output)
{
    const Syntax *target = syntax_child(node, 0), *condition = syntax_child(node, 2);
    JinjaValue items = value_iterate(render, evaluate_child(render, scope, node, 1));
    if (condition) {
        JinjaValue kept = value_container(render, VALUE_LIST);
        JinjaScope *trial = scope_new(render, scope);
        for (size_t i = 0; i < value_count(items) && !render->error; i++) {
            assign(render, trial, target, value_at(items, i));
            if (value_is_true(evaluate(render, trial, condition)))
                value_append(render, kept, value_at(items, i));
        }
        items = kept;
    }
    for (size_t i = 0; i < value_count(items) && !render->error; i++) {
        JinjaScope *iteration = scope_new(render, scope);
        JinjaObject loop = {VALUE_LOOP, .integer = (int64_t)i, .items = items->items};
        bind(render, iteration, "loop", value_new(render, loop));
        assign(render, iteration, target, value_at(items, i));
        if (execute(render, iteration, syntax_child(node, 3), output) == FLOW_BREAK)
            break;
    }
    if (value_count(items) == 0 && syntax_child(node, 4))
        return execute(render, scope_new(render, scope), syntax_child(node, 4), output);
    return FLOW_ON;
}

static Flow execute(Render *render, JinjaScope *scope, const Syntax *node, GString *output)
{
    if (!render_descend(render))
        return FLOW_BREAK;
    Flow flow = FLOW_ON;
    switch (node->kind) {
    case SYNTAX_BODY:
        for (size_t i = 0; i < node->children->len && flow == FLOW_ON; i++)
            flow = execute(render, scope, syntax_child(node, i), output);
        break;
    case SYNTAX_IF:
        for (size_t i = 0; i < node->children->len && !render->error; i += 2) {
            if (!syntax_child(node, i) || value_is_true(evaluate_child(render, scope, node, i))) {
                flow = execute(render, scope, syntax_child(node, i + 1), output);
                break;
            }
        }
        break;
    case SYNTAX_FOR:
        flow = execute_for(render, scope, node, output);
        break;
    case SYNTAX_SET:
        assign(render, scope, syntax_child(node, 0), evaluate_child(render, scope, node, 1));
        break;
    case SYNTAX_MACRO:
        bind(render, scope, node->name,
             value_new(render, (JinjaObject){VALUE_MACRO, .macro = node, .scope = scope}));
        break;
    case SYNTAX_BREAK:
        flow = FLOW_BREAK;
        break;
    case SYNTAX_CONTINUE:
        flow = FLOW_CONTINUE;
        break;
    default:
        print_value(render, output, evaluate_child(render, scope, node, 0));
    }
    render->depth--;
    return flow;
}

bool jinja_render(const Jinja *template, const json_t *variables, GString *output, GError **error)
{
    Render render;
    render_init(&render);
    JinjaScope *scope = scope_new(&render, NULL);
    const char *name;
    json_t *variable;
    json_object_foreach ((json_t *)variables, name, variable)
        bind(&render, scope, name, value_from_json(&render, variable));
    JinjaValue text = capture(&render, scope, template->body);
    bool done = !render.error;
    if (done)
        g_string_append_len(output, text->text, (gssize)text->length);
    else
        g_propagate_error(error, g_steal_pointer(&render.error));
    render_clear(&render);
    return done;
}
