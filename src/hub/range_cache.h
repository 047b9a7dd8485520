/* Reads byte ranges of files that are still on the hub, and keeps the latest ranges in memory. */
#pragma once

#include "base/input.h"
#include "hub/repository.h"

RangeCache *range_cache_new(void);
void range_cache_free(RangeCache *ranges);

/* Opens the file on disk if it is there, or else as a remote input that borrows `hub`. */
Input *hub_open_input(const HubRepository *hub, const char *path, GError **error);

/* The file behind a remote input. */
const HubFile *hub_file_of(const Input *input);

/* Fetches the safetensors headers of several files in parallel, before they are opened one by
 * one. */
bool hub_prefetch_headers(const HubRepository *hub, const char *folder, const GPtrArray *names,
                          GError **error);

/* Sends reads of remote files to another function, except for samples, which come with ReadBudget.
 * A NULL function ends the override, once the reads under way are over. */
typedef bool HubReadOverride(void *context, const HubFile *file, uint64_t offset, void *buffer,
                             size_t size, GError **error);
void hub_override_reads(const HubRepository *hub, HubReadOverride *read, void *context);

/* Frees the cached ranges, for when the files are on disk or streamed. */
void hub_clear_range_cache(const HubRepository *hub);
