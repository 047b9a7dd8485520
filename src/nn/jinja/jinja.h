/* Jinja, as far as chat templates use it, and set up as transformers sets it up: trim_blocks,
 * lstrip_blocks, loop controls, values that cannot be changed, and its own tojson, raise_exception
 * and strftime_now. What is not supported is refused by name; see
 * docs/reference/calibration-data.md.
 *
 *     text ──► lexer ──► parser ──► render ──► operators, filters, predicates, methods ──► print
 */
#pragma once

#include "base/json.h"

#define JINJA_ERROR g_quark_from_static_string("jinja")

/* Messages start with "line N: ". */
typedef enum {
    JINJA_REJECTED,   /* by raise_exception, or where Python would raise: other input may do */
    JINJA_UNSUPPORTED /* bad syntax, a missing feature, or a limit */
} JinjaError;

typedef struct Jinja Jinja;

Jinja *jinja_parse(const char *source, GError **error);
void jinja_free(Jinja *template);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Jinja, jinja_free)

/* Appends the output, which is UTF-8, or nothing on failure. `variables` is a JSON object. */
bool jinja_render(const Jinja *template, const json_t *variables, GString *output, GError **error);
