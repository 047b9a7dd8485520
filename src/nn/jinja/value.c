#include "nn/jinja/value.h"

#include <string.h>

/* For one rendering. A template comes with a downloaded model, and may do anything. */
enum {
    MAX_STEPS = 20000000,
    MAX_DEPTH = 400,
    MAX_STRING_BYTES = 32 << 20,
    MAX_TOTAL_BYTES = 256 << 20,
    BYTES_PER_STEP = 16
};

const JinjaObject value_undefined = {.kind = VALUE_UNDEFINED}, value_none = {.kind = VALUE_NONE};

void render_init(Render *render)
{
    *render = (Render){.blocks = g_ptr_array_new_with_free_func(g_free),
                       .arrays = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref),
                       .line = 1};
}

void render_clear(Render *render)
{
    g_ptr_array_unref(render->blocks);
    g_ptr_array_unref(render->arrays);
    g_clear_error(&render->error);
}

JinjaValue render_fail(Render *render, JinjaError code, const char *format, ...)
{
    if (render->error)
        return &value_undefined;
    va_list arguments;
    va_start(arguments, format);
    render->error = g_error_new_valist(JINJA_ERROR, (int)code, format, arguments);
    va_end(arguments);
    g_prefix_error(&render->error, "line %u: ", render->line);
    return &value_undefined;
}

bool render_step(Render *render, size_t steps)
{
    render->steps += MIN(steps, (size_t)MAX_STEPS + 1);
    if (render->steps > MAX_STEPS)
        render_unsupported(render, "the work goes past the limit of %d steps", MAX_STEPS);
    return !render->error;
}

bool render_scan(Render *render, size_t bytes)
{
    return render_step(render, 1 + bytes / BYTES_PER_STEP);
}

bool render_descend(Render *render)
{
    if (render->depth >= MAX_DEPTH)
        render_unsupported(render, "nesting goes past the limit of %d levels", MAX_DEPTH);
    if (!render_step(render, 1))
        return false;
    render->depth++;
    return true;
}

static bool reserve(Render *render, size_t bytes)
{
    render->bytes += bytes;
    if (render->bytes > MAX_TOTAL_BYTES)
        render_unsupported(render, "the values go past the limit of %s",
                           text_bytes(MAX_TOTAL_BYTES).text);
    return !render->error;
}

void *render_allocate(Render *render, size_t size)
{
    enum { BOOKKEEPING = 24 }; /* malloc's, and the pointer in `blocks` */
    reserve(render, size + BOOKKEEPING);
    void *block = g_malloc0(size);
    g_ptr_array_add(render->blocks, block);
    return block;
}

void render_append(Render *render, GString *text, const char *more, size_t length)
{
    if (text->len + length > MAX_STRING_BYTES)
        render_unsupported(render, "the text runs past the limit of %s",
                           text_bytes(MAX_STRING_BYTES).text);
    if (render_scan(render, length))
        g_string_append_len(text, more, (gssize)length);
}

JinjaValue value_new(Render *render, JinjaObject value)
{
    return memcpy(render_allocate(render, sizeof value), &value, sizeof value);
}

JinjaValue value_bool(bool truth)
{
    static const JinjaObject truths[] = {{VALUE_BOOL, .integer = 0}, {VALUE_BOOL, .integer = 1}};
    return &truths[truth];
}

JinjaValue value_integer(Render *render, int64_t integer)
{
    return value_new(render, (JinjaObject){VALUE_INTEGER, .integer = integer});
}

JinjaValue value_float(Render *render, double real)
{
    return value_new(render, (JinjaObject){VALUE_FLOAT, .real = real});
}

JinjaValue value_string(Render *render, const char *text, size_t length)
{
    if (render->error)
        return value_word(render, "");
    char *copy = memcpy(render_allocate(render, length + 1), text, length);
    return value_new(render, (JinjaObject){VALUE_STRING, .text = copy, .length = length});
}

JinjaValue value_word(Render *render, const char *text)
{
    return value_new(render, (JinjaObject){VALUE_STRING, .text = text, .length = strlen(text)});
}

JinjaValue value_take_string(Render *render, GString *text)
{
    JinjaValue value = value_string(render, text->str, text->len);
    g_string_free(text, TRUE);
    return value;
}

static GPtrArray *array_new(Render *render)
{
    enum { SMALLEST_ARRAY_BYTES = 192 };
    reserve(render, SMALLEST_ARRAY_BYTES);
    GPtrArray *array = g_ptr_array_new();
    g_ptr_array_add(render->arrays, array);
    return array;
}

JinjaValue value_container(Render *render, ValueKind kind)
{
    JinjaObject container = {kind, .items = array_new(render)};
    if (kind == VALUE_DICT || kind == VALUE_NAMESPACE)
        container.keys = array_new(render);
    return value_new(render, container);
}

JinjaValue value_pair(Render *render, JinjaValue first, JinjaValue second)
{
    JinjaValue pair = value_container(render, VALUE_TUPLE);
    value_append(render, pair, first);
    value_append(render, pair, second);
    return pair;
}

/* Strings are borrowed from the JSON. */
JinjaValue value_from_json(Render *render, const json_t *json)
{
    if (json_is_string(json))
        return value_new(render, (JinjaObject){VALUE_STRING, .text = json_string_value(json),
                                               .length = json_string_length(json)});
    if (json_is_integer(json))
        return value_integer(render, json_integer_value(json));
    if (json_is_real(json))
        return value_float(render, json_real_value(json));
    if (json_is_boolean(json))
        return value_bool(json_is_true(json));
    if (json_is_null(json) || !render_descend(render))
        return &value_none;

    JinjaValue container = value_container(render, json_is_array(json) ? VALUE_LIST : VALUE_DICT);
    for (size_t i = 0; i < json_array_size(json); i++)
        value_append(render, container, value_from_json(render, json_array_get(json, i)));
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)json, key, member) {
        g_ptr_array_add(container->keys, (void *)value_word(render, key));
        value_append(render, container, value_from_json(render, member));
    }
    render->depth--;
    return container;
}

void value_append(Render *render, JinjaValue list, JinjaValue item)
{
    reserve(render, 2 * sizeof item); /* arrays grow by doubling */
    render_step(render, 1);
    g_ptr_array_add(list->items, (void *)item);
}

/* The key's index, or the count of keys. */
static size_t find_key(Render *render, JinjaValue dict, JinjaValue key)
{
    for (size_t i = 0; i < dict->keys->len && !render->error; i++)
        if (value_equal(render, dict->keys->pdata[i], key))
            return i;
    return dict->keys->len;
}

void value_put(Render *render, JinjaValue dict, JinjaValue key, JinjaValue item)
{
    size_t index = find_key(render, dict, key);
    if (index < dict->keys->len) {
        dict->items->pdata[index] = (void *)item;
        return;
    }
    g_ptr_array_add(dict->keys, (void *)key);
    value_append(render, dict, item);
}

JinjaValue value_get(Render *render, JinjaValue dict, JinjaValue key)
{
    size_t index = find_key(render, dict, key);
    return index < dict->keys->len ? value_at(dict, index) : NULL;
}

JinjaValue value_get_named(Render *render, JinjaValue dict, const char *name)
{
    JinjaObject key = {VALUE_STRING, .text = name, .length = strlen(name)};
    return value_get(render, dict, &key);
}

JinjaValue value_pairs(Render *render, JinjaValue dict)
{
    JinjaValue pairs = value_container(render, VALUE_LIST);
    if (dict->kind != VALUE_DICT) {
        value_misused(render, "take the items of", dict);
        return pairs;
    }
    for (size_t i = 0; i < value_count(dict) && !render->error; i++)
        value_append(render, pairs, value_pair(render, dict->keys->pdata[i], value_at(dict, i)));
    return pairs;
}

bool value_is_true(JinjaValue value)
{
    if (value_is_number(value))
        return value_real(value) != 0;
    if (value->kind == VALUE_STRING)
        return value->length > 0;
    if (value_is_list(value) || value->kind == VALUE_DICT)
        return value_count(value) > 0;
    return value->kind != VALUE_UNDEFINED && value->kind != VALUE_NONE;
}

bool value_equal(Render *render, JinjaValue left, JinjaValue right)
{
    render_step(render, 1);
    if (value_is_integer(left) && value_is_integer(right))
        return left->integer == right->integer;
    if (value_is_number(left) && value_is_number(right))
        return value_real(left) == value_real(right);
    if (left->kind != right->kind)
        return false;
    if (left->kind == VALUE_STRING)
        return left->length == right->length && render_scan(render, left->length) &&
               memcmp(left->text, right->text, left->length) == 0;
    if (!value_is_list(left) && left->kind != VALUE_DICT)
        return left == right || left->kind == VALUE_UNDEFINED || left->kind == VALUE_NONE;
    if (value_count(left) != value_count(right) || !render_descend(render))
        return false;
    bool equal = true;
    for (size_t i = 0; equal && i < value_count(left); i++) {
        JinjaValue other = left->kind == VALUE_DICT ? value_get(render, right, left->keys->pdata[i])
                                                    : value_at(right, i);
        equal = other && value_equal(render, value_at(left, i), other);
    }
    render->depth--;
    return equal;
}

JinjaValue value_iterate(Render *render, JinjaValue value)
{
    if (value_is_list(value) || value->kind == VALUE_GENERATOR)
        return value_new(render, (JinjaObject){VALUE_LIST, .items = value->items});
    if (value->kind == VALUE_DICT)
        return value_new(render, (JinjaObject){VALUE_LIST, .items = value->keys});
    JinjaValue list = value_container(render, VALUE_LIST);
    if (value->kind == VALUE_STRING) {
        const char *end = value->text + value->length;
        for (const char *at = value->text; at < end && !render->error; at = g_utf8_next_char(at))
            value_append(render, list, value_string(render, at, g_utf8_next_char(at) - at));
    } else if (value->kind != VALUE_UNDEFINED) {
        value_misused(render, "loop over", value);
    }
    return list;
}

size_t value_length(Render *render, JinjaValue value)
{
    if (value_is_list(value) || value->kind == VALUE_DICT || value->kind == VALUE_LOOP)
        return value_count(value);
    size_t characters = 0;
    if (value->kind == VALUE_STRING && render_scan(render, value->length)) {
        for (size_t i = 0; i < value->length; i++)
            characters += (value->text[i] & 0xc0) != 0x80;
    } else if (value->kind != VALUE_UNDEFINED) {
        value_misused(render, "take the length of", value);
    }
    return characters;
}

const char *value_type(JinjaValue value)
{
    static const char *const names[] = {
        [VALUE_UNDEFINED] = "undefined", [VALUE_NONE] = "None",
        [VALUE_BOOL] = "bool",           [VALUE_INTEGER] = "int",
        [VALUE_FLOAT] = "float",         [VALUE_STRING] = "str",
        [VALUE_LIST] = "list",           [VALUE_TUPLE] = "tuple",
        [VALUE_GENERATOR] = "generator", [VALUE_DICT] = "dict",
        [VALUE_LOOP] = "loop",           [VALUE_NAMESPACE] = "namespace",
        [VALUE_MACRO] = "macro",         [VALUE_FUNCTION] = "function"};
    return names[value->kind];
}

JinjaValue value_misused(Render *render, const char *use, JinjaValue value)
{
    if (value->kind == VALUE_UNDEFINED && value->text)
        return render_reject(render, "'%s' is undefined", value->text);
    return render_reject(render, "cannot %s a value of type %s", use, value_type(value));
}

bool python_is_space(gunichar character)
{
    return g_unichar_isspace(character) || character == '\v' || character == 0x85 ||
           (character >= 0x1c && character <= 0x1f);
}
