/* Writes YAML from a JSON value, so that text stays text to any reader. */
#pragma once

#include <jansson.h>

/* A new string, in block style, with keys in the order that they were set. */
char *emit_yaml(const json_t *value);
