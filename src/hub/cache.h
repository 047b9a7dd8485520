/* The cache that every client of the hub shares:
 *
 *     models--OWNER--NAME/blobs/ETAG               a file; ETAG.incomplete while it arrives
 *                         refs/REVISION            a commit
 *                         trees/COMMIT.json        huggingface_hub's listing, which is only read
 *                         quantplan/COMMIT.json    ours, in the same form
 *                         snapshots/COMMIT/PATH    a relative link to a blob
 *     .locks/models--OWNER--NAME/ETAG.lock
 *
 * With a listing in trees/, huggingface_hub refuses offline a snapshot that lacks any listed file.
 */
#pragma once

#include "hub/listing.h"

/* A repository's folder, at one commit. */
typedef struct {
    char *root;
    char *locks;
    char *commit; /* NULL until hub_cache_choose, like the paths below */
    char *snapshot;
    char *listing, *shared_listing;
} HubCache;

void hub_cache_init(HubCache *cache, const char *repository);
void hub_cache_choose(HubCache *cache, const char *commit);
void hub_cache_clear(HubCache *cache);

/* The commit that a branch or tag pointed to when its ref was last written, or NULL. */
char *hub_cache_read_ref(const HubCache *cache, const char *revision);
void hub_cache_write_ref(const HubCache *cache, const char *revision);

/* Writes a ref or a listing. Such a file only saves a request, so a read-only cache is no error. */
void hub_cache_store(const char *path, const char *text);

bool hub_cache_make_folder(const char *folder, GError **error);

/* The path of a file's blob with a suffix, as a new string. */
char *hub_cache_blob(const HubCache *cache, const HubFile *file, const char *suffix);

/* Whether the snapshot has the file. A blob from another commit is linked into it on the way. */
bool hub_cache_has(const HubCache *cache, const HubFile *file);
/* Puts a blob in the snapshot. `is_new` says that no other snapshot can link to the blob yet. */
bool hub_cache_link(const HubCache *cache, const HubFile *file, bool is_new, GError **error);

/* Waits until no other process writes the blob. Closing the descriptor unlocks; -1 is failure. */
int hub_cache_lock(const HubCache *cache, const HubFile *file, GError **error);
