/* Reads the YAML at the start of a model card. */
#pragma once

#include "base/json.h"
#include "base/status.h"

/* A new object, in which every scalar is a string, so that the language "no" stays one. A card is
 * prose that no loader reads, so a mistake in it is a warning, and the keys before it are kept. */
json_t *front_matter_read(const char *card, const char *path, GPtrArray *warnings);
