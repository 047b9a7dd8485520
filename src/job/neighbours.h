/* The files of other runs that lie beside an output, and could be taken for part of it. */
#pragma once

#include "job/placing.h"
#include "job/site.h"

/* The first shard of the newest split GGUF that was written under this name, as a new string; NULL
 * if there is none. */
char *neighbours_first_shard(const char *path);

/* Warns of a GGUF of the same name that is cut differently, and so is not replaced; and, where the
 * site is a part, of other parts that are not this plan's. */
void neighbours_warn(const Site *site, const Placing *placing, GPtrArray *warnings);
