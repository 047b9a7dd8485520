/* Downloads whole files into the cache. A file gets its name there only once its checksum is right,
 * and an interrupted download resumes. */
#pragma once

#include "hub/repository.h"
#include "hub/watch.h"

/* The bytes that are still to download, for an array of HubFile. */
uint64_t hub_missing_bytes(const HubRepository *hub, const GPtrArray *files);

/* Downloads the files that the cache lacks. Counts bytes in `progress`, and leaves its counts at
 * zero. */
bool hub_download(const HubRepository *hub, const GPtrArray *files, Progress *progress,
                  GError **error);

/* Downloads the small file at `path`, if the hub lists one. Where only the cache can be used, a
 * listed file that it lacks is an error. */
bool hub_download_companion(const HubRepository *hub, const char *path, GError **error);
