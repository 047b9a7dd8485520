#include "base/workers.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

/* The tasks of one call of workers_run. */
typedef struct {
    WorkerTask *run;
    void *context;
    Progress *progress;
    size_t count;
    unsigned threads;
    atomic_size_t next;
    atomic_bool failed;
    GError *error; /* of the first failing task, under the pool's lock */
    size_t failed_task;
} TaskQueue;

/* Threads that sleep between queues. Each calling thread has a pool of its own, whose threads
 * inherit its priority, so the planner's background tasks never wait for one another. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t opened, drained;
    TaskQueue *queue; /* NULL while none is open */
    uint64_t round;   /* counts the queues, so that a thread joins each only once */
    unsigned numbered, busy;
    bool closing;
    unsigned size;
    pthread_t threads[WORKERS_LIMIT];
} ThreadPool;

static void take_tasks(ThreadPool *pool, TaskQueue *queue, unsigned worker)
{
    Progress *progress = queue->progress;
    while (!queue->failed && !progress->cancelled) {
        size_t task = queue->next++;
        if (task >= queue->count)
            return;
        g_autoptr(GError) error = NULL;
        if (!queue->run(queue->context, task, worker, &error)) {
            queue->failed = true;
            pthread_mutex_lock(&pool->lock);
            if (error && (!queue->error || task < queue->failed_task)) {
                g_clear_error(&queue->error);
                queue->error = g_steal_pointer(&error);
                queue->failed_task = task;
            }
            pthread_mutex_unlock(&pool->lock);
        }
        if (worker == 0 && progress->report)
            progress->report(progress, progress->context);
    }
}

static void *serve(void *argument)
{
    ThreadPool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    unsigned worker = ++pool->numbered;
    for (uint64_t served = 0; !pool->closing;) {
        TaskQueue *queue = pool->queue;
        if (!queue || served == pool->round || worker >= queue->threads) {
            pthread_cond_wait(&pool->opened, &pool->lock);
            continue;
        }
        served = pool->round;
        pool->busy++;
        pthread_mutex_unlock(&pool->lock);
        take_tasks(pool, queue, worker);
        pthread_mutex_lock(&pool->lock);
        if (--pool->busy == 0)
            pthread_cond_signal(&pool->drained);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void pool_free(void *argument)
{
    ThreadPool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->opened);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->size; i++)
        pthread_join(pool->threads[i], NULL);
    g_free(pool);
}

/* A thread's pool, while it is not in use. It ends with that thread. */
static GPrivate idle_pool = G_PRIVATE_INIT(pool_free);

bool workers_run(unsigned threads, size_t count, WorkerTask *run, void *context, Progress *progress,
                 GError **error)
{
    /* A task that spreads work of its own finds no idle pool, and makes another. */
    ThreadPool *pool = g_private_get(&idle_pool);
    g_private_set(&idle_pool, NULL);
    if (!pool) {
        pool = g_new(ThreadPool, 1);
        *pool = (ThreadPool){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                             .drained = PTHREAD_COND_INITIALIZER};
    }
    TaskQueue queue = {run, context, progress, count,
                       .threads = (unsigned)MIN(MIN(threads, count), WORKERS_LIMIT)};
    /* Where the system refuses a thread, those that started share its tasks. */
    while (pool->size + 1 < queue.threads &&
           workers_start_background(&pool->threads[pool->size], serve, pool, NULL))
        pool->size++;

    pthread_mutex_lock(&pool->lock);
    pool->queue = &queue;
    pool->round++;
    pthread_mutex_unlock(&pool->lock);
    if (queue.threads > 1)
        pthread_cond_broadcast(&pool->opened);
    take_tasks(pool, &queue, 0);
    pthread_mutex_lock(&pool->lock);
    pool->queue = NULL;
    while (pool->busy > 0)
        pthread_cond_wait(&pool->drained, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    g_private_replace(&idle_pool, pool);

    if (queue.error) {
        g_propagate_error(error, queue.error);
        return false;
    }
    return !progress->cancelled || status_cancel(error);
}

sigset_t workers_block_signals(void)
{
    sigset_t blocked, previous;
    sigfillset(&blocked);
    /* A fault must reach its handler on the thread that made it. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGTRAP);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    return previous;
}

bool workers_start_background(pthread_t *thread, void *(*run)(void *), void *argument,
                              GError **error)
{
    sigset_t previous = workers_block_signals();
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (failure)
        return status_fail(error, "cannot start a thread: %s; ask for fewer with --threads",
                           g_strerror(failure));
    return true;
}

void workers_lower_priority(void)
{
#ifdef __linux__
    enum { NICENESS = 10 };
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
#endif
}

void workers_wake(int descriptor)
{
    /* If the pipe is full, its reader is about to wake anyway. */
    int saved = errno;
    if (write(descriptor, "", 1) < 0)
        errno = saved;
}
