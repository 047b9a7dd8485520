/* A repository on the hub at one commit, seen as its snapshot folder in the cache plus the listed
 * files that are not there yet. Any thread may use an open repository.
 *
 * Functions that take a path in that folder also accept a NULL repository, which has no files. */
#pragma once

#include "hub/cache.h"
#include "hub/hub_id.h"

typedef struct RangeCache RangeCache;

typedef struct HubRepository {
    HubId *id;
    char *name; /* hf://OWNER/NAME[@REVISION] */
    HubCache cache;
    GTree *listing;    /* empty if the hub is offline and the cache has no listing */
    HubClient *client; /* NULL where only the cache can be used */
    char *offline;     /* the reason that there is no client */
    RangeCache *ranges;
} HubRepository;

/* Opens a repository by any name in hub_id.h. If the hub fails, uses the cache, with a warning. */
HubRepository *hub_open(const char *name, GPtrArray *warnings, GError **error);
void hub_close(HubRepository *hub);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HubRepository, hub_close)

/* The local path of the file or folder that the name points to. Fails if the repository lacks
 * it. */
char *hub_named_path(const HubRepository *hub, bool *is_folder, GError **error);

/* The listed file at a local path, or NULL. */
const HubFile *hub_find(const HubRepository *hub, const char *path);

/* The prefix of the listed paths under a local folder, as a new string; NULL for a folder outside
 * the snapshot. */
char *hub_prefix(const HubRepository *hub, const char *folder);

/* A new array that borrows the HubFiles directly in a folder. */
GPtrArray *hub_files_in(const HubRepository *hub, const char *folder);

/* Whether the hub or the disk has the file. */
bool hub_exists(const HubRepository *hub, const char *path);

/* Fails, saying why, where the file would have to be fetched and cannot be. */
bool hub_check_online(const HubRepository *hub, const HubFile *file, GError **error);

/* Fails for a file that is too large for the hub to serve over plain HTTP. */
bool hub_check_size(const HubRepository *hub, const HubFile *file, GError **error);

/* Rewrites a message to say hf://OWNER/NAME in place of the snapshot's path. */
void hub_rewrite_paths(const HubRepository *hub, char **message);
