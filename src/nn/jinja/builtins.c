/* Arguments, the global functions, and the methods of all but strings. */
#include "nn/jinja/builtins.h"

#include "nn/jinja/print.h"

BuiltinFunction *builtin_find(const Builtin *table, const char *name)
{
    while (table->name && !g_str_equal(table->name, name))
        table++;
    return table->run;
}

JinjaValue call_argument(const JinjaCall *call, size_t index, const char *keyword,
                         JinjaValue absent)
{
    if (index < value_count(call->positional))
        return value_at(call->positional, index);
    JinjaValue named = keyword ? value_get_named(call->render, call->keywords, keyword) : NULL;
    return named ? named : absent;
}

int64_t call_integer(const JinjaCall *call, size_t index, const char *keyword, int64_t absent)
{
    JinjaValue value = call_argument(call, index, keyword, &value_none);
    if (value_is_integer(value))
        return value->integer;
    if (value->kind != VALUE_NONE)
        render_reject(call->render, "'%s' takes an int, not %s", call->name, value_type(value));
    return absent;
}

JinjaValue call_string(const JinjaCall *call, size_t index, const char *keyword, JinjaValue absent)
{
    JinjaValue value = call_argument(call, index, keyword, &value_none);
    if (value->kind == VALUE_STRING)
        return value;
    if (value->kind != VALUE_NONE)
        render_reject(call->render, "'%s' takes a str, not %s", call->name, value_type(value));
    return absent;
}

bool call_flag(const JinjaCall *call, size_t index, const char *keyword)
{
    return value_is_true(call_argument(call, index, keyword, &value_none));
}

static JinjaValue function_range(const JinjaCall *call)
{
    enum { MAX_RANGE = 100000 }; /* as in Jinja's sandbox */
    Render *render = call->render;
    bool has_start = value_count(call->positional) > 1;
    int64_t next = has_start ? call_integer(call, 0, NULL, 0) : 0;
    int64_t stop = call_integer(call, has_start, NULL, 0), step = call_integer(call, 2, NULL, 1);
    if (step == 0)
        return render_reject(render, "a range's step cannot be zero");
    JinjaValue list = value_container(render, VALUE_LIST);
    while ((step > 0 ? next < stop : next > stop) && !render->error) {
        if (value_count(list) == MAX_RANGE)
            return render_unsupported(render, "a range goes past the limit of %d", MAX_RANGE);
        value_append(render, list, value_integer(render, next));
        if (__builtin_add_overflow(next, step, &next))
            break;
    }
    return list;
}

/* dict and namespace: from a dict or from pairs, and then from the keywords. */
static JinjaValue function_dict(const JinjaCall *call)
{
    Render *render = call->render;
    bool is_dict = call_is(call, "dict");
    JinjaValue dict = value_container(render, is_dict ? VALUE_DICT : VALUE_NAMESPACE);
    const JinjaValue sources[] = {call_argument(call, 0, NULL, &value_undefined), call->keywords};
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        JinjaValue pairs = sources[i]->kind == VALUE_DICT ? value_pairs(render, sources[i])
                                                          : value_iterate(render, sources[i]);
        for (size_t j = 0; j < value_count(pairs) && !render->error; j++) {
            JinjaValue pair = value_iterate(render, value_at(pairs, j));
            if (value_count(pair) != 2)
                return render_reject(render, "'%s' takes pairs of a key and a value", call->name);
            value_put(render, dict, value_at(pair, 0), value_at(pair, 1));
        }
    }
    return dict;
}

static JinjaValue function_raise_exception(const JinjaCall *call)
{
    JinjaValue message = call_argument(call, 0, "message", &value_undefined);
    return render_reject(call->render, "%.300s", value_to_string(call->render, message)->text);
}

/* The date is fixed and in English, so that the same data always gives the same tokens. */
static JinjaValue function_strftime_now(const JinjaCall *call)
{
    enum { MAX_FORMAT_BYTES = 256 };
    static const char *const names[][2] = {
        {"%A", "Wednesday"}, {"%a", "Wed"}, {"%B", "January"}, {"%b", "Jan"}, {"%p", "PM"}};
    JinjaValue given = call_string(call, 0, "format", value_word(call->render, ""));
    g_autofree char *date = NULL;
    if (given->length <= MAX_FORMAT_BYTES && render_step(call->render, given->length)) {
        g_autoptr(GString) format = g_string_new(given->text);
        for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
            g_string_replace(format, names[i][0], names[i][1], 0);
        g_autoptr(GDateTime) now = g_date_time_new_utc(2025, 1, 15, 12, 0, 0);
        date = g_date_time_format(now, format->str);
    }
    if (!date)
        return render_unsupported(call->render, "the date format '%.40s' is not supported",
                                  given->text);
    return value_take_string(call->render, g_string_new(date));
}

static JinjaValue unsupported(const JinjaCall *call)
{
    return render_unsupported(call->render, "'%s' is not supported", call->name);
}

BuiltinFunction *function_find(const char *name)
{
    static const Builtin functions[] = {{"range", function_range},
                                        {"dict", function_dict},
                                        {"namespace", function_dict},
                                        {"raise_exception", function_raise_exception},
                                        {"strftime_now", function_strftime_now},
                                        {"cycler", unsupported},
                                        {"joiner", unsupported},
                                        {"lipsum", unsupported},
                                        {0}};
    return builtin_find(functions, name);
}

static JinjaValue dict_get(const JinjaCall *call)
{
    JinjaValue found =
        value_get(call->render, call->self, call_argument(call, 0, NULL, &value_none));
    return found ? found : call_argument(call, 1, NULL, &value_none);
}

/* items, keys and values */
static JinjaValue dict_view(const JinjaCall *call)
{
    if (call_is(call, "items"))
        return value_pairs(call->render, call->self);
    GPtrArray *items = call_is(call, "keys") ? call->self->keys : call->self->items;
    return value_new(call->render, (JinjaObject){VALUE_LIST, .items = items});
}

/* Nothing can change the original. */
static JinjaValue container_copy(const JinjaCall *call)
{
    return call->self;
}

/* count and index */
static JinjaValue list_search(const JinjaCall *call)
{
    Render *render = call->render;
    bool counts = call_is(call, "count");
    JinjaValue wanted = call_argument(call, 0, NULL, &value_none);
    int64_t matches = 0;
    for (size_t i = 0; i < value_count(call->self) && !render->error; i++) {
        matches += value_equal(render, value_at(call->self, i), wanted);
        if (matches > 0 && !counts)
            return value_integer(render, (int64_t)i);
    }
    return counts ? value_integer(render, matches) : render_reject(render, "no such item");
}

static JinjaValue loop_cycle(const JinjaCall *call)
{
    size_t count = value_count(call->positional);
    if (count == 0)
        return render_reject(call->render, "'cycle' needs values");
    return value_at(call->positional, (size_t)call->self->integer % count);
}

BuiltinFunction *method_find(JinjaValue object, const char *name)
{
    static const Builtin dict_methods[] = {{"get", dict_get},        {"items", dict_view},
                                           {"keys", dict_view},      {"values", dict_view},
                                           {"copy", container_copy}, {0}};
    static const Builtin list_methods[] = {
        {"count", list_search}, {"index", list_search}, {"copy", container_copy}, {0}};
    static const Builtin loop_methods[] = {{"cycle", loop_cycle}, {"changed", unsupported}, {0}};
    switch (object->kind) {
    case VALUE_STRING:
        return builtin_find(string_methods, name);
    case VALUE_DICT:
        return builtin_find(dict_methods, name);
    case VALUE_LIST:
    case VALUE_TUPLE:
        return builtin_find(list_methods, name);
    case VALUE_LOOP:
        return builtin_find(loop_methods, name);
    default:
        return NULL;
    }
}

bool method_is_known(const char *name)
{
    for (JinjaObject object = {0}; object.kind <= VALUE_FUNCTION; object.kind++)
        if (method_find(&object, name))
            return true;
    return false;
}
