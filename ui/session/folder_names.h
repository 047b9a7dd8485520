/* Lists a folder, for completing a path and for the file picker. */
#pragma once

#include <glib.h>

/* The sorted names in the folder that a path being typed leads to, those of folders ending in '/'.
 * `typed_name` is set to the part of the path after its last '/'. */
GPtrArray *folder_names(const char *path, const char **typed_name);
