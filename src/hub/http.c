#include "hub/http.h"

#include "hub/environment.h"
#include "hub/watch.h"

#include <curl/curl.h>
#include <string.h>

enum { POLL_MS = 20, BUFFER_BYTES = 256 << 10, MAX_UNWANTED_BYTES = 64 << 10 };

/* The multi handle keeps the sockets alive, and lets the thread check for cancellation while it
 * waits. */
typedef struct {
    CURLM *multi;
    CURL *easy;
} HttpConnection;

struct Http {
    GAsyncQueue *idle; /* of HttpConnection */
};

typedef struct {
    const HttpRequest *request;
    HttpReply *reply;
    CURL *easy;
    size_t unwanted;
    bool ended; /* by this side */
} HttpExchange;

void http_reply_clear(HttpReply *reply)
{
    g_clear_pointer(&reply->headers, g_hash_table_unref);
    g_clear_pointer(&reply->failure, g_free);
    reply->status = 0;
}

const char *http_header(const HttpReply *reply, const char *name)
{
    const char *value = g_hash_table_lookup(reply->headers, name);
    return value ? value : "";
}

static void connection_free(void *pointer)
{
    HttpConnection *connection = pointer;
    curl_easy_cleanup(connection->easy);
    curl_multi_cleanup(connection->multi);
    g_free(connection);
}

Http *http_new(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    Http *http = g_new(Http, 1);
    http->idle = g_async_queue_new_full(connection_free);
    return http;
}

void http_free(Http *http)
{
    g_async_queue_unref(http->idle);
    g_free(http);
    curl_global_cleanup();
}

static size_t take_header(char *line, size_t width G_GNUC_UNUSED, size_t size, void *context)
{
    HttpExchange *exchange = context;
    HttpReply *reply = exchange->reply;
    const char *colon = memchr(line, ':', size);
    curl_easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &reply->status);
    if (colon)
        g_hash_table_insert(reply->headers, g_ascii_strdown(line, colon - line),
                            g_strstrip(g_strndup(colon + 1, size - (size_t)(colon + 1 - line))));
    return size;
}

static size_t take_body(char *bytes, size_t width G_GNUC_UNUSED, size_t size, void *context)
{
    HttpExchange *exchange = context;
    const HttpRequest *request = exchange->request;
    long status = exchange->reply->status;
    if (status == HTTP_OK || status == HTTP_PARTIAL) {
        exchange->ended = !request->receive(request->context, exchange->reply, bytes, size);
    } else {
        /* A short error page is read to its end, so that the connection can be used again. */
        exchange->unwanted += size;
        exchange->ended = exchange->unwanted > MAX_UNWANTED_BYTES;
    }
    return exchange->ended ? 0 : size;
}

static void set_up(HttpExchange *exchange)
{
    const HttpRequest *request = exchange->request;
    CURL *easy = exchange->easy;
    curl_easy_reset(easy);
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_RANGE, request->range);
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)request->head);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, PACKAGE "/" PACKAGE_VERSION);
    curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "identity");
    if (request->token) {
        curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, request->token);
    }
    if (hub_certificates())
        curl_easy_setopt(easy, CURLOPT_CAINFO, hub_certificates());
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, hub_timeout("HF_HUB_ETAG_TIMEOUT"));
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, hub_timeout("HF_HUB_DOWNLOAD_TIMEOUT"));
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Without this, cancelling waits for a DNS lookup to finish. */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
}

static CURLcode perform(const HttpConnection *connection)
{
    curl_multi_add_handle(connection->multi, connection->easy);
    int running = 1, queued;
    while (hub_report_progress(hub_watcher(), NULL) &&
           curl_multi_perform(connection->multi, &running) == CURLM_OK && running)
        curl_multi_poll(connection->multi, NULL, 0, POLL_MS, NULL);
    const CURLMsg *message = curl_multi_info_read(connection->multi, &queued);
    CURLcode result = message ? message->data.result : CURLE_ABORTED_BY_CALLBACK;
    curl_multi_remove_handle(connection->multi, connection->easy);
    return result;
}

void http_exchange(Http *http, const HttpRequest *request, HttpReply *reply)
{
    HttpConnection *connection = g_async_queue_try_pop(http->idle);
    if (!connection) {
        connection = g_new(HttpConnection, 1);
        *connection = (HttpConnection){curl_multi_init(), curl_easy_init()};
    }
    http_reply_clear(reply);
    reply->headers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    HttpExchange exchange = {.request = request, .reply = reply, .easy = connection->easy};
    set_up(&exchange);
    CURLcode result = perform(connection);
    if (result != CURLE_OK && !exchange.ended)
        reply->failure = g_strdup(curl_easy_strerror(result));
    g_async_queue_push_front(http->idle, connection);
}
