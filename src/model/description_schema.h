/* Holds a description to data/description_schema.json, which says what each member may be. The code
 * that reads a description relies on that, and checks only what depends on the model. `path` is for
 * messages. */
#pragma once

#include "base/json.h"

/* One file, which may lack what it inherits, and may remove that with null. */
bool description_check_part(const char *path, const json_t *part, GError **error);

/* A description with all that it inherits. */
bool description_check_whole(const char *path, const json_t *description, GError **error);
