/* How the engine reports failures and warnings, since it never prints or exits.
 *
 * A function that can fail takes a GError ** last, and returns false or NULL once it has set it.
 * A message is one line that names the file, the cause and the way out. It holds users' text as
 * it is: whoever shows it calls text_printable. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    STATUS_FAILED = 1,
    STATUS_CORRUPT,      /* the source's weights are corrupt, so no other type would help */
    STATUS_OUT_OF_RANGE, /* the weights are too large for their type */
    STATUS_STALE,        /* unfinished work cannot be resumed */
    STATUS_NETWORK,      /* may pass by itself */
    STATUS_OVER_BUDGET,  /* a remote read that its ReadBudget does not allow */
    STATUS_USAGE,
    STATUS_CANCELLED
} StatusCode;

/* Each sets the error and is false, so that `return status_fail(error, ...)` reads well. */
#define status_fail(error, ...) (status_set(error, STATUS_FAILED, __VA_ARGS__), status_false())
#define status_usage(error, ...) (status_set(error, STATUS_USAGE, __VA_ARGS__), status_false())
#define status_cancel(error) (status_set(error, STATUS_CANCELLED, "cancelled"), status_false())
/* Appends the system's words for errno. */
#define status_errno(error, ...) (status_set_errno(error, __VA_ARGS__), status_false())

void status_set(GError **error, StatusCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);
void status_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
bool status_is(const GError *error, StatusCode code);

/* A visible `false` for static analysis, which does not look inside variadic functions. */
static inline bool status_false(void)
{
    return false;
}

typedef struct {
    char *id; /* such as "no-effect". Scripts and tests match it, so it never changes */
    char *text;
} Warning;

/* Warnings are a GPtrArray that owns its elements. */
GPtrArray *warnings_new(void);
void warnings_add(GPtrArray *warnings, const char *id, const char *format, ...) G_GNUC_PRINTF(3, 4);
void warnings_copy(GPtrArray *warnings, const GPtrArray *more);
bool warnings_contain(const GPtrArray *warnings, const char *text);

static inline Warning *warning_at(const GPtrArray *warnings, guint index)
{
    return warnings->pdata[index];
}
