/* Requests to the hub, with redirects, retries and clear errors. The token goes only to the
 * endpoint's own scheme, host and port.
 *
 * A transient failure is STATUS_NETWORK. Messages do not name the file, so callers prefix them. */
#pragma once

#include "hub/http.h"

#include <stdint.h>

typedef struct {
    char *endpoint;
    char *repository;
    char *token; /* or NULL */
    Http *http;
    GHashTable *tags; /* the ETag that each server first gave each file that is read in parts */
} HubClient;

HubClient *hub_client_new(const char *repository, GPtrArray *warnings, GError **error);
void hub_client_free(HubClient *client);

/* A page of the API as a new string. `next` is the page after it, or NULL. */
GString *hub_client_page(const HubClient *client, const char *url, char **next, GError **error);

/* The checksum that the hub states for the file at `url`. */
char *hub_client_etag(const HubClient *client, const char *url, GError **error);

typedef struct {
    const char *url;
    /* NULL, or the signed address that `url` redirected to, which saves a request until it expires.
     * hub_client_range updates it, and the caller frees it. */
    char *signed_url;
    uint64_t file_size;
    uint64_t offset, end; /* `offset` advances as bytes are taken */
    /* A download retries through long outages, and accepts a server that ignores Range. */
    bool is_download;
    bool is_one_of_many; /* of the file's ranges; a server that ignores Range is then refused */
    bool (*take)(void *context, const char *bytes, size_t size, GError **error);
    void *context;
} HubRange;

/* Gives each byte of the range to `take` once, in order, however often the connection breaks. */
bool hub_client_range(const HubClient *client, HubRange *range, GError **error);
