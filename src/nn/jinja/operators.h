/* Python's operators, and Jinja's ways to look inside a value. */
#pragma once

#include "nn/jinja/value.h"

/* + - * / // % ** and ~ */
JinjaValue value_arithmetic(Render *render, const char *symbol, JinjaValue left, JinjaValue right);
/* == != < <= > >= in, and not in */
bool value_compare(Render *render, const char *symbol, JinjaValue left, JinjaValue right);
/* A new list of the items, in the order of their keys, which is a list as long. It is stable. */
JinjaValue value_sort(Render *render, JinjaValue items, JinjaValue keys, bool reverse);

/* object.name prefers a method to a dict's key, and object[key] the reverse. `name` must last. */
JinjaValue value_attribute(Render *render, JinjaValue object, const char *name);
JinjaValue value_item(Render *render, JinjaValue object, JinjaValue key);
/* A bound that is left out is None. */
JinjaValue value_slice(Render *render, JinjaValue object, JinjaValue start, JinjaValue stop,
                       JinjaValue step);
