/* Reads parts of files that are still on the hub, and remembers the latest of them in memory. */
#pragma once

#include "base/input.h"
#include "hub/repository.h"

RangeCache *range_cache_new(void);
void range_cache_free(RangeCache *ranges);

/* Opens the file on disk if it is there, and else as a remote input, which borrows `hub`. */
Input *hub_open_input(const HubRepository *hub, const char *path, GError **error);

/* The file behind a remote input. */
const HubFile *hub_file_of(const Input *input);

/* Fetches the headers of several files at once, ahead of their being opened one by one. */
bool hub_prefetch_headers(const HubRepository *hub, const char *folder, const GPtrArray *names,
                          GError **error);

/* Has another function read the remote files, but for samples, which come with InputTerms. NULL
 * ends that, once the reads under way are over. */
typedef bool HubReadOverride(void *context, const HubFile *file, uint64_t offset, void *buffer,
                             size_t size, GError **error);
void hub_override_reads(const HubRepository *hub, HubReadOverride *read, void *context);

/* Frees the memory, once the files are on disk. */
void hub_clear_range_cache(const HubRepository *hub);
