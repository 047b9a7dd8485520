/* Chooses a checkpoint's family, by name or by detection. */
#pragma once

#include "export/comfyui/checkpoint.h"

typedef struct {
    char *name; /* "union" for all of them together, and "none" for no patterns */
    char *evidence;
    GStrv keep_float, priority; /* substrings of modules' names */
} Family;

/* `choice` is a name, auto, none, or the path of a file of families. */
Family *family_choose(const Checkpoint *checkpoint, const char *choice, GPtrArray *warnings,
                      GError **error);
void family_free(Family *family);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Family, family_free)
