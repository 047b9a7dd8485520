/* Files of calibration data: the start of a file or a pipe as text, and the files of a folder. */
#pragma once

#include "base/status.h"

typedef struct {
    const char *path;
    GString *text; /* UTF-8, with LF for line ends and no byte order mark */
    bool whole;
    bool binary; /* after a failure: it is neither text nor a data set in another format */
} DataFile;

/* Reads the first `bytes` of the contents, which may be in gzip. What a pipe has given is kept
 * until the program ends, so a pipe too can be read many times, from any thread. */
bool data_file_read(DataFile *file, const char *path, size_t bytes, GError **error);

static inline void data_file_clear(DataFile *file)
{
    if (file->text)
        g_string_free(file->text, TRUE);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DataFile, data_file_clear)

/* Whether the name ends in one of these, as in "csv|tsv", and perhaps then in ".gz". */
bool data_file_is_named(const DataFile *file, const char *extensions);

/* The line on which a byte of the text lies. */
size_t data_file_line(const DataFile *file, size_t offset);

/* A new array of the paths of the files at any depth, in natural order of their names. It leaves
 * out what is hidden and what only describes a data set, and refuses a folder with nothing else. */
GPtrArray *data_folder_list(const char *folder, GError **error);
