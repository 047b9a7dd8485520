/* Long work on a thread of its own, which the planner follows without waiting. The owner starts a
 * task, reads its progress and messages before each frame, and collects it once the thread has
 * written to the wake descriptor. Until then, whatever the work writes belongs to the thread. */
#pragma once

#include "base/workers.h"

typedef enum {
    /* Runs at a low priority, shows its waits for the hub, and fails if cancelled however late. */
    TASK_MEASUREMENT,
    /* Has succeeded once its output is written, even if it is cancelled just then. */
    TASK_CONVERSION
} TaskKind;

/* A line of the work's progress_tell, or a warning that it posted. */
typedef struct {
    bool is_warning;
    char text[];
} TaskMessage;

typedef struct {
    /* The owner's. */
    bool running; /* started, and not collected yet */
    Stopwatch stopwatch;
    GPtrArray *messages; /* of TaskMessage: those read since the start */

    /* The thread's until `finished`. */
    GPtrArray *warnings;
    GError *error;

    /* Shared. */
    Progress progress;
    atomic_bool finished;
    pthread_mutex_t lock;
    GPtrArray *inbox; /* under the lock: the messages not read yet */

    TaskKind kind;
    void (*work)(void *context);
    void *context;
    int wake_descriptor;
    pthread_t thread;
} BackgroundTask;

void task_init(BackgroundTask *task, TaskKind kind, void (*work)(void *context), void *context,
               int wake_descriptor);
/* Cancels the work, and waits for its end. */
void task_clear(BackgroundTask *task);

/* The task must not be running. Drops the outcome of an earlier start. */
bool task_start(BackgroundTask *task, GError **error);
/* Moves new messages to `messages`, and returns the text of the last of them, or NULL. */
const char *task_read_messages(BackgroundTask *task);
/* Never waits. True once for each start, after which `error` and `warnings` hold the outcome. */
bool task_collect(BackgroundTask *task);

/* For the work to call with its BackgroundTask: sends the warnings so far as messages. */
void task_post_warnings(void *task);
