/* Numbers and names as people read and type them. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Returned by value, so that `text_bytes(n).text` can be an argument of printf. What does not
 * fit ends in "...". */
typedef struct {
    char text[64];
} ShortText;

ShortText text_short(const char *format, ...) G_GNUC_PRINTF(1, 2);
ShortText text_bytes(uint64_t bytes);    /* "1.01 GiB" */
ShortText text_bytes_up(uint64_t bytes); /* rounded up, so that typing it back is enough */
ShortText text_count(uint64_t count);    /* "1.71B" */
ShortText text_duration(double seconds); /* "4.2 s", "3 min 05 s" */
/* "s", unless the count is 1. */
const char *text_plural(uint64_t count);

/* Reads "1000000", "14GB" or "4.5 GiB". */
bool text_parse_bytes(const char *text, uint64_t *bytes);

/* The terminal cells that a character, or printable text, takes. */
int text_character_width(gunichar character);
int text_width(const char *printable);

/* A new string that is safe on a terminal: control characters and invalid UTF-8 are escaped. */
char *text_printable(const char *text);

/* A new string that a shell reads back as one word, quoted only where it must be. */
char *text_shell_word(const char *text);

/* Turns CRLF and CR into LF. */
void text_unify_line_ends(GString *text);

/* Like strcmp, but runs of digits compare as numbers: layers.2 comes before layers.10. */
int text_compare_naturally(const char *a, const char *b);

/* Equality that ignores letter case, '-' and '_'. */
bool text_same_word(const char *a, const char *b);

/* The Levenshtein distance, ignoring case; for "did you mean". */
size_t text_distance(const char *a, const char *b);

/* The word of a NULL-ended list that `typed` is probably a typo for, or NULL. */
const char *text_nearest(const char *typed, const char *const *words);
