/* The start of a user's file of calibration data, as one string. */
#pragma once

#include "calib/data/chat_format.h"
#include "calib/data/data_file.h"

typedef struct {
    GString *text;
    bool records;           /* it came from JSON or CSV */
    bool ends_in_template;  /* the last record was a chat, which its template has closed */
    size_t taken, rejected; /* records that gave text; chats that the template rejected */
    char *rejection;        /* where the first of those is, and why */
} CorpusText;

/* Plain text stays as it is. Records are joined by an empty line, and chats by their template. */
bool corpus_text_read(CorpusText *result, const DataFile *file, ChatFormat *format, GError **error);

/* Refuses data of which the template rejected more than it took. */
bool corpus_text_check_rejections(const CorpusText *text, GError **error);

void corpus_text_clear(CorpusText *result);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CorpusText, corpus_text_clear)
