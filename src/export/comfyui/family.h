/* Chooses a checkpoint's family, by name or by detection. */
#pragma once

#include "export/comfyui/checkpoint.h"

typedef struct {
    char *name; /* "union" for all of them together, and "none" for no patterns */
    char *evidence;
    GStrv keep_float, priority; /* substrings of modules' names */
} ComfyFamily;

/* `choice` is a name, auto, none, or the path of a file of families. */
ComfyFamily *family_choose(const ComfyCheckpoint *checkpoint, const char *choice,
                           GPtrArray *warnings, GError **error);
void family_free(ComfyFamily *family);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ComfyFamily, family_free)
