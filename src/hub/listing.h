/* The files of a repository at one commit: from the hub's API, and in the cache's own form. */
#pragma once

#include "hub/client.h"

typedef struct {
    char *path; /* in the repository; it passes hub_path_is_safe */
    uint64_t size;
    char *blob_id; /* git's SHA-1 */
    char *sha256;  /* of a large file; else NULL */
} HubFile;

/* The checksum that names the file in the cache. */
static inline const char *hub_file_etag(const HubFile *file)
{
    return file->sha256 ? file->sha256 : file->blob_id;
}

/* A new checksum that, once fed the file's bytes, equals its ETag. */
GChecksum *hub_file_start_checksum(const HubFile *file);

char *hub_file_url(const HubClient *client, const char *commit, const HubFile *file);

/* The commit that a branch or tag points to on the hub, as a new string. */
char *listing_resolve(const HubClient *client, const char *revision, GError **error);

/* A listing is a tree from path to HubFile. */
GTree *listing_new(void);
GTree *listing_fetch(const HubClient *client, const char *commit, GError **error);

/* Reads a saved listing; NULL if the file is missing or invalid. */
GTree *listing_load(const char *path);
/* A failure to save is no error: the hub is then asked again next time. */
void listing_save(GTree *listing, const char *path);
