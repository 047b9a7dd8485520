/* What a template can call besides its own macros: functions, methods, filters and tests. */
#pragma once

#include "nn/jinja/value.h"

typedef struct {
    Render *render;
    const char *name;
    JinjaValue self;       /* a method's object, or what is filtered or tested; else NULL */
    JinjaValue positional; /* a list */
    JinjaValue keywords;   /* a dict */
} JinjaCall;

typedef JinjaValue BuiltinFunction(const JinjaCall *call);

/* Tables of these end with one that has no name. */
typedef struct {
    const char *name;
    BuiltinFunction *run;
} Builtin;

/* Each is NULL for an unknown name. */
BuiltinFunction *builtin_find(const Builtin *table, const char *name);
BuiltinFunction *function_find(const char *name);
BuiltinFunction *method_find(JinjaValue object, const char *name);
/* Whether a value of some type has this method. */
bool method_is_known(const char *name);

extern const Builtin string_methods[];

/* Each refuses an unknown name. */
JinjaValue filter_apply(const JinjaCall *call);
JinjaValue test_apply(const JinjaCall *call);

/* For a function that serves several names, such as split and rsplit. */
static inline bool call_is(const JinjaCall *call, const char *name)
{
    return g_str_equal(call->name, name);
}

/* The argument at `index`, or under `keyword` if there is one; else `absent`. */
JinjaValue call_argument(const JinjaCall *call, size_t index, const char *keyword,
                         JinjaValue absent);
/* The same, where None also counts as absent, and another type is rejected. */
int64_t call_integer(const JinjaCall *call, size_t index, const char *keyword, int64_t absent);
JinjaValue call_string(const JinjaCall *call, size_t index, const char *keyword, JinjaValue absent);
/* An argument's truth, which is false if it is absent. */
bool call_flag(const JinjaCall *call, size_t index, const char *keyword);

JinjaValue string_join(Render *render, JinjaValue separator, JinjaValue items);
JinjaValue string_lower(Render *render, JinjaValue string);
/* format % values */
JinjaValue string_percent(Render *render, JinjaValue format, JinjaValue values);
