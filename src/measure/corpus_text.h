/* The start of a user's file of text, as one string. */
#pragma once

#include "base/input.h"

typedef struct {
    GString *text;
    bool records; /* it came from JSON Lines */
    bool whole;
} CorpusText;

/* What lies within the first `bytes` of the file, with line ends as LF. Records are joined by an
 * empty line, and each of a record's messages is a line "ROLE: CONTENT". */
bool corpus_text_read(CorpusText *result, const Input *input, uint64_t bytes, GError **error);

static inline void corpus_text_clear(CorpusText *result)
{
    if (result->text)
        g_string_free(result->text, TRUE);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CorpusText, corpus_text_clear)
