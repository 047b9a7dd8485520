/* Splits JSON and CSV into records. Unless the file is whole, one that is cut short is left out. */
#pragma once

#include "base/json.h"
#include "calib/data/data_file.h"

/* `offset` is where the record starts in the file's text. */
typedef bool RecordSink(void *context, const json_t *record, size_t offset, GError **error);

/* Each format is known by the file's name, or else by how its text starts. */

/* JSON Lines, an array, or an object that wraps arrays. */
bool json_records_detect(const DataFile *file);
bool json_records_read(const DataFile *file, RecordSink *sink, void *context, GError **error);

/* A table with a header. Each row becomes an object of strings, keyed by the columns' names. */
bool csv_records_detect(const DataFile *file);
bool csv_records_read(const DataFile *file, RecordSink *sink, void *context, GError **error);
