/* What a reply that is not the one hoped for means, and whether to ask again. */
#pragma once

#include "hub/client.h"

bool is_transient(const HttpReply *reply);

/* The seconds that the server asks to be left alone for, or a negative number. */
double retry_after(const HttpReply *reply);

/* Sets the error, and is false. `from_hub` is false for a host that the hub sent us to. */
bool explain_failure(const HubClient *client, const HttpReply *reply, bool from_hub,
                     GError **error);
