/* The files that make a folder of weights a model: config.json, the index of shards, and the
 * source's tokenizer, processor and generation files. */
#pragma once

#include "job/output/file_map.h"
#include "job/output/paths.h"

/* The names of all the files of the output's folder, its weights too, in a new array. */
GPtrArray *companions_folder_names(const OutputPaths *paths);

/* Writes all but the weights into `folder`. */
bool companions_write(const FileMap *map, const OutputPaths *paths, const char *folder,
                      GError **error);
