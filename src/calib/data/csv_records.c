/* RFC 4180, with any of the separators that spreadsheets use. */
#include "calib/data/example.h"
#include "calib/data/records.h"

#include <string.h>

#define SEPARATORS ",\t;|"

enum { MAX_COLUMNS = 16384, MAX_ROWS_ABOVE_HEADER = 8 };

typedef enum { ROW_READ, ROW_NONE, ROW_UNCLOSED, ROW_TOO_WIDE } RowOutcome;

typedef struct {
    const DataFile *file;
    const char *at, *row_start;
    char separator; /* LF in a table of one column, whose commas are text */
    RowOutcome outcome;
} CsvCursor;

/* The quote that closes the field which opens at `start`, or NULL. */
static const char *closing_quote(const char *start)
{
    const char *quote = strchr(start + 1, '"');
    while (quote && quote[1] == '"')
        quote = strchr(quote + 2, '"');
    return quote;
}

/* A field that merely starts with a quotation, as in a TSV that quotes nothing, keeps it. */
static char *read_field(CsvCursor *cursor)
{
    const char ends[] = {cursor->separator, '\n', '\0'};
    const char *start = cursor->at, *opening = start + strspn(start, " ");
    const char *closing = *opening == '"' ? closing_quote(opening) : NULL;
    const char *after = closing ? closing + 1 + strspn(closing + 1, " ") : NULL;
    if (after && strchr(ends, *after)) {
        GString *field = g_string_sized_new((gsize)(closing - opening));
        for (const char *at = opening + 1; at < closing; at += *at == '"' ? 2 : 1)
            g_string_append_c(field, *at);
        cursor->at = after;
        return g_string_free(field, FALSE);
    }
    if (*opening == '"' && !closing && !cursor->file->whole)
        cursor->outcome = ROW_NONE;
    else if (*opening == '"' && !closing && cursor->separator != '\t')
        cursor->outcome = ROW_UNCLOSED;
    cursor->at += strcspn(start, ends);
    return g_strndup(start, (gsize)(cursor->at - start));
}

/* A new array of the next row's fields, or NULL with the reason in the cursor. */
static GPtrArray *read_row(CsvCursor *cursor)
{
    g_autoptr(GPtrArray) fields = g_ptr_array_new_with_free_func(g_free);
    cursor->row_start = cursor->at;
    cursor->outcome = *cursor->at ? ROW_READ : ROW_NONE;
    while (cursor->outcome == ROW_READ) {
        g_ptr_array_add(fields, read_field(cursor));
        char end = *cursor->at;
        cursor->at += end != '\0';
        if (fields->len > MAX_COLUMNS)
            cursor->outcome = ROW_TOO_WIDE;
        else if (!end && !cursor->file->whole)
            cursor->outcome = ROW_NONE;
        else if (!end || end == '\n')
            break;
    }
    return cursor->outcome == ROW_READ ? g_steal_pointer(&fields) : NULL;
}

static bool is_blank(const char *field)
{
    return field[strspn(field, " \t")] == '\0';
}

/* The fields up to the last that is not blank. */
static size_t used_width(const GPtrArray *row)
{
    size_t width = row->len;
    while (width > 0 && is_blank(row->pdata[width - 1]))
        width--;
    return width;
}

/* Of two columns with one name, the first counts. */
static json_t *make_record(const GPtrArray *header, const GPtrArray *row)
{
    json_t *record = json_object();
    for (guint i = 0; i < MIN(header->len, row->len); i++) {
        const char *name = g_strstrip(header->pdata[i]);
        if (!json_object_get(record, name))
            json_object_set_new(record, name, json_string(row->pdata[i]));
    }
    return record;
}

static bool names_a_layout(const GPtrArray *header)
{
    g_autoptr(json_t) record = make_record(header, header);
    return example_has_layout(record);
}

/* A cursor at the header: the first row that names a known column, perhaps below a title, or else
 * the first row. The separator is the one that gives it the most columns. */
static CsvCursor find_header(const DataFile *file)
{
    const char *text = file->text->str + strspn(file->text->str, "\n");
    CsvCursor best = {.file = file, .at = text, .separator = '\n'};
    size_t best_score = 0;
    for (const char *separator = SEPARATORS; *separator; separator++) {
        CsvCursor cursor = {.file = file, .at = text, .separator = *separator};
        for (unsigned above = 0; above <= MAX_ROWS_ABOVE_HEADER; above++) {
            g_autoptr(GPtrArray) row = read_row(&cursor);
            if (!row)
                break;
            bool is_known = names_a_layout(row);
            /* Below the first row, a lone word is more likely a value than a header. */
            if (above > 0 && (!is_known || row->len == 1))
                continue;
            size_t rank = is_known ? MAX_ROWS_ABOVE_HEADER + 1 - above : 0;
            size_t score = rank * MAX_COLUMNS + row->len;
            if (score > best_score) {
                best_score = score;
                best.at = cursor.row_start;
                best.separator = (char)(row->len > 1 ? *separator : '\n');
            }
        }
    }
    return best;
}

/* How many of the rows after the header are as wide as it, up to `max_rows`. The cursor stays at
 * ROW_READ if it stopped at one that is not, or at the last. */
static size_t count_even_rows(CsvCursor *cursor, size_t width, size_t max_rows)
{
    size_t rows = 0;
    while (rows < max_rows) {
        g_autoptr(GPtrArray) row = read_row(cursor);
        if (!row || (row->len != width && used_width(row) > 0))
            break;
        rows += used_width(row) > 0;
    }
    return rows;
}

/* Prose has commas too. So without the file's name to go by, a table needs a header of short names
 * and rows that are as wide. Fewer rows will do if its first line names a known column. */
bool csv_records_detect(const DataFile *file)
{
    enum { MIN_ROWS = 3, MAX_ROWS = 20 };
    if (data_file_is_named(file, "csv|tsv"))
        return true;
    CsvCursor cursor = find_header(file);
    bool has_title = cursor.at > file->text->str + strspn(file->text->str, "\n");
    g_autoptr(GPtrArray) header = read_row(&cursor);
    if (!header)
        return false;
    /* This also strips the names. In prose, a space follows a comma. */
    bool is_known = header->len > 1 && names_a_layout(header);
    bool has_space = !is_known && memmem(cursor.row_start, (size_t)(cursor.at - cursor.row_start),
                                         (char[]){cursor.separator, ' '}, 2);
    size_t named = 0;
    for (guint i = 0; i < header->len; i++) {
        const char *name = header->pdata[i];
        if (has_space || !g_regex_match_simple("^(\\w[\\w .:#%()/-]{0,39})?$", name, 0, 0))
            return false;
        named += *name != '\0';
    }
    bool is_one_column = header->len == 1 && g_str_equal(header->pdata[0], "text");
    if (is_one_column)
        cursor.separator = ',';
    else if (!is_known && named < 2)
        return false;

    size_t rows = count_even_rows(&cursor, header->len, MAX_ROWS);
    bool all_even = rows == MAX_ROWS || cursor.outcome != ROW_READ;
    if (is_known && !has_title && rows > 0)
        return true;
    return all_even && (rows >= MIN_ROWS || !file->whole || (is_known && !has_title));
}

bool csv_records_read(const DataFile *file, RecordSink *sink, void *context, GError **error)
{
    CsvCursor cursor = find_header(file);
    g_autoptr(GPtrArray) header = read_row(&cursor);
    while (cursor.outcome == ROW_READ) {
        g_autoptr(GPtrArray) row = read_row(&cursor);
        if (!row || used_width(row) == 0)
            continue;
        size_t offset = (size_t)(cursor.row_start - file->text->str);
        if (used_width(row) > header->len && names_a_layout(header))
            return status_fail(error,
                               "%s:%zu: has %zu fields, and the header has %u; put text that "
                               "holds the separator in double quotes",
                               file->path, data_file_line(file, offset), used_width(row),
                               header->len);
        while (row->len < header->len)
            g_ptr_array_add(row, g_strdup(""));
        g_autoptr(json_t) record = make_record(header, row);
        if (!sink(context, record, offset, error))
            return false;
    }
    if (cursor.outcome == ROW_NONE)
        return true;
    size_t line = data_file_line(file, (size_t)(cursor.row_start - file->text->str));
    if (cursor.outcome == ROW_TOO_WIDE)
        return status_fail(error, "%s:%zu: its fields go past the limit of %d; check the file",
                           file->path, line, MAX_COLUMNS);
    return status_fail(error, "%s:%zu: a field's opening quote is never closed; close it",
                       file->path, line);
}
