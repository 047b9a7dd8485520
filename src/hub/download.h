/* Brings whole files into the cache. A file gets its name there only once its checksum is right,
 * and one that was cut off goes on from where it stopped. */
#pragma once

#include "hub/repository.h"
#include "hub/watch.h"

/* What the cache lacks of an array of HubFile. */
uint64_t hub_missing_bytes(const HubRepository *hub, const GPtrArray *files);

/* Counts bytes in `progress`, and leaves its counts at zero. */
bool hub_download(const HubRepository *hub, const GPtrArray *files, Progress *progress,
                  GError **error);

/* Downloads the small file at `path`, if the hub lists one. Where only the cache can be used, a
 * listed file that it lacks is an error. */
bool hub_download_companion(const HubRepository *hub, const char *path, GError **error);
