/* Holds JSON to the limits on values, strings and nesting before Jansson builds its tree, which
 * takes up to forty times the memory of the text. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Looks over the value that starts the text, and adds the values in it to `values`. Returns false
 * where it passes a limit, with that position in `outcome`. Syntax is left to the parser. */
bool json_within_limits(const char *text, size_t size, size_t *values, json_error_t *outcome);

/* The position at which some object or list goes on past `max_members`, or else `size`. */
size_t json_find_surplus(const char *text, size_t size, size_t max_members);

/* json_loadb, within the limits. `outcome` may be NULL. */
json_t *json_load_limited(const char *text, size_t size, size_t flags, json_error_t *outcome);
