/* Which files of a folder are calibration data. */
#pragma once

#include "base/status.h"

/* A new array of the paths of the files at any depth, in natural order of their names. It leaves
 * out what is hidden and what only describes a data set, and refuses a folder with nothing else. */
GPtrArray *data_folder_list(const char *folder, GError **error);
