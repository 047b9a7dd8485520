/* Asks the hub for things: follows its redirects, tries again, and words its refusals. The token
 * goes to the endpoint's own scheme, host and port, and nowhere else.
 *
 * A failure that may pass is STATUS_NETWORK. Messages do not say what was asked for. */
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
    /* Where `url` led before, which saves a request until its signature expires; or NULL. It is
     * kept current, and is the caller's to free. */
    char *signed_url;
    uint64_t file_size;
    uint64_t offset, end; /* `offset` advances as bytes are taken */
    /* Set for a download, which sits out long outages and a server that knows no ranges. */
    bool is_download;
    bool is_one_of_many; /* so that such a server would send the file many times over */
    bool (*take)(void *context, const char *bytes, size_t size, GError **error);
    void *context;
} HubRange;

/* Gives each byte of the range to `take` once, in order, however often the connection breaks. */
bool hub_client_range(const HubClient *client, HubRange *range, GError **error);
