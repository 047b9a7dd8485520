/* Working files of a known size, for data that is spilled from memory to disk. */
#pragma once

#include "base/status.h"

#include <stdint.h>

typedef struct {
    int descriptor;       /* -1 while it is not open */
    char *path;           /* under which it was opened */
    const char *contents; /* a description, for messages */
} Spill;

/* Makes quantplan-KIND-XXXXXX in `folder`, with room for `size` bytes. Unless it is `named`, the
 * file is unlinked at once. Returns 0, or an errno with nothing left open or on disk. */
int spill_create(Spill *spill, const char *folder, const char *kind, uint64_t size, bool named);
/* Likewise under a path of the caller's, where a file that is there already keeps its contents. */
int spill_open(Spill *spill, const char *path, uint64_t size);
void spill_close(Spill *spill);

/* Any thread may call these. */
bool spill_read(const Spill *spill, uint64_t offset, void *bytes, size_t size, GError **error);
bool spill_write(const Spill *spill, uint64_t offset, const void *bytes, size_t size,
                 GError **error);
bool spill_sync(const Spill *spill, GError **error);
