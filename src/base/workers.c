#include "base/workers.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

typedef struct {
    WorkerTask *run;
    void *context;
    Progress *progress;
    size_t count;
    atomic_size_t next;
    atomic_bool failed;
} Queue;

typedef struct {
    Queue *queue;
    unsigned number;
    pthread_t thread;
    size_t task;
    GError *error;
} Worker;

static void *work(void *argument)
{
    Worker *worker = argument;
    Queue *queue = worker->queue;
    Progress *progress = queue->progress;
    while (!queue->failed && !progress->cancelled &&
           (worker->task = queue->next++) < queue->count) {
        if (!queue->run(queue->context, worker->task, worker->number, &worker->error))
            queue->failed = true;
        if (worker->number == 0 && progress->report)
            progress->report(progress, progress->context);
    }
    return NULL;
}

bool workers_run(unsigned threads, size_t count, WorkerTask *run, void *context, Progress *progress,
                 GError **error)
{
    Queue queue = {.run = run, .context = context, .progress = progress, .count = count};
    g_autofree Worker *workers = g_new0(Worker, threads);
    for (unsigned i = 0; i < threads; i++)
        workers[i] = (Worker){.queue = &queue, .number = i};

    /* Where the system refuses a thread, those that started share its tasks. */
    unsigned started = 1;
    while (started < MIN(threads, count) &&
           pthread_create(&workers[started].thread, NULL, work, &workers[started]) == 0)
        started++;
    work(&workers[0]);
    for (unsigned i = 1; i < started; i++)
        pthread_join(workers[i].thread, NULL);

    Worker *first = NULL;
    for (unsigned i = 0; i < started; i++)
        if (workers[i].error && (!first || workers[i].task < first->task))
            first = &workers[i];
    if (first)
        g_propagate_error(error, g_steal_pointer(&first->error));
    for (unsigned i = 0; i < started; i++)
        g_clear_error(&workers[i].error);
    if (first)
        return false;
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

void workers_give_way(void)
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
