/* The files of other runs that lie beside an output, and could be taken for part of it. */
#pragma once

#include "job/job.h"
#include "job/output/file_map.h"
#include "job/output/paths.h"

/* The first shard of the newest split GGUF that was written under this name, as a new string; NULL
 * if there is none. */
char *other_shards_first(const char *path);

/* Removes the files of a GGUF of the output's name that has another number of shards, unless it is
 * an input. */
bool other_shards_remove(const OutputPaths *paths, const Job *job, GError **error);

/* Warns of such a GGUF where the job leaves it; and, where the run writes a part, of other parts
 * that are not this plan's. */
void other_shards_warn(const OutputPaths *paths, const FileMap *map, const Job *job);
