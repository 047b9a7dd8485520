/* Steps through JSON text a value at a time. Tables of a hundred thousand tensors or tokens are
 * read this way without a tree being built: plain strings and sizes in place, and all else by
 * Jansson.
 *
 * It also gets past two things that Python writes and Jansson refuses: a NUL in a key, and an
 * integer beyond 64 bits, which becomes a real. */
#pragma once

#include "base/json.h"

#include <stdint.h>

/* json_loadb, within the limits of input_limits.h. `outcome` may be NULL. */
json_t *json_load_limited(const char *text, size_t size, size_t flags, json_error_t *outcome);

typedef struct {
    const char *text;
    size_t size;                          /* below 2 GiB */
    size_t position;                      /* after a failure, where it was noticed */
    char problem[JSON_ERROR_TEXT_LENGTH]; /* empty until a call fails */
    size_t values;                        /* that have been given to Jansson */
    bool whole_file;                      /* see json_scan_file */
} JsonScan;

/* The result borrows the text. */
JsonScan json_scan_start(GBytes *text);

/* Passes over the next value, which must lie within `limit` bytes. */
bool json_scan_skip(JsonScan *scan, size_t limit);

/* A new reference to the next value; the first must lie within `limit` bytes. */
json_t *json_scan_short_value(JsonScan *scan, size_t limit);
json_t *json_scan_value(JsonScan *scan);

/* Whether the next value starts with this character. */
bool json_scan_at(JsonScan *scan, char mark);

/* Records a problem of the caller's at the current position, and returns false. */
bool json_scan_refuse(JsonScan *scan, const char *problem);
bool json_scan_refuse_count(JsonScan *scan, const char *what, size_t limit);
/* Refuses a large document with too many of `what` in one object or list, which also has up to
 * `others` members, before memory is spent on them. The caller still counts as it reads. */
bool json_scan_count_ahead(JsonScan *scan, const char *what, size_t limit, size_t others);

/* A non-negative integer below 2^63. Failing records no problem. */
bool json_scan_size(JsonScan *scan, uint64_t *size);

bool json_scan_string(JsonScan *scan, GString *value);

/* An array of at most `capacity` non-negative integers, each below 2^63. */
bool json_scan_sizes(JsonScan *scan, uint64_t *sizes, size_t capacity, size_t *count);

/* The key of an object's next member, whose value the caller then takes. False at the end of the
 * object, and on failure. `first` says that the object is yet to be entered. */
bool json_scan_key(JsonScan *scan, bool first, GString *key);

/* Likewise, whether an array has another item. */
bool json_scan_item(JsonScan *scan, bool first);

/* Whether no call has failed and only white space is left. */
bool json_scan_finish(JsonScan *scan);

/* Likewise, and reports the problem as PATH:LINE:COLUMN. */
bool json_scan_finish_file(JsonScan *scan, const char *path, GError **error);

/* A new reference to a whole file's value. Python's Infinity, -Infinity and NaN, for which Jansson
 * has no number, become strings that json_file_text turns back. */
json_t *json_scan_file(const char *path, GBytes *contents, GError **error);
/* Whether the value stands for NaN in that way. */
bool json_file_is_nan(const json_t *value);
/* The text of a file that holds the value, as a new string. */
char *json_file_text(const json_t *value);
