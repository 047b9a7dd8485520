/* Values as text, spelled as Python spells them. */
#pragma once

#include "nn/jinja/value.h"

/* str(), except that an undefined value is empty. */
void print_value(Render *render, GString *text, JinjaValue value);
JinjaValue value_to_string(Render *render, JinjaValue value);
/* With HTML's special characters escaped, unless it is markup already. The result is markup. */
JinjaValue value_to_markup(Render *render, JinjaValue value);

/* json.dumps's options. The first three are strings, and `indent` is NULL for a single line. */
typedef struct {
    JinjaValue indent, item_separator, key_separator;
    bool ensure_ascii, sort_keys;
} JsonStyle;

JinjaValue value_to_json(Render *render, JinjaValue value, const JsonStyle *style);
