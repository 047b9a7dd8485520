/* Files of families: the built-in one, and users' own. Each result is a new reference to an object
 * that maps names to families, and is well formed. */
#pragma once

#include "base/status.h"
#include "format/json_scan.h"

json_t *family_file_builtin(void);
json_t *family_file_read(const char *path, GError **error);
