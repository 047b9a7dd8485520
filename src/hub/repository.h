/* A repository on the hub, at one commit, seen as its folder in the cache with the files that are
 * not there yet. Any thread may use it once it is open.
 *
 * Functions that take a path in that folder also take a NULL repository, which has no files. */
#pragma once

#include "hub/cache.h"
#include "hub/hub_id.h"

typedef struct RangeCache RangeCache;

typedef struct HubRepository {
    HubId *id;
    char *name; /* hf://OWNER/NAME[@REVISION] */
    HubCache cache;
    GTree *listing;    /* empty where only the cache is known, and that has none */
    HubClient *client; /* NULL where only the cache can be used */
    char *offline;     /* why that is */
    RangeCache *ranges;
} HubRepository;

/* Falls back on the cache, with a warning, where the hub does not help. */
HubRepository *hub_open(const char *name, GPtrArray *warnings, GError **error);
void hub_close(HubRepository *hub);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HubRepository, hub_close)

/* The path of the file or folder that was named, which the repository is checked to have. */
char *hub_named_path(const HubRepository *hub, bool *is_folder, GError **error);

const HubFile *hub_find(const HubRepository *hub, const char *path);

/* What the listed paths under a folder start with, as a new string; NULL for one elsewhere. */
char *hub_prefix(const HubRepository *hub, const char *folder);

/* A new array that borrows the HubFiles directly in a folder. */
GPtrArray *hub_files_in(const HubRepository *hub, const char *folder);

/* Whether the hub or the disk has the file. */
bool hub_exists(const HubRepository *hub, const char *path);

/* Fails, saying why, where the file would have to be fetched and cannot be. */
bool hub_check_online(const HubRepository *hub, const HubFile *file, GError **error);

/* Fails for a file that is too large for the hub to serve over plain HTTP. */
bool hub_check_size(const HubRepository *hub, const HubFile *file, GError **error);

/* Replaces a message with one that says hf://OWNER/NAME for the folder in the cache. */
void hub_rewrite_paths(const HubRepository *hub, char **message);
