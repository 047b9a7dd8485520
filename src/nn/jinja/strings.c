/* The methods of Python's str, and its two ways to format. */
#include "nn/jinja/builtins.h"
#include "nn/jinja/operators.h"
#include "nn/jinja/print.h"

#include <string.h>

static const char *end_of(JinjaValue string)
{
    return string->text + string->length;
}

static JinjaValue between(Render *render, const char *start, const char *end)
{
    return value_string(render, start, (size_t)(end - start));
}

static JinjaValue required_string(const JinjaCall *call, size_t index)
{
    JinjaValue string = call_string(call, index, NULL, NULL);
    if (string)
        return string;
    render_reject(call->render, "'%s' takes a str", call->name);
    return value_word(call->render, "");
}

/* The first or the last place of `part` between `start` and `end`, or NULL. */
static const char *search(Render *render, const char *start, const char *end, JinjaValue part,
                          bool last)
{
    if (!last) {
        const char *found = memmem(start, (size_t)(end - start), part->text, part->length);
        const char *scanned = found ? found : end;
        return render_scan(render, (size_t)(scanned - start)) ? found : NULL;
    }
    for (ptrdiff_t i = end - start - (ptrdiff_t)part->length; i >= 0; i--) {
        if (!render_scan(render, part->length))
            break;
        if (memcmp(start + i, part->text, part->length) == 0)
            return start + i;
    }
    return NULL;
}

/* Whether a character is one of `set`, or white space if that is NULL. */
static bool is_one_of(Render *render, const char *character, JinjaValue set)
{
    if (!render_scan(render, set ? set->length : 0))
        return false;
    if (!set)
        return python_is_space(g_utf8_get_char(character));
    size_t length = (size_t)(g_utf8_next_char(character) - character);
    return memmem(set->text, set->length, character, length) != NULL;
}

static const char *skip_forward(Render *render, const char *start, const char *end, JinjaValue set)
{
    while (start < end && is_one_of(render, start, set))
        start = g_utf8_next_char(start);
    return start;
}

static const char *skip_back(Render *render, const char *start, const char *end, JinjaValue set)
{
    while (end > start && is_one_of(render, g_utf8_prev_char(end), set))
        end = g_utf8_prev_char(end);
    return end;
}

/* strip, lstrip and rstrip */
static JinjaValue method_strip(const JinjaCall *call)
{
    JinjaValue set = call_string(call, 0, "chars", NULL);
    const char *start = call->self->text, *end = end_of(call->self);
    if (!call_is(call, "rstrip"))
        start = skip_forward(call->render, start, end, set);
    if (!call_is(call, "lstrip"))
        end = skip_back(call->render, start, end, set);
    return between(call->render, start, end);
}

static JinjaValue split_at_spaces(Render *render, JinjaValue string, int64_t splits)
{
    JinjaValue words = value_container(render, VALUE_LIST);
    const char *end = end_of(string), *at = skip_forward(render, string->text, end, NULL);
    for (int64_t made = 0; at < end && !render->error; made++) {
        const char *start = at;
        while (at < end && (made == splits || !python_is_space(g_utf8_get_char(at))))
            at = g_utf8_next_char(at);
        value_append(render, words, between(render, start, at));
        at = skip_forward(render, at, end, NULL);
    }
    return words;
}

static JinjaValue reversed(Render *render, JinjaValue sequence)
{
    return value_slice(render, sequence, &value_none, &value_none, value_integer(render, -1));
}

/* With `splits` below 0, at every separator. */
static JinjaValue split(Render *render, JinjaValue string, JinjaValue separator, int64_t splits,
                        bool from_end)
{
    JinjaValue parts = value_container(render, VALUE_LIST);
    const char *start = string->text, *end = end_of(string);
    if (separator->length == 0)
        render_reject(render, "the separator is empty");
    for (int64_t made = 0; made != splits && !render->error; made++) {
        const char *found = search(render, start, end, separator, from_end);
        if (!found)
            break;
        if (from_end) {
            value_append(render, parts, between(render, found + separator->length, end));
            end = found;
        } else {
            value_append(render, parts, between(render, start, found));
            start = found + separator->length;
        }
    }
    value_append(render, parts, between(render, start, end));
    return from_end ? reversed(render, parts) : parts;
}

/* split and rsplit */
static JinjaValue method_split(const JinjaCall *call)
{
    JinjaValue separator = call_string(call, 0, "sep", NULL);
    int64_t splits = call_integer(call, 1, "maxsplit", -1);
    bool from_end = call_is(call, "rsplit");
    if (separator)
        return split(call->render, call->self, separator, splits, from_end);
    if (from_end && splits >= 0)
        return render_unsupported(call->render, "'rsplit' without a separator is not supported");
    return split_at_spaces(call->render, call->self, splits);
}

/* partition and rpartition */
static JinjaValue method_partition(const JinjaCall *call)
{
    Render *render = call->render;
    bool from_end = call_is(call, "rpartition");
    JinjaValue separator = required_string(call, 0), empty = value_word(render, "");
    JinjaValue parts = split(render, call->self, separator, 1, from_end);
    if (render->error)
        return empty;
    JinjaValue three[] = {empty, empty, empty};
    if (value_count(parts) == 1) {
        three[from_end ? 2 : 0] = call->self;
    } else {
        three[0] = value_at(parts, 0);
        three[1] = separator;
        three[2] = value_at(parts, 1);
    }
    JinjaValue tuple = value_pair(render, three[0], three[1]);
    value_append(render, tuple, three[2]);
    return tuple;
}

static JinjaValue method_splitlines(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue breaks = value_word(render, "\n\r\v\f\x1c\x1d\x1e\xc2\x85\u2028\u2029");
    bool keeps_ends = call_flag(call, 0, "keepends");
    JinjaValue lines = value_container(render, VALUE_LIST);
    const char *end = end_of(call->self);
    for (const char *at = call->self->text; at < end && !render->error;) {
        const char *start = at;
        while (at < end && !is_one_of(render, at, breaks))
            at = g_utf8_next_char(at);
        const char *line_end = at;
        if (at < end)
            at = at[0] == '\r' && at[1] == '\n' ? at + 2 : g_utf8_next_char(at);
        value_append(render, lines, between(render, start, keeps_ends ? at : line_end));
    }
    return lines;
}

JinjaValue string_join(Render *render, JinjaValue separator, JinjaValue items)
{
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < value_count(items) && render_step(render, 1); i++) {
        if (i > 0)
            print_value(render, text, separator);
        print_value(render, text, value_at(items, i));
    }
    return value_take_string(render, text);
}

static JinjaValue method_join(const JinjaCall *call)
{
    JinjaValue items = value_iterate(call->render, call_argument(call, 0, NULL, &value_none));
    return string_join(call->render, call->self, items);
}

static JinjaValue method_replace(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue old = required_string(call, 0), new = required_string(call, 1);
    if (old->length == 0)
        return render_unsupported(render, "replacing an empty string is not supported");
    int64_t max_count = call_integer(call, 2, "count", -1);
    return string_join(render, new, split(render, call->self, old, max_count, false));
}

/* The part that a method's optional `start` and `end` select. */
static JinjaValue window(const JinjaCall *call)
{
    if (value_count(call->positional) < 2)
        return call->self;
    JinjaValue part = value_slice(call->render, call->self, value_at(call->positional, 1),
                                  call_argument(call, 2, NULL, &value_none), &value_none);
    return value_to_string(call->render, part);
}

static JinjaValue method_count(const JinjaCall *call)
{
    JinjaValue parts = split(call->render, window(call), required_string(call, 0), -1, false);
    return value_integer(call->render, (int64_t)value_length(call->render, parts) - 1);
}

/* find, rfind, index and rindex */
static JinjaValue method_find_part(const JinjaCall *call)
{
    Render *render = call->render;
    JinjaValue text = window(call);
    bool last = call_is(call, "rfind") || call_is(call, "rindex");
    const char *found = search(render, text->text, end_of(text), required_string(call, 0), last);
    if (!found && g_str_has_suffix(call->name, "index"))
        return render_reject(render, "substring not found");
    if (!found)
        return value_integer(render, -1);
    JinjaValue start = value_integer(render, call_integer(call, 1, NULL, 0));
    JinjaValue skipped = value_slice(render, call->self, &value_none, start, &value_none);
    size_t index = value_length(render, skipped);
    index += value_length(render, between(render, text->text, found));
    return value_integer(render, (int64_t)index);
}

static bool has_affix(Render *render, JinjaValue string, JinjaValue affix, bool at_end)
{
    if (affix->kind != VALUE_STRING)
        value_misused(render, "match a string's end with", affix);
    if (render->error || affix->length > string->length || !render_scan(render, affix->length))
        return false;
    const char *start = at_end ? end_of(string) - affix->length : string->text;
    return memcmp(start, affix->text, affix->length) == 0;
}

/* startswith and endswith, with a string or a tuple of them */
static JinjaValue method_has_affix(const JinjaCall *call)
{
    bool at_end = call_is(call, "endswith");
    JinjaValue text = window(call), affixes = call_argument(call, 0, NULL, &value_none);
    if (affixes->kind != VALUE_TUPLE)
        return value_bool(has_affix(call->render, text, affixes, at_end));
    for (size_t i = 0; i < value_count(affixes) && render_step(call->render, 1); i++)
        if (has_affix(call->render, text, value_at(affixes, i), at_end))
            return value_bool(true);
    return value_bool(false);
}

/* removeprefix and removesuffix */
static JinjaValue method_remove_affix(const JinjaCall *call)
{
    bool at_end = call_is(call, "removesuffix");
    JinjaValue affix = required_string(call, 0), self = call->self;
    if (!has_affix(call->render, self, affix, at_end))
        return self;
    const char *start = at_end ? self->text : self->text + affix->length;
    return value_string(call->render, start, self->length - affix->length);
}

/* `style` is the method's name: upper, lower, capitalize or title. */
static JinjaValue change_case(Render *render, JinjaValue string, const char *style)
{
    GString *text = g_string_new(NULL);
    bool after_letter = false;
    const char *end = end_of(string);
    for (const char *at = string->text; at < end && render_step(render, 1);) {
        gunichar character = g_utf8_get_char(at);
        bool raises = *style == 'u' || (*style == 'c' && at == string->text) ||
                      (*style == 't' && !after_letter);
        after_letter = g_unichar_isupper(character) || g_unichar_islower(character);
        if (raises && character == 0xdf) /* ß, whose capital is two letters */
            g_string_append(text, *style == 'u' ? "SS" : "Ss");
        else
            g_string_append_unichar(text, raises ? g_unichar_toupper(character)
                                                 : g_unichar_tolower(character));
        at = g_utf8_next_char(at);
    }
    return value_take_string(render, text);
}

static JinjaValue method_change_case(const JinjaCall *call)
{
    return change_case(call->render, call->self, call->name);
}

JinjaValue string_lower(Render *render, JinjaValue string)
{
    return change_case(render, string, "lower");
}

/* isdigit, isalpha, isalnum and isspace */
static JinjaValue method_is_class(const JinjaCall *call)
{
    bool alphanumeric = call_is(call, "isalnum");
    bool digits = alphanumeric || call_is(call, "isdigit");
    bool letters = alphanumeric || call_is(call, "isalpha");
    bool spaces = !digits && !letters;
    const char *at = call->self->text, *end = end_of(call->self);
    for (; at < end && render_step(call->render, 1); at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (!(digits && g_unichar_isdigit(character)) &&
            !(letters && g_unichar_isalpha(character)) && !(spaces && python_is_space(character)))
            return value_bool(false);
    }
    return value_bool(call->self->length > 0);
}

/* islower and isupper */
static JinjaValue method_is_case(const JinjaCall *call)
{
    Render *render = call->render;
    bool lower = value_equal(render, call->self, change_case(render, call->self, "lower"));
    bool upper = value_equal(render, call->self, change_case(render, call->self, "upper"));
    return value_bool(lower != upper && lower == call_is(call, "islower"));
}

/* The value for {}, {0} or {name}. `next` counts the first kind. */
static JinjaValue format_field(const JinjaCall *call, const char *field, size_t *next)
{
    guint64 index;
    JinjaValue value;
    if (!*field)
        value = call_argument(call, (*next)++, NULL, NULL);
    else if (g_ascii_string_to_unsigned(field, 10, 0, G_MAXINT, &index, NULL))
        value = call_argument(call, index, NULL, NULL);
    else if (strpbrk(field, ":!.["))
        return render_unsupported(call->render, "the format {%.40s} is not supported", field);
    else
        value = value_get_named(call->render, call->keywords, field);
    return value ? value : render_reject(call->render, "'format' has no value for {%.40s}", field);
}

static JinjaValue method_format(const JinjaCall *call)
{
    Render *render = call->render;
    GString *text = g_string_new(NULL);
    size_t next = 0;
    const char *end = end_of(call->self);
    for (const char *at = call->self->text; at < end && !render->error; at++) {
        bool doubled = (*at == '{' || *at == '}') && at[1] == *at;
        const char *close = *at == '{' && !doubled ? memchr(at, '}', (size_t)(end - at)) : NULL;
        if (close) {
            JinjaValue field = between(render, at + 1, close);
            print_value(render, text, format_field(call, field->text, &next));
            at = close;
        } else if (*at == '{' && !doubled) {
            render_reject(render, "a format's '{' is not closed");
        } else {
            render_append(render, text, at, 1);
            at += doubled;
        }
    }
    return value_take_string(render, text);
}

JinjaValue string_percent(Render *render, JinjaValue format, JinjaValue values)
{
    bool several = values->kind == VALUE_TUPLE;
    size_t count = several ? value_count(values) : 1, next = 0;
    GString *text = g_string_new(NULL);
    for (const char *at = format->text; at < end_of(format) && !render->error; at++) {
        if (at[0] != '%' || at[1] == '%') {
            render_append(render, text, at, 1);
            at += *at == '%';
        } else if (next == count) {
            render_reject(render, "a format has too few values");
        } else {
            JinjaValue value = several ? value_at(values, next) : values;
            if (at[1] != 's' && !(at[1] == 'd' && value->kind == VALUE_INTEGER))
                render_unsupported(render, "only %%s, and %%d of an int, are supported formats");
            print_value(render, text, value);
            next++;
            at++;
        }
    }
    return value_take_string(render, text);
}

const Builtin string_methods[] = {
    {"capitalize", method_change_case},
    {"count", method_count},
    {"endswith", method_has_affix},
    {"find", method_find_part},
    {"format", method_format},
    {"index", method_find_part},
    {"isalnum", method_is_class},
    {"isalpha", method_is_class},
    {"isdigit", method_is_class},
    {"islower", method_is_case},
    {"isspace", method_is_class},
    {"isupper", method_is_case},
    {"join", method_join},
    {"lower", method_change_case},
    {"lstrip", method_strip},
    {"partition", method_partition},
    {"removeprefix", method_remove_affix},
    {"removesuffix", method_remove_affix},
    {"replace", method_replace},
    {"rfind", method_find_part},
    {"rindex", method_find_part},
    {"rpartition", method_partition},
    {"rsplit", method_split},
    {"rstrip", method_strip},
    {"split", method_split},
    {"splitlines", method_splitlines},
    {"startswith", method_has_affix},
    {"strip", method_strip},
    {"title", method_change_case},
    {"upper", method_change_case},
    {NULL, NULL},
};
