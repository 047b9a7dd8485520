#include "hub/client.h"

#include "base/text.h"
#include "hub/environment.h"
#include "hub/watch.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_REDIRECTS = 10, PAGE_BYTES = 32 << 20 };

/* How many attempts in a row may get no answer, or any failure; and the longest wait, in seconds,
 * that a server may ask for. */
typedef struct {
    unsigned unanswered, failures;
    double longest_wait;
} RetryPolicy;

static const RetryPolicy interactive = {2, 5, 10}, downloading = {9, 9, 330};

/* One request, through all its redirects and retries. */
typedef struct {
    const HubClient *client;
    HttpRequest request;
    HttpReply reply;
    char *url; /* where the reply came from */
    unsigned failures;
    GError *error; /* set while a body is received */
} HubCall;

static void call_clear(HubCall *call)
{
    http_reply_clear(&call->reply);
    g_clear_error(&call->error);
    g_free(call->url);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HubCall, call_clear)

enum { UNAUTHORIZED = 401, FORBIDDEN = 403, NOT_FOUND = 404, TOO_MANY_REQUESTS = 429 };

#define LOG_IN "set HF_TOKEN or run `hf auth login`"

static bool has_code(const HttpReply *reply, const char *code)
{
    return strcmp(http_header(reply, "x-error-code"), code) == 0;
}

/* Whether the same request may succeed later. */
static bool is_transient(const HttpReply *reply)
{
    static const long transient_statuses[] = {408, TOO_MANY_REQUESTS, 500, 502, 503, 504};
    for (size_t i = 0; i < G_N_ELEMENTS(transient_statuses); i++)
        if (reply->status == transient_statuses[i])
            return !has_code(reply, "EgressLimitReached");
    return reply->failure && reply->status < 400;
}

/* The seconds that the server asks us to wait, or -1. */
static double retry_after(const HttpReply *reply)
{
    enum { DAY = 86400 };
    /* Any reply may say when the rate limit resets, but that matters only once the limit is
     * reached. */
    const char *renewal = strstr(http_header(reply, "ratelimit"), ";t=");
    const char *seconds = renewal && reply->status == TOO_MANY_REQUESTS
                              ? renewal + strlen(";t=")
                              : http_header(reply, "retry-after");
    if (!g_ascii_isdigit(*seconds))
        return -1;
    return (double)MIN(g_ascii_strtoull(seconds, NULL, 10), DAY);
}

static void explain_transient(const HubClient *client, const HttpReply *reply, const char *host,
                              GError **error)
{
    double wait = retry_after(reply);
    const char *log_in = client->token ? "" : ", or " LOG_IN " for a higher limit";
    if (reply->status == TOO_MANY_REQUESTS)
        status_set(error, STATUS_NETWORK, "%s has had too many requests; try again in %s%s", host,
                   wait > 0 ? text_duration(wait).text : "a few minutes", log_in);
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
    const char *also_missing = *http_header(reply, "x-error-code") ? "" : ", revision or file";
    return status_fail(error, "the hub has no such model%s, or it is private; check the name, %s",
                       also_missing,
                       client->token ? "and that your token may read it" : "or " LOG_IN);
}

/* Sets the error for a failed reply. `from_hub` is false for a storage host that the hub redirected
 * to. */
static bool explain_failure(const HubClient *client, const HttpReply *reply, bool from_hub,
                            GError **error)
{
    /* A signed address is as secret as a token, so it is never shown. */
    const char *host = from_hub ? client->endpoint : "the hub's storage";
    long status = reply->status;
    if (is_transient(reply)) {
        explain_transient(client, reply, host, error);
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

/* "scheme://host:port", or NULL for what is not an address on the web. */
static char *origin_of(const char *url)
{
    g_autoptr(GUri) uri =
        g_uri_parse(url, G_URI_FLAGS_ENCODED | G_URI_FLAGS_SCHEME_NORMALIZE, NULL);
    if (!uri || !g_uri_get_host(uri) || !*g_uri_get_host(uri) ||
        !g_strv_contains((const char *const[]){"http", "https", NULL}, g_uri_get_scheme(uri)))
        return NULL;
    g_autofree char *host = g_ascii_strdown(g_uri_get_host(uri), -1);
    return g_strdup_printf("%s://%s:%d", g_uri_get_scheme(uri), host, g_uri_get_port(uri));
}

static bool is_hub(const HubClient *client, const char *url)
{
    g_autofree char *hub = origin_of(client->endpoint), *other = origin_of(url);
    return g_strcmp0(hub, other) == 0;
}

HubClient *hub_client_new(const char *repository, GPtrArray *warnings, GError **error)
{
    g_autofree char *endpoint = hub_endpoint(), *origin = origin_of(endpoint);
    char *token;
    if (!origin) {
        status_fail(error, "HF_ENDPOINT is \"%s\"; set it to an address that starts with https://",
                    endpoint);
        return NULL;
    }
    if (!hub_token(&token, warnings, error))
        return NULL;
    HubClient *client = g_new(HubClient, 1);
    *client = (HubClient){g_steal_pointer(&endpoint), g_strdup(repository), token, http_new(),
                          g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    return client;
}

void hub_client_free(HubClient *client)
{
    if (!client)
        return;
    http_free(client->http);
    g_hash_table_unref(client->tags);
    g_free(client->endpoint);
    g_free(client->repository);
    g_free(client->token);
    g_free(client);
}

/* The absolute address of a link. Refuses one that is not HTTP, or that goes from HTTPS to HTTP. */
static char *resolve_link(const char *base, const char *link, GError **error)
{
    g_autofree char *url =
        g_uri_resolve_relative(base, link, G_URI_FLAGS_ENCODED | G_URI_FLAGS_PARSE_RELAXED, NULL);
    g_autofree char *from = origin_of(base), *to = url ? origin_of(url) : NULL;
    if (to && (g_str_has_prefix(to, "https") || !g_str_has_prefix(from, "https")))
        return g_steal_pointer(&url);
    status_fail(error, "the hub leads to an address that is not safe to follow; check HF_ENDPOINT");
    return NULL;
}

/* Sends the request once and follows its redirects. An HTTP error is left in call->reply, and is no
 * failure here. */
static bool attempt(HubCall *call, const char *url, GError **error)
{
    char *next = g_strdup(url);
    for (int hops = 0; next; hops++) {
        g_free(call->url);
        call->request.url = call->url = next;
        call->request.token = is_hub(call->client, next) ? call->client->token : NULL;
        http_exchange(call->client->http, &call->request, &call->reply);
        if (call->error) {
            g_propagate_error(error, g_steal_pointer(&call->error));
            return false;
        }
        if (hub_watcher()->cancelled)
            return status_cancel(error);
        /* A HEAD request wants only the checksum, which the redirect itself states. */
        const HttpReply *reply = &call->reply;
        if (reply->status / 100 != 3 || !*http_header(reply, "location") ||
            (call->request.head && *http_header(reply, "x-linked-etag")))
            return true;
        if (hops == MAX_REDIRECTS)
            return status_fail(error, "the hub redirects without end; check HF_ENDPOINT");
        next = resolve_link(call->url, http_header(&call->reply, "location"), error);
    }
    return false;
}

/* After a failed attempt, backs off exponentially or gives up. The first retry is immediate, since
 * a kept-alive connection may only have gone stale. */
static bool wait_to_retry(HubCall *call, const RetryPolicy *policy, GError **error)
{
    const HttpReply *reply = &call->reply;
    double seconds = retry_after(reply);
    if (seconds < 0)
        seconds = call->failures ? (1 << call->failures) * g_random_double_range(0.2, 0.3) : 0;
    call->failures++;
    if (!is_transient(reply) || seconds > policy->longest_wait ||
        call->failures >= (reply->status ? policy->failures : policy->unanswered))
        return explain_failure(call->client, reply, is_hub(call->client, call->url), error);
    return hub_wait(hub_watcher(), seconds, "the hub", error);
}

typedef struct {
    HubCall *call;
    GString *text;
} PageReceiver;

static bool receive_page(void *context, const HttpReply *reply G_GNUC_UNUSED, const char *bytes,
                         size_t size)
{
    PageReceiver *page = context;
    if (page->text->len + size > PAGE_BYTES)
        return status_fail(&page->call->error,
                           "the hub's answer runs past the limit of %s; check HF_ENDPOINT",
                           text_bytes(PAGE_BYTES).text);
    g_string_append_len(page->text, bytes, (gssize)size);
    return true;
}

static bool find_next_page(const HubCall *call, char **next, GError **error)
{
    g_autoptr(GRegex) regex = g_regex_new("<([^>]*)>[^,]*rel=\"?next", G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(regex, http_header(&call->reply, "link"), 0, &match))
        return true;
    g_autofree char *link = g_match_info_fetch(match, 1);
    *next = resolve_link(call->url, link, error);
    return *next != NULL;
}

GString *hub_client_page(const HubClient *client, const char *url, char **next, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_auto(HubCall) call = {.client = client};
    PageReceiver page = {&call, text};
    call.request = (HttpRequest){.receive = receive_page, .context = &page};
    *next = NULL;
    while (attempt(&call, url, error)) {
        if (call.reply.status == HTTP_OK && !call.reply.failure)
            return find_next_page(&call, next, error) ? g_steal_pointer(&text) : NULL;
        if (!wait_to_retry(&call, &interactive, error))
            break;
        g_string_truncate(text, 0);
    }
    return NULL;
}

char *hub_client_etag(const HubClient *client, const char *url, GError **error)
{
    g_auto(HubCall) call = {.client = client, .request.head = true};
    while (attempt(&call, url, error)) {
        const char *etag = http_header(&call.reply, "x-linked-etag");
        if (*etag || call.reply.status == HTTP_OK) {
            etag = *etag ? etag : http_header(&call.reply, "etag");
            etag += strspn(etag, "W/\"");
            return g_strndup(etag, strcspn(etag, "\""));
        }
        if (!wait_to_retry(&call, &interactive, error))
            break;
    }
    return NULL;
}

typedef struct {
    HubCall *call;
    HubRange *range;
    bool started;      /* the body of this attempt has been checked */
    uint64_t position; /* in the file, of the body's next byte */
} RangeReceiver;

/* Checks by the ETag that all ranges of a file are of one version. No checksum covers samples, and
 * a stream's checksum is known only at its end. */
static bool check_unchanged(const RangeReceiver *receiver, const HttpReply *reply, GError **error)
{
    static GMutex lock;
    const char *tag = strchr(http_header(reply, "etag"), '"'); /* skips the W/ of a weak ETag */
    if (!tag || (receiver->range->is_download && !receiver->range->is_one_of_many))
        return true;
    GHashTable *tags = receiver->call->client->tags;
    g_autofree char *server = origin_of(receiver->call->url);
    g_autofree char *key = g_strjoin(" ", receiver->range->url, server, NULL);
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&lock);
    const char *first = g_hash_table_lookup(tags, key);
    if (!first)
        g_hash_table_insert(tags, g_steal_pointer(&key), g_strdup(tag));
    return !first || g_str_equal(first, tag) ||
           status_fail(error, "has changed on the server while it was read; check HF_ENDPOINT and "
                              "any proxy, or download it, which verifies its checksum");
}

static bool start_body(RangeReceiver *receiver, const HttpReply *reply)
{
    const HubRange *range = receiver->range;
    GError **error = &receiver->call->error;
    bool partial = reply->status == HTTP_PARTIAL;
    receiver->started = true;
    receiver->position = partial ? range->offset : 0;
    if (!partial && range->offset > 0 && (!range->is_download || range->is_one_of_many))
        return status_fail(error, "the server cannot send part of a file; download the model "
                                  "first, with `hf download`");

    const char *stated = http_header(reply, partial ? "content-range" : "content-length");
    ShortText size = text_short("%" PRIu64, range->file_size);
    bool as_listed =
        partial ? g_str_has_prefix(stated, text_short("bytes %" PRIu64 "-", range->offset).text) &&
                      g_str_has_suffix(stated, text_short("/%s", size.text).text)
                : !*stated || strcmp(stated, size.text) == 0;
    if (!as_listed)
        return status_fail(error,
                           "the server sends something other than the file of %s bytes that the "
                           "hub lists; check HF_ENDPOINT and any proxy",
                           size.text);
    return check_unchanged(receiver, reply, error);
}

static bool receive_range(void *context, const HttpReply *reply, const char *bytes, size_t size)
{
    RangeReceiver *receiver = context;
    HubRange *range = receiver->range;
    if (!receiver->started && !start_body(receiver, reply))
        return false;
    size_t skipped = MIN(size, range->offset - receiver->position);
    size_t wanted = MIN(size - skipped, range->end - range->offset);
    if (!range->take(range->context, bytes + skipped, wanted, &receiver->call->error))
        return false;
    range->offset += wanted;
    receiver->position += size;
    return skipped + wanted == size;
}

bool hub_client_range(const HubClient *client, HubRange *range, GError **error)
{
    g_auto(HubCall) call = {.client = client};
    while (range->offset < range->end) {
        uint64_t start = range->offset;
        ShortText bytes = text_short("%" PRIu64 "-%" PRIu64, start, range->end - 1);
        RangeReceiver receiver = {.call = &call, .range = range};
        call.request =
            (HttpRequest){.range = bytes.text, .receive = receive_range, .context = &receiver};
        g_autofree char *signed_url = g_steal_pointer(&range->signed_url);
        if (!attempt(&call, signed_url ? signed_url : range->url, error))
            return false;
        if (range->offset > start) {
            range->signed_url = strcmp(call.url, range->url) != 0 ? g_strdup(call.url) : NULL;
            call.failures = 0;
            continue;
        }
        if (call.reply.status / 100 == 2 && !call.reply.failure)
            call.reply.failure = g_strdup("the reply was empty");
        bool expired = signed_url && !is_transient(&call.reply);
        if (!expired &&
            !wait_to_retry(&call, range->is_download ? &downloading : &interactive, error))
            return false;
    }
    return true;
}
