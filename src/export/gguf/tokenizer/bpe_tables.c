#include "export/gguf/tokenizer/bpe_tables.h"

#include "base/input_limits.h"
#include "base/json_scan.h"

#include <float.h>
#include <string.h>

GgufString bpe_tables_keep(BpeTables *tables, const char *text, size_t length)
{
    return (GgufString){g_string_chunk_insert_len(tables->texts, text, (gssize)length), length};
}

static bool has_room(JsonScan *scan, const GArray *table, const char *what)
{
    return table->len < LIMIT_TOKENS || json_scan_refuse_count(scan, what, LIMIT_TOKENS);
}

static bool scan_tokens(JsonScan *scan, BpeTables *tables)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (bool first = true; json_scan_key(scan, first, text); first = false) {
        uint64_t id;
        if (!has_room(scan, tables->tokens, "tokens"))
            return false;
        if (!json_scan_size(scan, &id) || id > UINT32_MAX)
            return json_scan_refuse(scan, "expected tokens with whole-number ids");
        BpeToken token = {bpe_tables_keep(tables, text->str, text->len), .id = (uint32_t)id};
        g_array_append_val(tables->tokens, token);
    }
    return !*scan->problem;
}

/* A unigram model's list of [text, score], by id. */
static bool scan_scored_tokens(JsonScan *scan, BpeTables *tables)
{
    g_autoptr(GString) text = g_string_new(NULL);
    tables->scored = true;
    for (bool first = true; json_scan_item(scan, first); first = false) {
        if (!has_room(scan, tables->tokens, "tokens"))
            return false;
        bool has_text = json_scan_item(scan, true) && json_scan_string(scan, text) &&
                        json_scan_item(scan, false);
        g_autoptr(json_t) score = has_text ? json_scan_value(scan) : NULL;
        if (!json_is_number(score) || json_scan_item(scan, false))
            return json_scan_refuse(scan, "expected tokens with a score each");
        BpeToken token = {bpe_tables_keep(tables, text->str, text->len), tables->tokens->len,
                          (float)CLAMP(json_number_value(score), -FLT_MAX, FLT_MAX)};
        g_array_append_val(tables->tokens, token);
    }
    return !*scan->problem;
}

static void add_merge(BpeTables *tables, const char *text, size_t length, size_t left_length)
{
    BpeMerge merge = {bpe_tables_keep(tables, text, length), left_length};
    g_array_append_val(tables->merges, merge);
}

static bool add_spaced_merge(BpeTables *tables, const char *text, size_t length)
{
    const char *space = memchr(text, ' ', length);
    if (!space || space == text || space == text + length - 1)
        return false;
    add_merge(tables, text, length, (size_t)(space - text));
    return true;
}

/* "left right", or ["left", "right"]. The two strings are scratch. */
static bool scan_merge(JsonScan *scan, BpeTables *tables, GString *text, GString *right)
{
    if (!json_scan_at(scan, '['))
        return json_scan_string(scan, text) && add_spaced_merge(tables, text->str, text->len);
    if (!json_scan_item(scan, true) || !json_scan_string(scan, text) ||
        !json_scan_item(scan, false) || !json_scan_string(scan, right) ||
        json_scan_item(scan, false))
        return false;
    size_t left_length = text->len;
    g_string_append_len(g_string_append_c(text, ' '), right->str, (gssize)right->len);
    add_merge(tables, text->str, text->len, left_length);
    return !*scan->problem;
}

static bool scan_merges(JsonScan *scan, BpeTables *tables)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GString) right = g_string_new(NULL);
    for (bool first = true; json_scan_item(scan, first); first = false) {
        if (!has_room(scan, tables->merges, "merges"))
            return false;
        if (!scan_merge(scan, tables, text, right))
            return json_scan_refuse(scan, "expected merges of two tokens each");
    }
    return !*scan->problem;
}

/* Scans the file's object, or with `in_model` its "model". The vocab and merges go to the tables,
 * and the other members are returned. */
static json_t *scan_members(JsonScan *scan, BpeTables *tables, bool in_model)
{
    g_autoptr(json_t) rest = json_object();
    g_autoptr(GString) key = g_string_new(NULL);
    for (bool first = true; !*scan->problem && json_scan_key(scan, first, key); first = false) {
        if (in_model && g_str_equal(key->str, "vocab") && json_scan_at(scan, '{'))
            scan_tokens(scan, tables);
        else if (in_model && g_str_equal(key->str, "vocab") && json_scan_at(scan, '['))
            scan_scored_tokens(scan, tables);
        else if (in_model && g_str_equal(key->str, "merges"))
            scan_merges(scan, tables);
        else if (!in_model && g_str_equal(key->str, "model"))
            json_object_set_new(rest, key->str, scan_members(scan, tables, true));
        else
            json_object_set_new(rest, key->str, json_scan_value(scan));
    }
    return g_steal_pointer(&rest);
}

static bool read_merge_lines(const Model *model, BpeTables *tables, GError **error)
{
    g_autofree char *path = model_file_path(model, "merges.txt");
    g_autoptr(GBytes) file = NULL;
    if (!model_read_file(model, "merges.txt", &file, error))
        return false;
    if (!file)
        return status_fail(error, "%s: is missing, and vocab.json needs it; download it", path);
    size_t size;
    const char *data = g_bytes_get_data(file, &size);
    size_t lines = 0;
    for (size_t i = 0; i < size; i++)
        lines += data[i] == '\n';
    if (lines > LIMIT_TOKENS)
        return status_fail(error,
                           "%s: has %zu lines, past the limit of %d; check that it is the model's",
                           path, lines, LIMIT_TOKENS);
    if (!g_utf8_validate_len(data, size, NULL))
        return status_fail(error, "%s: is not UTF-8 text; save it as UTF-8", path);

    g_autofree char *text = g_strndup(size ? data : "", size);
    char *rest = text;
    for (size_t i = 0; rest; i++) {
        char *line = strsep(&rest, "\n");
        g_strstrip(line);
        if (*line && !(i == 0 && g_str_has_prefix(line, "#version")) &&
            !add_spaced_merge(tables, line, strlen(line)))
            return status_fail(error, "%s:%zu: expected two tokens; correct the line", path, i + 1);
    }
    return true;
}

BpeTables *bpe_tables_new(const Model *model, const char *name)
{
    BpeTables *tables = g_new(BpeTables, 1);
    *tables = (BpeTables){
        .path = model_file_path(model, name),
        .tokens = g_array_new(FALSE, FALSE, sizeof(BpeToken)),
        .merges = g_array_new(FALSE, FALSE, sizeof(BpeMerge)),
        .texts = g_string_chunk_new(1 << 16),
    };
    return tables;
}

bool bpe_tables_read(const Model *model, bool legacy, BpeTables **result, GError **error)
{
    const char *name = legacy ? "vocab.json" : "tokenizer.json";
    g_autoptr(GBytes) file = NULL;
    *result = NULL;
    if (!model_read_file(model, name, &file, error))
        return false;
    if (!file)
        return true;

    g_autoptr(BpeTables) tables = bpe_tables_new(model, name);
    JsonScan scan = json_scan_start(file);
    bool fits = json_scan_count_ahead(&scan, "tokens or merges", LIMIT_TOKENS, 0);
    if (fits && legacy)
        scan_tokens(&scan, tables);
    else if (fits)
        tables->rest = settings_new(model, name, scan_members(&scan, tables, false));
    if (!json_scan_finish_file(&scan, tables->path, error) ||
        (legacy && !read_merge_lines(model, tables, error)))
        return false;
    *result = g_steal_pointer(&tables);
    return true;
}

void bpe_tables_free(BpeTables *tables)
{
    if (!tables)
        return;
    g_free(tables->path);
    g_array_unref(tables->tokens);
    g_array_unref(tables->merges);
    settings_free(tables->rest);
    g_string_chunk_free(tables->texts);
    g_free(tables);
}
