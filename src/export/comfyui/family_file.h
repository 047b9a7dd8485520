/* Files of families: the built-in one, and users' own. Each result is a new reference to an object
 * that maps names to families, and is well formed. */
#pragma once

#include "base/json_scan.h"
#include "base/status.h"

json_t *family_file_builtin(void);
json_t *family_file_read(const char *path, GError **error);
