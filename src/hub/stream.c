#include "hub/stream.h"

#include "base/workers.h"
#include "hub/range_cache.h"
#include "hub/stream_file.h"
#include "hub/watch.h"

#include <string.h>

enum {
    CONNECTIONS = 4,
    REQUESTS_IN_MEMORY = 16,
    PIECES_IN_REQUEST = 4,
    REQUESTS_AHEAD = 3,
    MAX_PIECES_AHEAD = 256, /* keeps a file of tiny tensors quick */
    MIN_MEMORY = 1 << 20,
    MAX_FETCHES = 8, /* of one piece; more than the passes of any range search */
    POLL_MICROSECONDS = 20000
};

/* One request, for pieces that follow one another. */
typedef struct {
    HubStream *stream;
    StreamFile *file;
    StreamPiece *next, *end;
    size_t filled; /* bytes received of the piece `next` */
} StreamRequest;

struct HubStream {
    const HubRepository *hub;
    uint64_t memory, request_bytes;
    Progress *progress;
    pthread_t owner;
    GPtrArray *warnings;
    GHashTable *files; /* from HubFile to StreamFile */
    pthread_t fetchers[CONNECTIONS];
    unsigned fetcher_count;
    Progress watcher; /* of the fetcher threads */

    GMutex lock; /* guards the members below, and the pieces */
    GCond requested, arrived;
    GQueue requests;
    GQueue unread, consumed;
    uint64_t unread_bytes; /* including the pieces that are requested */
    uint64_t consumed_bytes;
    uint64_t repeated_bytes;
    GError *error; /* the first request or checksum that failed */
};

/* The LRU queue that holds a piece; NULL unless the piece's bytes have arrived. */
static GQueue *queue_of(HubStream *stream, const StreamPiece *piece)
{
    if (piece->state == PIECE_CONSUMED)
        return &stream->consumed;
    return piece->state == PIECE_UNREAD ? &stream->unread : NULL;
}

static uint64_t *tally_of(HubStream *stream, const StreamPiece *piece)
{
    return piece->state == PIECE_CONSUMED ? &stream->consumed_bytes : &stream->unread_bytes;
}

/* Moves a piece to the end of its new state's queue, and updates the byte counts. */
static void set_state(HubStream *stream, StreamPiece *piece, PieceState state)
{
    if (queue_of(stream, piece))
        g_queue_unlink(queue_of(stream, piece), &piece->link);
    *tally_of(stream, piece) -= piece->state == PIECE_ABSENT ? 0 : piece->size;
    piece->state = state;
    *tally_of(stream, piece) += state == PIECE_ABSENT ? 0 : piece->size;
    piece->link.data = piece;
    if (queue_of(stream, piece))
        g_queue_push_tail_link(queue_of(stream, piece), &piece->link);
}

/* Drops the queue's oldest pieces until `size` more bytes fit in memory. False if they still do
 * not. */
static bool make_room(HubStream *stream, const GQueue *queue, size_t size)
{
    for (GList *link = queue->head;
         stream->unread_bytes + stream->consumed_bytes + size > stream->memory;) {
        if (!link)
            return false;
        StreamPiece *piece = link->data;
        link = link->next;
        if (piece->waiters == 0) {
            set_state(stream, piece, PIECE_ABSENT);
            g_clear_pointer(&piece->bytes, g_free);
        }
    }
    return true;
}

/* Queues one request for the pieces from `first` on that are worth having while `wanted` is read,
 * and returns the piece after them. Other tensors may not be read for a long while, so they get
 * only a quarter of the memory. */
static StreamPiece *queue_request(HubStream *stream, StreamFile *file, StreamPiece *first,
                                  const StreamPiece *wanted)
{
    bool takes_others = stream->unread_bytes <= stream->memory / 4;
    StreamPiece *piece = first;
    for (; piece < stream_file_end(file) && piece->state == PIECE_ABSENT &&
           piece->offset - first->offset < stream->request_bytes;
         piece++) {
        if (piece->tensor != wanted->tensor && (!takes_others || piece->requests > 0))
            break;
        if (!make_room(stream, &stream->consumed, piece->size) &&
            (piece->tensor != wanted->tensor || !make_room(stream, &stream->unread, piece->size)) &&
            piece != wanted)
            break;
        stream->repeated_bytes += piece->requests++ > 0 ? piece->size : 0;
        piece->unread = piece->size - piece->padding;
        piece->bytes = g_malloc(piece->size);
        set_state(stream, piece, PIECE_REQUESTED);
    }
    if (piece > first) {
        StreamRequest *request = g_new(StreamRequest, 1);
        *request = (StreamRequest){stream, file, first, piece, 0};
        g_queue_push_nth(&stream->requests, request, first == wanted ? 0 : -1);
        g_cond_signal(&stream->requested);
    }
    return piece;
}

static void prefetch_from(HubStream *stream, StreamFile *file, StreamPiece *wanted)
{
    StreamPiece *piece = wanted;
    for (int steps = 0; steps < MAX_PIECES_AHEAD && piece < stream_file_end(file) &&
                        piece->offset - wanted->offset < REQUESTS_AHEAD * stream->request_bytes;
         steps++) {
        StreamPiece *after = queue_request(stream, file, piece, wanted);
        piece = MAX(after, piece + 1);
    }
}

/* STATUS_STALE tells the job to discard what it has converted from the file. */
static bool refuse_corrupt(GError **error)
{
    status_set(error, STATUS_STALE,
               "arrived with the wrong checksum; try again, and check HF_ENDPOINT and any proxy");
    return false;
}

/* Receives a request's bytes. A requested piece belongs to its fetcher alone, so it is filled
 * without the lock. */
static bool take(void *context, const char *bytes, size_t size, GError **error)
{
    StreamRequest *request = context;
    HubStream *stream = request->stream;
    for (size_t done = 0, length; done < size; done += length) {
        length = MIN(size - done, request->next->size - request->filled);
        memcpy(request->next->bytes + request->filled, bytes + done, length);
        request->filled += length;
        if (request->filled < request->next->size)
            break;
        request->filled = 0;
        if (!piece_matches(request->next, request->next->bytes))
            return refuse_corrupt(error);
        g_mutex_lock(&stream->lock);
        set_state(stream, request->next++, PIECE_UNREAD);
        g_cond_broadcast(&stream->arrived);
        g_mutex_unlock(&stream->lock);
    }
    return true;
}

/* Carries out one request. The caller holds the lock, which is released meanwhile. */
static void fetch_request(HubStream *stream, StreamRequest *request)
{
    const HubRepository *hub = stream->hub;
    const HubFile *file = request->file->file;
    g_autofree char *url = hub_file_url(hub->client, hub->cache.commit, file);
    HubRange range = {.url = url,
                      .signed_url = g_strdup(request->file->signed_url),
                      .file_size = file->size,
                      .offset = request->next->offset,
                      .end = request->end[-1].offset + request->end[-1].size,
                      .is_download = true,
                      .is_one_of_many = true,
                      .take = take,
                      .context = request};
    g_autoptr(GError) failure = NULL;
    g_mutex_unlock(&stream->lock);
    hub_client_range(hub->client, &range, &failure);
    g_mutex_lock(&stream->lock);

    g_free(request->file->signed_url);
    request->file->signed_url = range.signed_url;
    if (failure && !stream->error)
        g_propagate_prefixed_error(&stream->error, g_steal_pointer(&failure), "%s/%s: ", hub->name,
                                   file->path);
}

static void *run_fetcher(void *context)
{
    HubStream *stream = context;
    hub_set_watcher(&stream->watcher);
    g_mutex_lock(&stream->lock);
    while (!stream->watcher.cancelled && !stream->error) {
        g_autofree StreamRequest *request = g_queue_pop_head(&stream->requests);
        if (request)
            fetch_request(stream, request);
        else
            g_cond_wait(&stream->requested, &stream->lock);
    }
    g_mutex_unlock(&stream->lock);
    return NULL;
}

static bool check_no_error(const HubStream *stream, GError **error)
{
    if (stream->error)
        g_propagate_error(error, g_error_copy(stream->error));
    return !stream->error;
}

/* Sleeps for a moment, without the lock. False once the stream has failed or is cancelled. */
static bool wait_briefly(HubStream *stream, GError **error)
{
    Progress *progress = stream->progress;
    if (!check_no_error(stream, error))
        return false;
    if (progress->cancelled || stream->watcher.cancelled)
        return status_cancel(error);
    progress->waiting_for = stream->watcher.waiting_for;
    if (pthread_equal(pthread_self(), stream->owner))
        hub_report_progress(progress, NULL);
    g_cond_wait_until(&stream->arrived, &stream->lock, g_get_monotonic_time() + POLL_MICROSECONDS);
    progress->waiting_for = NULL;
    return true;
}

/* Requests a piece if it is absent, prefetches those after it, and waits for it to arrive. */
static bool obtain(HubStream *stream, StreamFile *file, StreamPiece *piece, GError **error)
{
    if (piece->state == PIECE_ABSENT && piece->requests >= MAX_FETCHES)
        return status_fail(error,
                           "%s/%s: the plan goes over one of its tensors again and again, and %s "
                           "of memory does not hold it; raise --memory, or drop --stream",
                           stream->hub->name, file->file->path, text_bytes(stream->memory).text);
    piece->waiters++;
    if (piece->state == PIECE_ABSENT || piece->unread == piece->size - piece->padding)
        prefetch_from(stream, file, piece);
    bool ok = true;
    while (ok && piece->state == PIECE_REQUESTED)
        ok = wait_briefly(stream, error);
    piece->waiters--;
    return ok;
}

/* Adds the file's next piece to its checksum, without the lock, and verifies the checksum after the
 * last piece. With `fetches`, the piece is fetched if it is absent. */
static bool hash_next(HubStream *stream, StreamFile *file, bool fetches, GError **error)
{
    StreamPiece *piece = file->unhashed;
    if (fetches && !obtain(stream, file, piece, error))
        return false;
    piece->waiters++;
    g_mutex_unlock(&stream->lock);
    g_checksum_update(file->checksum, (const guchar *)piece->bytes, (gssize)piece->size);
    g_mutex_lock(&stream->lock);
    piece->waiters--;
    /* The job has gone past this piece, so it may be dropped. */
    if (fetches)
        set_state(stream, piece, PIECE_CONSUMED);

    file->unhashed++;
    if (file->unhashed < stream_file_end(file) ||
        g_str_equal(g_checksum_get_string(file->checksum), hub_file_etag(file->file)))
        return true;
    if (!stream->error) {
        refuse_corrupt(&stream->error);
        g_prefix_error(&stream->error, "%s/%s: ", stream->hub->name, file->file->path);
    }
    return check_no_error(stream, error);
}

/* Advances the file's checksum to `fetch_before`, fetching as needed, and then on through the
 * pieces in memory. The readers take turns at hashing, which keeps them from outrunning it. */
static bool hash_pieces(HubStream *stream, StreamFile *file, const StreamPiece *fetch_before,
                        GError **error)
{
    while (file->is_hashing)
        if (!wait_briefly(stream, error))
            return false;
    file->is_hashing = true;
    bool ok = true;
    while (ok && file->unhashed < stream_file_end(file)) {
        bool fetches = file->unhashed < fetch_before;
        if (!fetches && !queue_of(stream, file->unhashed))
            break;
        ok = hash_next(stream, file, fetches, error);
    }
    file->is_hashing = false;
    g_cond_broadcast(&stream->arrived);
    return ok;
}

static bool read_streamed(void *context, const HubFile *source, uint64_t offset, void *buffer,
                          size_t size, GError **error)
{
    HubStream *stream = context;
    StreamFile *file = g_hash_table_lookup(stream->files, source);
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&stream->lock);
    for (size_t done = 0, length; done < size; done += length) {
        StreamPiece *piece = stream_file_find(file, offset + done);
        if (!piece->was_read) {
            piece->was_read = file->was_read = true;
            bool catches_up = stream_file_should_catch_up(file, piece, stream->memory / 4);
            if (!hash_pieces(stream, file, catches_up ? piece : file->unhashed, error))
                return false;
        }
        if (!obtain(stream, file, piece, error))
            return false;
        size_t within = offset + done - piece->offset;
        length = MIN(size - done, piece->size - within);
        memcpy((char *)buffer + done, piece->bytes + within, length);
        piece->unread -= MIN(piece->unread, length);
        set_state(stream, piece, piece->unread > 0 ? PIECE_UNREAD : PIECE_CONSUMED);
    }
    return true;
}

static bool cut_files(HubStream *stream, const GPtrArray *inputs, GError **error)
{
    for (guint i = 0; i < inputs->len; i++) {
        const Input *input = inputs->pdata[i];
        if (!input_is_remote(input))
            continue;
        if (!hub_check_size(stream->hub, hub_file_of(input), error))
            return false;
        StreamFile *file = stream_file_new(input, stream->request_bytes / PIECES_IN_REQUEST, error);
        if (!file)
            return false;
        g_hash_table_insert(stream->files, (void *)file->file, file);
    }
    return true;
}

HubStream *hub_stream_open(const HubRepository *hub, const GPtrArray *inputs, uint64_t memory,
                           Progress *progress, GPtrArray *warnings, GError **error)
{
    memory = MAX(memory, MIN_MEMORY);
    g_autoptr(HubStream) stream = g_new(HubStream, 1);
    *stream = (HubStream){
        .hub = hub,
        .memory = memory,
        .request_bytes = MIN(memory, STREAM_DEFAULT_MEMORY) / REQUESTS_IN_MEMORY,
        .progress = progress,
        .owner = pthread_self(),
        .warnings = warnings,
        .files = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)stream_file_free),
    };
    g_mutex_init(&stream->lock);
    g_cond_init(&stream->requested);
    g_cond_init(&stream->arrived);
    if (!cut_files(stream, inputs, error))
        return NULL;
    hub_clear_range_cache(hub);
    for (; stream->fetcher_count < CONNECTIONS; stream->fetcher_count++)
        if (!workers_start_background(&stream->fetchers[stream->fetcher_count], run_fetcher, stream,
                                      error))
            return NULL;
    hub_override_reads(hub, read_streamed, stream);
    return g_steal_pointer(&stream);
}

bool hub_stream_verify(HubStream *stream, GError **error)
{
    if (!stream)
        return true;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&stream->lock);
    GHashTableIter files;
    g_hash_table_iter_init(&files, stream->files);
    for (void *value; g_hash_table_iter_next(&files, NULL, &value);) {
        StreamFile *file = value;
        if (file->was_read && !hash_pieces(stream, file, stream_file_end(file), error))
            return false;
    }
    return check_no_error(stream, error);
}

void hub_stream_close(HubStream *stream)
{
    if (!stream)
        return;
    g_mutex_lock(&stream->lock);
    stream->watcher.cancelled = true;
    g_cond_broadcast(&stream->requested);
    g_mutex_unlock(&stream->lock);
    hub_override_reads(stream->hub, NULL, NULL);
    for (unsigned i = 0; i < stream->fetcher_count; i++)
        pthread_join(stream->fetchers[i], NULL);
    if (stream->warnings && stream->repeated_bytes > stream->memory)
        warnings_add(stream->warnings, "fetched-again",
                     "%s: %s had to be fetched again, since %s of memory does not hold the "
                     "tensors that the plan or the files' checksums go back to; raise --memory to "
                     "avoid that",
                     stream->hub->name, text_bytes(stream->repeated_bytes).text,
                     text_bytes(stream->memory).text);
    g_queue_clear_full(&stream->requests, g_free);
    g_hash_table_unref(stream->files);
    g_clear_error(&stream->error);
    g_cond_clear(&stream->arrived);
    g_cond_clear(&stream->requested);
    g_mutex_clear(&stream->lock);
    g_free(stream);
}
