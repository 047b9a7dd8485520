/* Records in JSON: one on each line, the items of an array, or those of the arrays in a wrapping
 * object. The text is scanned a record at a time, so the start of a large file is enough. */
#include "base/json_scan.h"
#include "calib/data/example.h"
#include "calib/data/messages.h"
#include "calib/data/records.h"

#include <string.h>

enum {
    /* A problem this near the end of what was read may come from the cut alone. */
    CUT_MARGIN_BYTES = 16,
    /* An object that is larger is first taken for a wrapper, so that it need not be read whole. */
    LARGE_OBJECT_BYTES = 1 << 20
};

typedef struct {
    JsonScan scan;
    RecordSink *sink;
    void *context;
    GError **error;
    bool refused; /* by the sink */
} JsonReader;

static JsonScan scan_of(const DataFile *file)
{
    return (JsonScan){.text = file->text->str, .size = file->text->len, .whole_file = true};
}

/* The limit on values holds for each record by itself. */
static json_t *next_value(JsonScan *scan, size_t limit)
{
    scan->values = 0;
    return json_scan_short_value(scan, limit);
}

static bool is_going(const JsonReader *reader)
{
    return !reader->refused && !*reader->scan.problem;
}

static size_t next_offset(JsonScan *scan)
{
    scan->position += strspn(scan->text + scan->position, " \t\n");
    return scan->position;
}

static void emit(JsonReader *reader, const json_t *record, size_t offset)
{
    reader->refused = !reader->sink(reader->context, record, offset, reader->error);
}

static void read_record(JsonReader *reader)
{
    size_t offset = next_offset(&reader->scan);
    g_autoptr(json_t) record = next_value(&reader->scan, reader->scan.size);
    if (record)
        emit(reader, record, offset);
}

static void read_array(JsonReader *reader)
{
    for (bool first = true; is_going(reader) && json_scan_item(&reader->scan, first); first = false)
        read_record(reader);
}

/* The first item of the array that comes next, other than empty ones; or NULL. */
static json_t *peek_item(JsonScan ahead)
{
    for (bool first = true; json_scan_item(&ahead, first); first = false) {
        json_t *item = next_value(&ahead, ahead.size);
        if (!item || !messages_is_empty(item))
            return item;
        json_decref(item);
    }
    return NULL;
}

/* Strings under another key are more likely tags, or one column of several. */
static bool lists_records(const JsonScan *scan, const char *key)
{
    static const char *const common_keys[] = {"text",    "texts",    "data",    "documents",
                                              "samples", "train",    "prompts", "records",
                                              "rows",    "examples", NULL};
    g_autoptr(json_t) item = peek_item(*scan);
    if (!item || messages_is_message(item))
        return false;
    return g_strv_contains(common_keys, key) || example_has_layout(item);
}

/* Reads the lists of records among an object's members, and says whether there were any. */
static bool read_wrapper(JsonReader *reader)
{
    g_autoptr(GString) key = g_string_new(NULL);
    bool found = false;
    for (bool first = true; is_going(reader) && json_scan_key(&reader->scan, first, key);
         first = false) {
        if (lists_records(&reader->scan, key->str)) {
            found = true;
            read_array(reader);
        } else {
            json_decref(next_value(&reader->scan, reader->scan.size));
        }
    }
    return found;
}

/* Row `row` of a table that is stored by columns, each a list or, as pandas writes it, an object
 * keyed by the rows' labels. NULL past the last row, or if `table` is no such thing. */
static json_t *row_of_columns(const json_t *table, size_t row, const char *label)
{
    g_autoptr(json_t) record = json_object();
    const char *name;
    json_t *column;
    json_object_foreach ((json_t *)table, name, column) {
        json_t *cell = label ? json_object_get(column, label) : json_array_get(column, row);
        if (!cell)
            return NULL;
        json_object_set(record, name, cell);
    }
    return example_has_layout(record) ? g_steal_pointer(&record) : NULL;
}

/* An object that wraps no lists of records is a table of columns, or one record. */
static void read_columns(JsonReader *reader)
{
    size_t offset = next_offset(&reader->scan), rows = 0;
    g_autoptr(json_t) table = next_value(&reader->scan, reader->scan.size);
    json_t *first_column = json_object_iter_value(json_object_iter(table));
    void *label = json_object_iter(first_column);
    for (; !reader->refused; rows++, label = json_object_iter_next(first_column, label)) {
        g_autoptr(json_t) record = row_of_columns(table, rows, json_object_iter_key(label));
        if (!record)
            break;
        emit(reader, record, offset);
    }
    if (table && rows == 0)
        emit(reader, table, offset);
}

static void read_object(JsonReader *reader)
{
    JsonScan start = reader->scan;
    g_autoptr(json_t) record = next_value(&reader->scan, LARGE_OBJECT_BYTES);
    if (example_has_layout(record)) {
        emit(reader, record, start.position);
        return;
    }
    bool is_large = reader->scan.position - start.position >= LARGE_OBJECT_BYTES - CUT_MARGIN_BYTES;
    if (!record && !is_large)
        return;
    reader->scan = start;
    if (!read_wrapper(reader)) {
        reader->scan = start;
        read_columns(reader);
    }
}

bool json_records_read(const DataFile *file, RecordSink *sink, void *context, GError **error)
{
    JsonReader reader = {scan_of(file), sink, context, error, false};
    JsonScan *scan = &reader.scan;
    while (is_going(&reader) && next_offset(scan) < scan->size) {
        g_autoptr(json_t) item = peek_item(*scan);
        if (json_scan_at(scan, '{'))
            read_object(&reader);
        else if (json_scan_at(scan, '[') && !messages_is_message(item))
            read_array(&reader);
        else
            read_record(&reader);
    }
    if (reader.refused)
        return false;
    bool is_cut = !file->whole && scan->position + CUT_MARGIN_BYTES >= scan->size;
    return is_cut || json_scan_finish_file(scan, file->path, error);
}

#define STRING "\"(?:[^\"\\\\\\n]++|\\\\.)*+"

bool json_records_detect(const DataFile *file)
{
    /* After any brackets and empty records: an object's first key, or an array's first string. */
    static const char pattern[] = "^(?:[[,\\s]|null|\\{\\}|\\]|\"\")*+\\{\\s*+" STRING "\"\\s*+:|"
                                  "^\\s*+\\[\\s*+" STRING "(\"\\s*+[],]|\\\\?\\z)";
    if (data_file_is_named(file, "jsonl|ndjson|json"))
        return true;
    if (!g_regex_match_simple(pattern, file->text->str, G_REGEX_RAW, 0))
        return false;
    /* Prose may start by quoting some JSON, and then goes on with words. */
    JsonScan scan = scan_of(file);
    g_autoptr(json_t) first = next_value(&scan, LARGE_OBJECT_BYTES);
    return !first || example_has_layout(first) || strchr("{[,", scan.text[next_offset(&scan)]);
}
