#include "model/export/bpe_tables.h"

#include <string.h>

typedef struct {
    const char *start;
    const char *at;
    const char *end;
    BpeTables *tables;
    GString *joined;        /* scratch */
    GString *rest;          /* the text so far, with null for each table */
    const char *rest_until; /* how far that reaches */
} Scanner;

static void scanner_clear(Scanner *scanner)
{
    if (scanner->joined)
        g_string_free(scanner->joined, TRUE);
    if (scanner->rest)
        g_string_free(scanner->rest, TRUE);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scanner, scanner_clear)

/* The next character that is not white space, or NUL at the end. */
static char peek(Scanner *scanner)
{
    for (; scanner->at < scanner->end; scanner->at++) {
        char next = *scanner->at;
        if (next != ' ' && next != '\n' && next != '\r' && next != '\t')
            return next;
    }
    return '\0';
}

static bool take(Scanner *scanner, char wanted)
{
    bool found = peek(scanner) == wanted;
    scanner->at += found;
    return found;
}

static GgufString keep(Scanner *scanner, const char *text, size_t length)
{
    return (GgufString){g_string_chunk_insert_len(scanner->tables->rewritten, text, (gssize)length),
                        length};
}

static bool scan_string(Scanner *scanner, GgufString *text)
{
    if (!take(scanner, '"'))
        return false;
    const char *first = scanner->at;
    const char *at = first;
    bool plain = true;
    for (; at < scanner->end && *at != '"'; at++) {
        plain &= *at != '\\' && (unsigned char)*at >= ' ';
        at += *at == '\\' && at + 1 < scanner->end;
    }
    if (at == scanner->end)
        return false;
    scanner->at = at + 1;
    *text = (GgufString){first, (size_t)(at - first)};
    if (plain)
        return true;

    g_autoptr(json_t) decoded =
        json_loadb(first - 1, text->length + 2, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (decoded)
        *text = keep(scanner, json_string_value(decoded), json_string_length(decoded));
    return decoded;
}

/* Finds the end of a value, and leaves the checking of it to Jansson. */
static bool skip_value(Scanner *scanner)
{
    for (size_t depth = 0;;) {
        GgufString ignored;
        char next = peek(scanner);
        bool closes = next == '}' || next == ']';
        if (depth == 0 && (closes || next == ','))
            return true;
        if (next == '\0' || (next == '"' && !scan_string(scanner, &ignored)))
            return false;
        scanner->at += next != '"';
        depth = depth + (next == '{' || next == '[') - closes;
    }
}

typedef bool MemberScan(Scanner *scanner, GgufString key);

static bool scan_object(Scanner *scanner, MemberScan *scan_member)
{
    if (!take(scanner, '{'))
        return false;
    if (take(scanner, '}'))
        return true;
    do {
        GgufString key;
        if (!scan_string(scanner, &key) || !take(scanner, ':') || !scan_member(scanner, key))
            return false;
    } while (take(scanner, ','));
    return take(scanner, '}');
}

static bool scan_token(Scanner *scanner, GgufString text)
{
    if (!g_ascii_isdigit(peek(scanner)))
        return false;
    uint64_t id = 0;
    while (scanner->at < scanner->end && g_ascii_isdigit(*scanner->at) && id <= UINT32_MAX)
        id = 10 * id + (uint64_t)(*scanner->at++ - '0');
    g_array_append_val(scanner->tables->tokens, ((BpeToken){text, (uint32_t)id}));
    return id <= UINT32_MAX;
}

static bool add_spaced_merge(BpeTables *tables, GgufString text)
{
    const char *space = memchr(text.text, ' ', text.length);
    if (!space || space == text.text || space == text.text + text.length - 1)
        return false;
    g_array_append_val(tables->merges, ((BpeMerge){text, (size_t)(space - text.text)}));
    return true;
}

static bool scan_merge(Scanner *scanner)
{
    GgufString left;
    GgufString right;
    if (!take(scanner, '['))
        return scan_string(scanner, &left) && add_spaced_merge(scanner->tables, left);
    if (!scan_string(scanner, &left) || !take(scanner, ',') || !scan_string(scanner, &right))
        return false;
    GString *joined = g_string_truncate(scanner->joined, 0);
    g_string_append_len(joined, left.text, (gssize)left.length);
    g_string_append_c(joined, ' ');
    g_string_append_len(joined, right.text, (gssize)right.length);
    BpeMerge merge = {keep(scanner, joined->str, joined->len), left.length};
    g_array_append_val(scanner->tables->merges, merge);
    return take(scanner, ']');
}

static bool scan_merges(Scanner *scanner)
{
    if (!take(scanner, '['))
        return false;
    if (take(scanner, ']'))
        return true;
    do {
        if (!scan_merge(scanner))
            return false;
    } while (take(scanner, ','));
    return take(scanner, ']');
}

static bool is_key(GgufString key, const char *word)
{
    return key.length == strlen(word) && memcmp(key.text, word, key.length) == 0;
}

static void copy_to_rest(Scanner *scanner, const char *until)
{
    g_string_append_len(scanner->rest, scanner->rest_until, until - scanner->rest_until);
}

static bool scan_model_member(Scanner *scanner, GgufString key)
{
    /* A Unigram model's vocab is a list. */
    bool is_vocab = is_key(key, "vocab") && peek(scanner) == '{';
    if (!is_vocab && !is_key(key, "merges"))
        return skip_value(scanner);
    copy_to_rest(scanner, scanner->at);
    g_string_append(scanner->rest, "null");
    bool scanned = is_vocab ? scan_object(scanner, scan_token) : scan_merges(scanner);
    scanner->rest_until = scanner->at;
    return scanned;
}

static bool scan_top_member(Scanner *scanner, GgufString key)
{
    return is_key(key, "model") ? scan_object(scanner, scan_model_member) : skip_value(scanner);
}

static size_t line_of(const Scanner *scanner)
{
    size_t line = 1;
    for (const char *at = scanner->start; at < scanner->at; at++)
        line += *at == '\n';
    return line;
}

/* The usual reader words a syntax error. If it finds none, the tables have the wrong form. */
static bool explain(const Scanner *scanner, const Model *model, const char *name, GError **error)
{
    g_autoptr(json_t) document = NULL;
    return model_read_json(model, name, &document, error) &&
           status_fail(error,
                       "%s:%zu: expected tokens with whole-number ids, and merges of two tokens "
                       "each; download the file again",
                       scanner->tables->path, line_of(scanner));
}

/* Leaves `start` NULL if there is no such file. */
static bool scanner_open(Scanner *scanner, const Model *model, const char *name, BpeTables *tables,
                         GError **error)
{
    GBytes *file = NULL;
    if (!model_read_file(model, name, &file, error))
        return false;
    if (!file)
        return true;
    g_ptr_array_add(tables->files, file);
    size_t size = g_bytes_get_size(file);
    const char *text = size > 0 ? g_bytes_get_data(file, NULL) : "";
    *scanner = (Scanner){.start = text,
                         .at = text,
                         .end = text + size,
                         .tables = tables,
                         .joined = g_string_new(NULL),
                         .rest = g_string_new(NULL),
                         .rest_until = text};

    if (g_utf8_validate_len(text, size, NULL))
        return true;
    g_autofree char *path = settings_path(model, name);
    return status_fail(error, "%s: is not UTF-8 text; download it again", path);
}

static BpeTables *tables_new(const Model *model, const char *name)
{
    BpeTables *tables = g_new0(BpeTables, 1);
    tables->path = settings_path(model, name);
    tables->tokens = g_array_new(FALSE, FALSE, sizeof(BpeToken));
    tables->merges = g_array_new(FALSE, FALSE, sizeof(BpeMerge));
    tables->files = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    tables->rewritten = g_string_chunk_new(1 << 16);
    return tables;
}

static bool scan_tokenizer(Scanner *scanner, const Model *model, const char *name, GError **error)
{
    if (!scan_object(scanner, scan_top_member))
        return explain(scanner, model, name, error);
    copy_to_rest(scanner, scanner->end);
    g_autoptr(GBytes) text = g_bytes_new_static(scanner->rest->str, scanner->rest->len);
    json_t *rest = json_scan_file(name, text, NULL);
    if (!rest)
        return explain(scanner, model, name, error);
    scanner->tables->rest = settings_new(model, name, rest);
    return true;
}

static bool read_merge_lines(const Model *model, BpeTables *tables, GError **error)
{
    static const char header[] = "#version";
    g_autofree char *path = settings_path(model, "merges.txt");
    g_auto(Scanner) scanner = {0};
    if (!scanner_open(&scanner, model, "merges.txt", tables, error))
        return false;
    if (!scanner.start)
        return status_fail(error, "%s: is missing, and vocab.json needs it; download it", path);

    while (peek(&scanner)) {
        GgufString line = {scanner.at, 0};
        while (scanner.at < scanner.end && *scanner.at != '\n' && *scanner.at != '\r')
            scanner.at++;
        line.length = (size_t)(scanner.at - line.text);
        if (line.text == scanner.start &&
            is_key((GgufString){line.text, MIN(line.length, strlen(header))}, header))
            continue;
        if (!add_spaced_merge(tables, line))
            return status_fail(error, "%s:%zu: expected two tokens; download the file again", path,
                               line_of(&scanner));
    }
    return true;
}

static bool scan_legacy(Scanner *scanner, const Model *model, const char *name, GError **error)
{
    if (!scan_object(scanner, scan_token) || peek(scanner))
        return explain(scanner, model, name, error);
    return read_merge_lines(model, scanner->tables, error);
}

typedef bool FileScan(Scanner *scanner, const Model *model, const char *name, GError **error);

static bool read_tables(const Model *model, const char *name, FileScan *scan, BpeTables **tables,
                        GError **error)
{
    g_autoptr(BpeTables) read = tables_new(model, name);
    g_auto(Scanner) scanner = {0};
    if (!scanner_open(&scanner, model, name, read, error) ||
        (scanner.start && !scan(&scanner, model, name, error)))
        return false;
    *tables = scanner.start ? g_steal_pointer(&read) : NULL;
    return true;
}

bool bpe_tables_read(const Model *model, BpeTables **tables, GError **error)
{
    return read_tables(model, "tokenizer.json", scan_tokenizer, tables, error);
}

bool bpe_tables_read_legacy(const Model *model, BpeTables **tables, GError **error)
{
    return read_tables(model, "vocab.json", scan_legacy, tables, error);
}

void bpe_tables_free(BpeTables *tables)
{
    if (!tables)
        return;
    g_free(tables->path);
    g_array_unref(tables->tokens);
    g_array_unref(tables->merges);
    settings_free(tables->rest);
    g_ptr_array_unref(tables->files);
    g_string_chunk_free(tables->rewritten);
    g_free(tables);
}
