/* The cache that every client of the hub shares:
 *
 *     models--OWNER--NAME/blobs/ETAG               a file; ETAG.incomplete while it arrives
 *                         refs/REVISION            a commit
 *                         trees/COMMIT.json        a listing
 *                         snapshots/COMMIT/PATH    a relative link to a blob
 *     .locks/models--OWNER--NAME/ETAG.lock
 */
#pragma once

#include "model/hub/listing.h"

/* A repository's folder, at one commit. */
typedef struct {
    char *root;
    char *locks;
    char *commit; /* NULL until it is chosen, like the next two */
    char *snapshot;
    char *listing;
} HubCache;

void hub_cache_init(HubCache *cache, const char *repository);
void hub_cache_choose(HubCache *cache, const char *commit);
void hub_cache_clear(HubCache *cache);

/* The commit that the revision stood for when it was last written, or NULL. */
char *hub_cache_read_ref(const HubCache *cache, const char *revision);
void hub_cache_write_ref(const HubCache *cache, const char *revision);

/* Replaces a file that only saves asking again, so a cache that is read-only is no error. */
void hub_cache_store(const char *path, const char *text);

bool hub_cache_make_folder(const char *folder, GError **error);

char *hub_cache_blob(const HubCache *cache, const HubFile *file, const char *suffix);

/* Whether the snapshot has the file. A blob from another commit is linked into it on the way. */
bool hub_cache_has(const HubCache *cache, const HubFile *file);
bool hub_cache_link(const HubCache *cache, const HubFile *file, GError **error);

/* Waits until no other process writes the blob. Closing the descriptor unlocks; -1 is failure. */
int hub_cache_lock(const HubCache *cache, const HubFile *file, GError **error);
