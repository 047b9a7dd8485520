#include "hub/refusal.h"

#include "base/text.h"

#include <string.h>

enum { UNAUTHORIZED = 401, FORBIDDEN = 403, NOT_FOUND = 404, TOO_MANY_REQUESTS = 429 };

#define LOG_IN "set HF_TOKEN or run `hf auth login`"

static bool has_code(const HttpReply *reply, const char *code)
{
    return strcmp(http_header(reply, "x-error-code"), code) == 0;
}

bool is_transient(const HttpReply *reply)
{
    static const long passing[] = {408, TOO_MANY_REQUESTS, 500, 502, 503, 504};
    for (size_t i = 0; i < G_N_ELEMENTS(passing); i++)
        if (reply->status == passing[i])
            return !has_code(reply, "EgressLimitReached");
    return reply->failure && reply->status < 400;
}

double retry_after(const HttpReply *reply)
{
    enum { DAY = 86400 };
    /* Every reply may say when the allowance is renewed; it matters once that is spent. */
    const char *renewal = strstr(http_header(reply, "ratelimit"), ";t=");
    const char *seconds = renewal && reply->status == TOO_MANY_REQUESTS
                              ? renewal + strlen(";t=")
                              : http_header(reply, "retry-after");
    if (!g_ascii_isdigit(*seconds))
        return -1;
    return (double)MIN(g_ascii_strtoull(seconds, NULL, 10), DAY);
}

static void explain_passing(const HubClient *client, const HttpReply *reply, const char *host,
                            GError **error)
{
    double wait = retry_after(reply);
    if (reply->status == TOO_MANY_REQUESTS)
        status_set(error, STATUS_NETWORK, "%s has had too many requests; try again in %s%s", host,
                   wait > 0 ? text_duration(wait).text : "a few minutes",
                   client->token ? "" : ", or " LOG_IN " for a higher limit");
    else if (reply->status >= 400)
        status_set(error, STATUS_NETWORK, "%s is failing (HTTP %ld); try again later", host,
                   reply->status);
    else
        status_set(error, STATUS_NETWORK, "%s %s (%s); check the network and try again",
                   reply->status ? "lost the connection to" : "cannot reach", host, reply->failure);
}

static bool explain_access(const HubClient *client, const HttpReply *reply, GError **error)
{
    if (has_code(reply, "GatedRepo"))
        return status_fail(error, "the model is gated; ask for access at %s/%s, %s",
                           client->endpoint, client->repository,
                           client->token ? "and check that your token may read gated models"
                                         : "then " LOG_IN);
    if (has_code(reply, "RevisionNotFound"))
        return status_fail(error, "the model has no such branch, tag or commit; see %s/%s",
                           client->endpoint, client->repository);
    if (has_code(reply, "EntryNotFound"))
        return status_fail(error, "the hub has no such file; see %s/%s", client->endpoint,
                           client->repository);
    if (client->token && reply->status == UNAUTHORIZED && !has_code(reply, "RepoNotFound"))
        return status_fail(error, "the hub does not accept your token; with a new one, " LOG_IN);
    return status_fail(error, "the hub has no such model%s, or it is private; check the name, %s",
                       *http_header(reply, "x-error-code") ? "" : ", revision or file",
                       client->token ? "and that your token may read it" : "or " LOG_IN);
}

bool explain_failure(const HubClient *client, const HttpReply *reply, bool from_hub, GError **error)
{
    /* A signed address is as secret as a token, so it is never shown. */
    const char *host = from_hub ? client->endpoint : "the hub's storage";
    long status = reply->status;
    if (is_transient(reply)) {
        explain_passing(client, reply, host, error);
        return false;
    }
    const char *words = http_header(reply, "x-error-message");
    bool about_access = status == UNAUTHORIZED || status == NOT_FOUND ||
                        (status == FORBIDDEN && (!*words || has_code(reply, "GatedRepo")));
    if (from_hub && about_access)
        return explain_access(client, reply, error);
    return status_fail(error, "%s refuses (HTTP %ld%s%.300s); see %s/%s", host, status,
                       *words ? ": " : "", words, client->endpoint, client->repository);
}
