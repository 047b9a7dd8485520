#include "model/hub/stream.h"

#include "base/workers.h"
#include "model/hub/excerpts.h"
#include "model/hub/pieces.h"
#include "model/hub/watch.h"

#include <string.h>

enum {
    CONNECTIONS = 4,
    REQUESTS_IN_MEMORY = 16,
    PIECES_IN_REQUEST = 4,
    REQUESTS_AHEAD = 3,
    MOST_PIECES_AHEAD = 256, /* keeps a file of tiny tensors quick */
    LEAST_MEMORY = 1 << 20,
    MOST_ORDERS = 8, /* of one piece; more than any survey makes */
    NAP_MICROSECONDS = 20000
};

/* One request, for pieces that follow one another. */
typedef struct {
    Stream *stream;
    Pieces *file;
    Piece *next, *end;
    size_t filled; /* of the next */
} Order;

struct Stream {
    const HubRepository *hub;
    uint64_t memory, request_bytes;
    Progress *progress;
    pthread_t owner;
    GPtrArray *warnings;
    GHashTable *files; /* from HubFile to Pieces */
    pthread_t fetchers[CONNECTIONS];
    unsigned fetcher_count;
    Progress watcher; /* the fetchers' */

    GMutex lock; /* of the rest, and of the pieces */
    GCond ordered, arrived;
    GQueue orders;
    GQueue unread, spent;
    uint64_t unread_bytes; /* with those on order */
    uint64_t spent_bytes;
    uint64_t repeated_bytes;
    GError *error; /* the first request that failed */
};

static GQueue *queue_of(Stream *stream, const Piece *piece)
{
    return piece->state == PIECE_SPENT    ? &stream->spent
           : piece->state == PIECE_UNREAD ? &stream->unread
                                          : NULL;
}

static uint64_t *tally_of(Stream *stream, const Piece *piece)
{
    return piece->state == PIECE_SPENT ? &stream->spent_bytes : &stream->unread_bytes;
}

/* Also makes it the latest used. */
static void set_state(Stream *stream, Piece *piece, PieceState state)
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

/* Drops the queue's oldest pieces, and tells whether that was enough. */
static bool make_room(Stream *stream, const GQueue *queue, size_t size)
{
    for (GList *link = queue->head;
         stream->unread_bytes + stream->spent_bytes + size > stream->memory;) {
        if (!link)
            return false;
        Piece *piece = link->data;
        link = link->next;
        if (piece->waiters == 0) {
            set_state(stream, piece, PIECE_ABSENT);
            g_clear_pointer(&piece->bytes, g_free);
        }
    }
    return true;
}

/* Orders as much from `first` on as is worth having while `wanted` is read, and returns the piece
 * after that. Other tensors may not be wanted for a long while, so they get only a share of the
 * memory. */
static Piece *place_order(Stream *stream, Pieces *file, Piece *first, const Piece *wanted)
{
    bool takes_others = stream->unread_bytes <= stream->memory / 4;
    Piece *piece = first;
    for (; piece < pieces_end(file) && piece->state == PIECE_ABSENT &&
           piece->offset - first->offset < stream->request_bytes;
         piece++) {
        if (piece->tensor != wanted->tensor && (!takes_others || piece->orders > 0))
            break;
        if (!make_room(stream, &stream->spent, piece->size) &&
            (piece->tensor != wanted->tensor || !make_room(stream, &stream->unread, piece->size)) &&
            piece != wanted)
            break;
        stream->repeated_bytes += piece->orders++ > 0 ? piece->size : 0;
        piece->unread = piece->size - piece->padding;
        piece->bytes = g_malloc(piece->size);
        set_state(stream, piece, PIECE_ORDERED);
    }
    if (piece > first) {
        Order *order = g_new(Order, 1);
        *order = (Order){stream, file, first, piece, 0};
        g_queue_push_nth(&stream->orders, order, first == wanted ? 0 : -1);
        g_cond_signal(&stream->ordered);
    }
    return piece;
}

static void order_from(Stream *stream, Pieces *file, Piece *wanted)
{
    Piece *piece = wanted;
    for (int steps = 0; steps < MOST_PIECES_AHEAD && piece < pieces_end(file) &&
                        piece->offset - wanted->offset < REQUESTS_AHEAD * stream->request_bytes;
         steps++) {
        Piece *after = place_order(stream, file, piece, wanted);
        piece = MAX(after, piece + 1);
    }
}

/* A piece that is on order is its fetcher's alone, so it is filled without the lock. */
static bool take(void *context, const char *bytes, size_t size, GError **error G_GNUC_UNUSED)
{
    Order *order = context;
    Stream *stream = order->stream;
    for (size_t done = 0, length; done < size; done += length) {
        length = MIN(size - done, order->next->size - order->filled);
        memcpy(order->next->bytes + order->filled, bytes + done, length);
        if ((order->filled += length) < order->next->size)
            break;
        order->filled = 0;
        g_mutex_lock(&stream->lock);
        set_state(stream, order->next++, PIECE_UNREAD);
        g_cond_broadcast(&stream->arrived);
        g_mutex_unlock(&stream->lock);
    }
    return true;
}

/* Called with the lock held, and lets go of it meanwhile. */
static void fulfil(Stream *stream, Order *order)
{
    const HubRepository *hub = stream->hub;
    const HubFile *file = order->file->file;
    g_autofree char *url = hub_file_url(hub->client, hub->cache.commit, file);
    HubRange range = {.url = url,
                      .shortcut = g_strdup(order->file->shortcut),
                      .file_size = file->size,
                      .offset = order->next->offset,
                      .end = order->end[-1].offset + order->end[-1].size,
                      .patient = true,
                      .is_one_of_many = true,
                      .take = take,
                      .context = order};
    g_autoptr(GError) failure = NULL;
    g_mutex_unlock(&stream->lock);
    hub_client_range(hub->client, &range, &failure);
    g_mutex_lock(&stream->lock);

    g_free(order->file->shortcut);
    order->file->shortcut = range.shortcut;
    if (failure && !stream->error)
        g_propagate_prefixed_error(&stream->error, g_steal_pointer(&failure), "%s/%s: ", hub->name,
                                   file->path);
}

static void *fetch_orders(void *context)
{
    Stream *stream = context;
    hub_set_watcher(&stream->watcher);
    g_mutex_lock(&stream->lock);
    while (!stream->watcher.cancelled && !stream->error) {
        g_autofree Order *order = g_queue_pop_head(&stream->orders);
        if (order)
            fulfil(stream, order);
        else
            g_cond_wait(&stream->ordered, &stream->lock);
    }
    g_mutex_unlock(&stream->lock);
    return NULL;
}

static bool wait_for(Stream *stream, const Piece *piece, GError **error)
{
    Progress *progress = stream->progress;
    while (piece->state == PIECE_ORDERED && !stream->error && !progress->cancelled &&
           !stream->watcher.cancelled) {
        progress->waiting_for = stream->watcher.waiting_for;
        if (pthread_equal(pthread_self(), stream->owner))
            hub_carry_on(progress, NULL);
        g_cond_wait_until(&stream->arrived, &stream->lock,
                          g_get_monotonic_time() + NAP_MICROSECONDS);
        progress->waiting_for = NULL;
    }
    if (piece->state != PIECE_ORDERED)
        return true;
    if (!stream->error)
        return status_cancel(error);
    g_propagate_error(error, g_error_copy(stream->error));
    return false;
}

static bool obtain(Stream *stream, Pieces *file, Piece *piece, GError **error)
{
    if (piece->state == PIECE_ABSENT && piece->orders >= MOST_ORDERS)
        return status_fail(error,
                           "%s/%s: the plan goes over one of its tensors again and again, and %s "
                           "of memory does not hold it; raise --memory, or drop --stream",
                           stream->hub->name, file->file->path, text_bytes(stream->memory).text);
    piece->waiters++;
    if (piece->state == PIECE_ABSENT || piece->unread == piece->size - piece->padding)
        order_from(stream, file, piece);
    bool arrived = wait_for(stream, piece, error);
    piece->waiters--;
    return arrived;
}

static bool read_streamed(void *context, const HubFile *source, uint64_t offset, void *buffer,
                          size_t size, GError **error)
{
    Stream *stream = context;
    Pieces *file = g_hash_table_lookup(stream->files, source);
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&stream->lock);
    for (size_t done = 0, length; done < size; done += length) {
        Piece *piece = pieces_find(file, offset + done);
        if (!obtain(stream, file, piece, error))
            return false;
        size_t within = offset + done - piece->offset;
        length = MIN(size - done, piece->size - within);
        memcpy((char *)buffer + done, piece->bytes + within, length);
        piece->unread -= MIN(piece->unread, length);
        set_state(stream, piece, piece->unread > 0 ? PIECE_UNREAD : PIECE_SPENT);
    }
    return true;
}

static bool cut_files(Stream *stream, const Model *model, GError **error)
{
    for (guint i = 0; i < model->inputs->len; i++) {
        const Input *input = model->inputs->pdata[i];
        if (!input_is_remote(input))
            continue;
        Pieces *file = pieces_new(input, stream->request_bytes / PIECES_IN_REQUEST, error);
        if (!file)
            return false;
        g_hash_table_insert(stream->files, (void *)file->file, file);
    }
    return true;
}

Stream *stream_open(const Model *model, uint64_t memory, Progress *progress, GPtrArray *warnings,
                    GError **error)
{
    memory = MAX(memory, LEAST_MEMORY);
    g_autoptr(Stream) stream = g_new(Stream, 1);
    *stream = (Stream){
        .hub = model->hub,
        .memory = memory,
        .request_bytes = MIN(memory, STREAM_USUAL_MEMORY) / REQUESTS_IN_MEMORY,
        .progress = progress,
        .owner = pthread_self(),
        .warnings = warnings,
        .files = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)pieces_free),
    };
    g_mutex_init(&stream->lock);
    g_cond_init(&stream->ordered);
    g_cond_init(&stream->arrived);
    if (!cut_files(stream, model, error))
        return NULL;
    hub_forget_excerpts(model->hub);
    for (; stream->fetcher_count < CONNECTIONS; stream->fetcher_count++)
        if (!workers_start_background(&stream->fetchers[stream->fetcher_count], fetch_orders,
                                      stream, error))
            return NULL;
    hub_divert_reads(model->hub, read_streamed, stream);
    return g_steal_pointer(&stream);
}

void stream_close(Stream *stream)
{
    if (!stream)
        return;
    g_mutex_lock(&stream->lock);
    stream->watcher.cancelled = true;
    g_cond_broadcast(&stream->ordered);
    g_mutex_unlock(&stream->lock);
    hub_divert_reads(stream->hub, NULL, NULL);
    for (unsigned i = 0; i < stream->fetcher_count; i++)
        pthread_join(stream->fetchers[i], NULL);
    if (stream->warnings && stream->repeated_bytes > stream->memory)
        warnings_add(stream->warnings,
                     "%s: %s had to be fetched again, since the plan goes over tensors that %s of "
                     "memory does not hold more than once; raise --memory to avoid that",
                     stream->hub->name, text_bytes(stream->repeated_bytes).text,
                     text_bytes(stream->memory).text);
    g_queue_clear_full(&stream->orders, g_free);
    g_hash_table_unref(stream->files);
    g_clear_error(&stream->error);
    g_cond_clear(&stream->arrived);
    g_cond_clear(&stream->ordered);
    g_mutex_clear(&stream->lock);
    g_free(stream);
}
