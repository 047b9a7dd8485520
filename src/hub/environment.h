/* The environment variables of huggingface_hub. A `char *` result is a new string. */
#pragma once

#include "base/status.h"

char *hub_cache_folder(void);

/* The hub's address, without a trailing slash. */
char *hub_endpoint(void);

/* Finds the user's access token; NULL if there is none. */
bool hub_token(char **token, GPtrArray *warnings, GError **error);

/* Whether a snapshot should link to its files, and not hold them. */
bool hub_wants_symlinks(void);

/* The name of the variable that forbids the network, or NULL. */
const char *hub_offline_variable(void);

/* A file of trusted certificates, or NULL for the system's. */
const char *hub_certificates(void);

/* The seconds in a variable such as HF_HUB_ETAG_TIMEOUT, or huggingface_hub's default. */
long hub_timeout(const char *name);
