/* Python's values, and the state of one rendering, which owns them all until it ends.
 *
 * The first error sticks to the Render. From then on functions return some value without doing
 * their work, and every loop ends, so that no caller needs to check each step. */
#pragma once

#include "base/text.h"
#include "nn/jinja/jinja.h"

typedef struct Syntax Syntax;
typedef struct JinjaScope JinjaScope;

typedef enum {
    VALUE_UNDEFINED, /* text: the name that was not found, or NULL */
    VALUE_NONE,
    VALUE_BOOL,      /* integer */
    VALUE_INTEGER,   /* integer */
    VALUE_FLOAT,     /* real */
    VALUE_STRING,    /* text, length: UTF-8, perhaps with NULs, and with a NUL after it */
    VALUE_LIST,      /* items */
    VALUE_TUPLE,     /* items */
    VALUE_GENERATOR, /* items: from map, select and the like. It is true even when empty */
    VALUE_DICT,      /* items, keys */
    VALUE_NAMESPACE, /* items, keys */
    VALUE_LOOP,      /* items; integer: the index */
    VALUE_MACRO,     /* macro, scope */
    VALUE_FUNCTION   /* text: the name; self, if it is a method */
} ValueKind;

typedef struct JinjaObject JinjaObject;
struct JinjaObject {
    ValueKind kind;
    bool markup; /* a string from the filter `safe`, which escapes what is added to it */
    union {
        int64_t integer;
        double real;
        size_t length;
        const Syntax *macro;
    };
    union {
        const char *text;
        GPtrArray *items;
        JinjaScope *scope;
    };
    union {
        GPtrArray *keys;
        const JinjaObject *self;
    };
};
/* Values are shared, and only a namespace changes once it is made. */
typedef const JinjaObject *JinjaValue;

typedef struct {
    GPtrArray *blocks, *arrays; /* freed at the end */
    size_t bytes, steps;
    unsigned depth, line;
    GError *error;
} Render;

void render_init(Render *render);
void render_clear(Render *render);

/* Each records an error, and returns an undefined value. See JinjaError. */
JinjaValue render_fail(Render *render, JinjaError code, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
#define render_reject(render, ...) render_fail(render, JINJA_REJECTED, __VA_ARGS__)
#define render_unsupported(render, ...) render_fail(render, JINJA_UNSUPPORTED, __VA_ARGS__)

/* Counts work against the limit, and says whether to go on. */
bool render_step(Render *render, size_t steps);
/* The same for a pass over text. */
bool render_scan(Render *render, size_t bytes);
/* The same for a level of recursion. If it is true, the caller then lowers `depth`. */
bool render_descend(Render *render);
/* Zeroed memory, for something small. */
void *render_allocate(Render *render, size_t size);
/* Appends within the limit on a string's length. */
void render_append(Render *render, GString *text, const char *more, size_t length);

extern const JinjaObject value_undefined, value_none;

JinjaValue value_new(Render *render, JinjaObject value);
JinjaValue value_bool(bool truth);
JinjaValue value_integer(Render *render, int64_t integer);
JinjaValue value_float(Render *render, double real);
JinjaValue value_string(Render *render, const char *text, size_t length); /* copies */
JinjaValue value_word(Render *render, const char *text);                  /* borrows */
JinjaValue value_take_string(Render *render, GString *text);              /* frees `text` */
/* An empty list, tuple, generator, dict or namespace. */
JinjaValue value_container(Render *render, ValueKind kind);
JinjaValue value_pair(Render *render, JinjaValue first, JinjaValue second);
JinjaValue value_from_json(Render *render, const json_t *json);

void value_append(Render *render, JinjaValue list, JinjaValue item);
/* For a dict or a namespace. value_get returns NULL for a missing key. */
void value_put(Render *render, JinjaValue dict, JinjaValue key, JinjaValue item);
JinjaValue value_get(Render *render, JinjaValue dict, JinjaValue key);
JinjaValue value_get_named(Render *render, JinjaValue dict, const char *name);
/* A dict's keys and values, as a list of tuples. */
JinjaValue value_pairs(Render *render, JinjaValue dict);

static inline size_t value_count(JinjaValue container)
{
    return container->items->len;
}
static inline JinjaValue value_at(JinjaValue container, size_t index)
{
    return container->items->pdata[index];
}
static inline bool value_is_integer(JinjaValue value)
{
    return value->kind == VALUE_INTEGER || value->kind == VALUE_BOOL;
}
static inline bool value_is_number(JinjaValue value)
{
    return value_is_integer(value) || value->kind == VALUE_FLOAT;
}
static inline bool value_is_list(JinjaValue value)
{
    return value->kind == VALUE_LIST || value->kind == VALUE_TUPLE;
}
static inline double value_real(JinjaValue number)
{
    return number->kind == VALUE_FLOAT ? number->real : (double)number->integer;
}

bool value_is_true(JinjaValue value);
bool value_equal(Render *render, JinjaValue left, JinjaValue right);
/* As a list, what a loop over the value would see. */
JinjaValue value_iterate(Render *render, JinjaValue value);
/* The characters in a string, or the items in a container. */
size_t value_length(Render *render, JinjaValue value);

/* Python's name for the type. */
const char *value_type(JinjaValue value);
/* Rejects a value that cannot be used in this way, as in "cannot loop over". */
JinjaValue value_misused(Render *render, const char *use, JinjaValue value);

/* As str.isspace. */
bool python_is_space(gunichar character);
