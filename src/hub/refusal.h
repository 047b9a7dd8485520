/* What a reply that is not the one hoped for means, and whether to ask again. */
#pragma once

#include "hub/client.h"

bool refusal_may_pass(const HttpReply *reply);

/* The seconds that the server asks to be left alone for, or a negative number. */
double refusal_wait(const HttpReply *reply);

/* Sets the error, and is false. `from_hub` is false for a host that the hub sent us to. */
bool refusal_explain(const HubClient *client, const HttpReply *reply, bool from_hub,
                     GError **error);
