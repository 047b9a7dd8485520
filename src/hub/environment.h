/* The variables that every client of the hub obeys. Strings returned are new. */
#pragma once

#include "base/status.h"

char *hub_cache_folder(void);

/* Without a trailing slash. */
char *hub_endpoint(void);

/* The token is NULL where the user has none. */
bool hub_token(char **token, GPtrArray *warnings, GError **error);

/* Whether a snapshot should link to its files, and not hold them. */
bool hub_wants_symlinks(void);

/* The name of the variable that forbids the network, or NULL. */
const char *hub_offline_variable(void);

/* A file of trusted certificates, or NULL for the system's. */
const char *hub_certificates(void);

/* How long to wait for a connection, and for one that has gone quiet. */
long hub_connect_seconds(void);
long hub_stall_seconds(void);
