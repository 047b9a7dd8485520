/* Single HTTP exchanges over kept-alive connections, which the thread's watcher can cancel.
 * Redirects and retries are client.h's. */
#pragma once

#include "base/status.h"

enum { HTTP_OK = 200, HTTP_PARTIAL = 206 };

typedef struct {
    long status;         /* 0 where no answer came */
    GHashTable *headers; /* by name in lower case */
    char *failure;       /* why the exchange broke off, or NULL */
} HttpReply;

void http_reply_clear(HttpReply *reply);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HttpReply, http_reply_clear)

/* "" where the reply has no such header. */
const char *http_header(const HttpReply *reply, const char *name);

typedef struct {
    const char *url;
    const char *token; /* or NULL */
    const char *range; /* "FIRST-LAST", or NULL */
    bool head;
    /* Takes the body of a successful reply piece by piece; false ends the exchange. */
    bool (*receive)(void *context, const HttpReply *reply, const char *bytes, size_t size);
    void *context;
} HttpRequest;

/* A pool of connections, for any number of threads. */
typedef struct Http Http;
Http *http_new(void);
void http_free(Http *http);

/* Sends a request, and replaces what `reply` held. */
void http_exchange(Http *http, const HttpRequest *request, HttpReply *reply);
