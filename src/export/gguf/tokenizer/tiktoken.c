#include "export/gguf/tokenizer/tiktoken.h"

#include "base/embedded.h"
#include "base/input_limits.h"
#include "export/gguf/tokenizer/pre_tokenizer.h"

#include <string.h>

#define TEKKEN "tekken.json"
#define BASE64 G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "+/="

/* Finding a token's merges takes time as the square of its length. */
enum { MAX_TOKEN_BYTES = 1024, MAX_TOKEN_DIGITS = (MAX_TOKEN_BYTES + 2) / 3 * 4 };

/* Byte-level BPE spells a printable byte as itself, and the others from U+0100 on, in order. */
static gunichar character_for(unsigned char byte)
{
    if (byte <= ' ')
        return 0x100U + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121U + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

/* Adds a token in byte-level BPE's spelling. It decodes `base64` in place, and uses `scratch`. */
static bool add_token(BpeTables *tables, char *base64, uint32_t id, GString *scratch)
{
    size_t length = strlen(base64);
    if (length == 0 || length % 4 != 0 || length > MAX_TOKEN_DIGITS ||
        strspn(base64, BASE64) != length)
        return false;
    const guchar *bytes = g_base64_decode_inplace(base64, &length);
    g_string_truncate(scratch, 0);
    for (size_t i = 0; i < length; i++)
        g_string_append_unichar(scratch, character_for(bytes[i]));
    BpeToken token = {bpe_tables_keep(tables, scratch->str, scratch->len), .id = id};
    g_array_append_val(tables->tokens, token);
    return length > 0;
}

static int compare_ids(const void *left, const void *right)
{
    uint32_t a = ((const BpeToken *)left)->id, b = ((const BpeToken *)right)->id;
    return (a > b) - (a < b);
}

/* tiktoken joins whichever two neighbours make the token of lowest rank. So every way to cut a
 * token into two others is a merge, in the order of the tokens. */
static bool derive_merges(BpeTables *tables, GError **error)
{
    GArray *tokens = tables->tokens;
    g_array_sort(tokens, compare_ids);
    g_autoptr(GHashTable) known = g_hash_table_new(gguf_string_hash, gguf_string_equal);
    for (guint i = 0; i < tokens->len; i++)
        g_hash_table_add(known, &g_array_index(tokens, BpeToken, i));

    g_autoptr(GString) merge = g_string_new(NULL);
    for (guint i = 0; i < tokens->len; i++) {
        GgufString whole = g_array_index(tokens, BpeToken, i).text;
        for (const char *cut = g_utf8_next_char(whole.text); *cut; cut = g_utf8_next_char(cut)) {
            GgufString left = {whole.text, (size_t)(cut - whole.text)};
            GgufString right = {cut, whole.length - left.length};
            if (!g_hash_table_contains(known, &left) || !g_hash_table_contains(known, &right))
                continue;
            g_string_insert_c(g_string_assign(merge, whole.text), (gssize)left.length, ' ');
            BpeMerge entry = {bpe_tables_keep(tables, merge->str, merge->len), left.length};
            g_array_append_val(tables->merges, entry);
        }
        if (tables->merges->len > LIMIT_TOKENS)
            return status_fail(error, "%s: its tokens make more merges than the limit of %d",
                               tables->path, LIMIT_TOKENS);
    }
    return true;
}

bool tiktoken_is_file(GBytes *file)
{
    size_t size;
    const char *data = g_bytes_get_data(file, &size);
    g_autofree char *start = g_strndup(size ? data : "", MIN(size, MAX_TOKEN_DIGITS + 2));
    size_t digits = strspn(start, BASE64);
    return digits > 0 && start[digits] == ' ' && g_ascii_isdigit(start[digits + 1]);
}

static bool read_lines(BpeTables *tables, GBytes *file, GError **error)
{
    size_t size;
    const char *data = g_bytes_get_data(file, &size);
    g_autofree char *text = g_strndup(size ? data : "", size);
    g_autoptr(GString) scratch = g_string_new(NULL);
    char *rest = text;
    for (size_t number = 1; rest; number++) {
        char *line = g_strstrip(strsep(&rest, "\n"));
        if (!*line)
            continue;
        char *token = strsep(&line, " ");
        guint64 rank;
        if (!line || tables->tokens->len == LIMIT_TOKENS ||
            !g_ascii_string_to_unsigned(line, 10, 0, LIMIT_TOKENS - 1, &rank, NULL) ||
            !add_token(tables, token, (uint32_t)rank, scratch))
            return status_fail(error,
                               "%s:%zu: expected a token of up to %d bytes in Base64, and a rank "
                               "below %d; correct the line, or use the model's tokenizer.json",
                               tables->path, number, MAX_TOKEN_BYTES, LIMIT_TOKENS);
    }
    return true;
}

/* The published vocabularies are known by their size or their file's name. */
static void add_published_settings(TiktokenVocabulary *ranked, const char *name)
{
    const GArray *tokens = ranked->tables->tokens;
    ranked->first_special =
        tokens->len ? g_array_index(tokens, BpeToken, tokens->len - 1).id + 1 : 0;
    g_autoptr(json_t) knowledge = embedded_json("tokenizers.json");
    size_t i;
    json_t *known;
    json_array_foreach (json_object_get(knowledge, "tiktoken"), i, known) {
        if (json_integer_value(json_object_get(known, "ranks")) != tokens->len &&
            g_strcmp0(member_text(known, "file"), name) != 0)
            continue;
        ranked->pre_tokenizer = g_intern_string(member_text(known, "pre_tokenizer"));
        ranked->special_tokens = json_incref(json_object_get(known, "special_tokens"));
        ranked->roles = json_incref(json_object_get(known, "roles"));
        return;
    }
}

static bool read_tiktoken(const Model *model, TiktokenVocabulary *ranked, GError **error)
{
    g_autoptr(GPtrArray) names = model_list_files(model, "", ".tiktoken");
    if (names->len > 1)
        return status_fail(error, "%s: has both %s and %s; keep only the model's own vocabulary",
                           model->path, (char *)names->pdata[0], (char *)names->pdata[1]);
    g_ptr_array_add(names, g_strdup("tiktoken.model"));
    g_ptr_array_add(names, g_strdup("tokenizer.model"));
    for (guint i = 0; i < names->len; i++) {
        g_autoptr(GBytes) file = NULL;
        if (!model_read_file(model, names->pdata[i], &file, error))
            return false;
        if (!file)
            continue;
        ranked->tables = bpe_tables_new(model, names->pdata[i]);
        if (!read_lines(ranked->tables, file, error) || !derive_merges(ranked->tables, error))
            return false;
        add_published_settings(ranked, names->pdata[i]);
        return true;
    }
    return true;
}

/* An entry's place in the list is its rank. The list is scanned, since a JSON tree of it would be
 * slow. */
static void scan_tekken_vocab(JsonScan *scan, BpeTables *tables)
{
    g_autoptr(GString) key = g_string_new(NULL);
    g_autoptr(GString) value = g_string_new(NULL);
    g_autoptr(GString) scratch = g_string_new(NULL);
    for (uint32_t rank = 0; !*scan->problem && json_scan_item(scan, rank == 0); rank++) {
        if (rank == LIMIT_TOKENS)
            json_scan_refuse_count(scan, "tokens", LIMIT_TOKENS);
        for (bool first = true; !*scan->problem && json_scan_key(scan, first, key); first = false) {
            if (!g_str_equal(key->str, "token_bytes"))
                json_scan_skip(scan, 8 * MAX_TOKEN_DIGITS);
            else if (json_scan_string(scan, value) && !add_token(tables, value->str, rank, scratch))
                break;
        }
        if (!*scan->problem && tables->tokens->len != rank + 1)
            json_scan_refuse(scan, "expected one token_bytes in Base64 for each token");
    }
}

/* The special tokens take the first ids, and those that have no name are numbered. */
static void list_tekken_specials(TiktokenVocabulary *ranked, JsonSettings *rest)
{
    g_autoptr(json_t) knowledge = embedded_json("tokenizers.json");
    const json_t *listed = settings_get_typed(rest, "special_tokens", JSON_ARRAY);
    const json_t *defaults = listed ? NULL : json_object_get(knowledge, "tekken_special_tokens");
    size_t count = json_array_size(listed ? listed : defaults);
    if (settings_get(rest, "config.default_num_special_tokens"))
        count = settings_count(rest, "config.default_num_special_tokens");
    if (count > LIMIT_TOKENS) {
        settings_refuse(rest, "config.default_num_special_tokens", "the limit is %d; correct it",
                        LIMIT_TOKENS);
        return;
    }
    json_t *texts = ranked->special_tokens = json_array();
    for (size_t id = 0; id < count; id++)
        json_array_append_new(texts, id < json_array_size(defaults)
                                         ? json_incref(json_array_get(defaults, id))
                                         : json_sprintf("<SPECIAL_%zu>", id));
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *rank = json_object_get(json_array_get(listed, i), "rank");
        json_t *text = json_object_get(json_array_get(listed, i), "token_str");
        if (!json_is_integer(rank) || json_string_length(text) == 0 ||
            json_array_set(texts, (size_t)json_integer_value(rank), text) != 0)
            settings_refuse(rest, "special_tokens",
                            "each needs a token_str, and a rank below %zu; correct it", count);
    }
}

static bool read_tekken(const Model *model, GBytes *file, TiktokenVocabulary *ranked,
                        GError **error)
{
    BpeTables *tables = ranked->tables = bpe_tables_new(model, TEKKEN);
    g_autoptr(JsonSettings) rest = settings_new(model, TEKKEN, json_object());
    g_autoptr(GString) key = g_string_new(NULL);
    JsonScan scan = json_scan_start(file);
    for (bool first = true; !*scan.problem && json_scan_key(&scan, first, key); first = false) {
        if (g_str_equal(key->str, "vocab"))
            scan_tekken_vocab(&scan, tables);
        else
            json_object_set_new(rest->values, key->str, json_scan_value(&scan));
    }
    if (!json_scan_finish_file(&scan, tables->path, error))
        return false;

    list_tekken_specials(ranked, rest);
    uint32_t specials = (uint32_t)json_array_size(ranked->special_tokens);
    /* The file ranks more tokens than its model has. */
    if (settings_get(rest, "config.default_vocab_size")) {
        uint32_t size = settings_count(rest, "config.default_vocab_size");
        g_array_set_size(tables->tokens, MIN(tables->tokens->len, size - MIN(size, specials)));
    }
    for (guint i = 0; i < tables->tokens->len; i++)
        g_array_index(tables->tokens, BpeToken, i).id += specials;
    ranked->pre_tokenizer = pre_tokenizer_by_pattern(settings_text(rest, "config.pattern", ""));
    ranked->is_tekken = true;
    g_autoptr(json_t) knowledge = embedded_json("tokenizers.json");
    ranked->roles = json_incref(json_object_get(knowledge, "tekken_roles"));
    /* Mistral builds prompts in code, so its own folders may have no chat template. */
    const char *version = settings_text(rest, "config.version", "");
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(knowledge, "tekken_templates"), i, entry)
        if (list_has_text(json_object_get(entry, "versions"), version))
            json_object_set(ranked->roles, "chat_template", json_object_get(entry, "template"));
    return settings_ok(rest, error) && derive_merges(tables, error);
}

bool tiktoken_read(const Model *model, TiktokenVocabulary *ranked, GError **error)
{
    *ranked = (TiktokenVocabulary){0};
    g_autoptr(GBytes) tekken = NULL;
    if (!model_read_file(model, TEKKEN, &tekken, error))
        return false;
    return tekken ? read_tekken(model, tekken, ranked, error) : read_tiktoken(model, ranked, error);
}
