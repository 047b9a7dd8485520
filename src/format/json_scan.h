/* Steps through JSON text a value at a time, with Jansson parsing each one. That keeps a long
 * table out of memory, and gets past two things that Python writes and Jansson refuses: a NUL in a
 * key, and an integer beyond 64 bits, which becomes a real. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

typedef struct {
    const char *text;
    size_t size;                          /* below 2 GiB */
    size_t position;                      /* after a failure, where it was noticed */
    char problem[JSON_ERROR_TEXT_LENGTH]; /* empty until a call fails */
} JsonScan;

/* A new reference to the next value, which must lie within `limit` bytes; or NULL. */
json_t *json_scan_value(JsonScan *scan, size_t limit);

/* A new reference to the key of an object's next member, whose value the caller then takes. NULL
 * at the end of the object, and on failure. `first` says that the object is yet to be entered. */
json_t *json_scan_key(JsonScan *scan, bool first);

/* Whether no call has failed and only white space is left. */
bool json_scan_finish(JsonScan *scan);

/* A new reference to a whole file's value. A mistake is reported as PATH:LINE:COLUMN. */
json_t *json_scan_file(const char *path, GBytes *contents, GError **error);
