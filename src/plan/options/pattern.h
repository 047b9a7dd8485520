/* The patterns of --exclude and --set.
 *
 * A pattern matches a run of whole dot-separated parts anywhere in a name. `*` stands for any
 * text, and a part such as [0-3,7] for any of those numbers. re:REGEX searches the name. */
#pragma once

#include "base/status.h"

typedef struct Pattern Pattern;

Pattern *pattern_new(const char *text, GError **error);
void pattern_free(Pattern *pattern);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pattern, pattern_free)

/* `name` must be UTF-8. */
bool pattern_matches(const Pattern *pattern, const char *name);

/* Text that every match holds, perhaps empty: searching for it passes over most names quickly. */
const char *pattern_needle(const Pattern *pattern);
