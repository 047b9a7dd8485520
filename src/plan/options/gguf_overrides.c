#include "plan/options/gguf_overrides.h"

#include "export/gguf/fp4_blocks.h"
#include "export/gguf/prune.h"
#include "export/gguf/tensor_scales.h"
#include "model/fetch.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MAX_BLOCK = 9999, MAX_KEY_BYTES = 255 };

/* A new array of the numbers, in rising order and each once; NULL if the text is not a list. */
static GArray *parse_blocks(const char *text)
{
    bool named[MAX_BLOCK + 1] = {0};
    g_auto(GStrv) items = g_strsplit(text, ",", -1);
    for (char **item = items; *item; item++) {
        g_auto(GStrv) ends = g_strsplit(g_strstrip(*item), "-", 2);
        guint64 first, last;
        if (!ends[0] || !g_ascii_string_to_unsigned(ends[0], 10, 0, MAX_BLOCK, &first, NULL) ||
            !g_ascii_string_to_unsigned(ends[ends[1] != NULL], 10, first, MAX_BLOCK, &last, NULL))
            return NULL;
        memset(named + first, true, last - first + 1);
    }
    GArray *blocks = g_array_new(FALSE, FALSE, sizeof(unsigned));
    for (unsigned block = 0; block <= MAX_BLOCK; block++)
        if (named[block])
            g_array_append_val(blocks, block);
    return blocks;
}

char *overrides_normalize_blocks(const char *text, GError **error)
{
    g_autoptr(GArray) blocks = parse_blocks(text);
    if (!blocks) {
        status_usage(error, "'%s' is not a list of blocks from 0 to %d, such as 3,20-23", text,
                     MAX_BLOCK);
        return NULL;
    }
    GString *list = g_string_new(NULL);
    for (guint i = 0; i < blocks->len; i++)
        g_string_append_printf(list, "%s%u", i ? "," : "", g_array_index(blocks, unsigned, i));
    return g_string_free(list, FALSE);
}

static bool set_value(GgufMetadata *metadata, const char *key, const char *typed, GError **error)
{
    const char *value = strchr(typed, ':') ? strchr(typed, ':') + 1 : typed;
    if (g_str_has_prefix(typed, "int:")) {
        guint64 number;
        if (!g_ascii_string_to_unsigned(value, 10, 0, UINT32_MAX, &number, NULL))
            return status_usage(error, "'%s' is not a whole number from 0 to %u", value,
                                UINT32_MAX);
        gguf_set_u32(metadata, key, (uint32_t)number);
    } else if (g_str_has_prefix(typed, "float:")) {
        char *end;
        double number = g_ascii_strtod(value, &end);
        if (end == value || *end || !(fabs(number) <= FLT_MAX))
            return status_usage(error, "'%s' is not a number that 32 bits hold, such as 1e-5",
                                value);
        gguf_set_f32(metadata, key, (float)number);
    } else if (g_str_equal(typed, "bool:true") || g_str_equal(typed, "bool:false")) {
        gguf_set_bool(metadata, key, g_str_equal(value, "true"));
    } else if (g_str_has_prefix(typed, "str:")) {
        gguf_set_string(metadata, key, value);
    } else {
        return status_usage(
            error, "'%s' is none of int:N, float:X, bool:true, bool:false and str:TEXT", typed);
    }
    return true;
}

static bool override_key(GgufMetadata *metadata, const char *text, GError **error)
{
    size_t length = strcspn(text, "=");
    g_autofree char *key = g_strndup(text, length);
    if (!text[length] || length == 0 || length > MAX_KEY_BYTES)
        return status_usage(error,
                            "'%s' is not a key of at most %d bytes and its value, as in "
                            "general.name=str:Mine",
                            text, MAX_KEY_BYTES);
    if (g_str_equal(key, "general.alignment") || g_str_has_prefix(key, "split."))
        return status_usage(
            error, "%s says where the tensors lie, so it cannot be overridden; leave it out", key);
    return set_value(metadata, key, text + length + 1, error);
}

char *overrides_normalize_kv(const char *text, GError **error)
{
    g_autoptr(GgufMetadata) trial = gguf_metadata_new();
    return override_key(trial, text, error) ? g_strdup(text) : NULL;
}

void overrides_edit_metadata(GgufMetadata *metadata, const Plan *plan)
{
    for (size_t i = 0; i < plan_count(plan, OPTION_OVERRIDE_KV); i++)
        override_key(metadata, plan_value(plan, OPTION_OVERRIDE_KV, i)->text, NULL);
}

static GArray *pruned_blocks(const Plan *plan)
{
    const char *list = plan_text(plan, OPTION_PRUNE_LAYERS);
    return parse_blocks(list ? list : "");
}

/* Prunes the blocks of a multi-token head that is not wanted. */
static bool settle_head(Export *export, const Plan *plan, GError **error)
{
    uint64_t blocks = gguf_arch_count(export->metadata, "block_count", 0, 0);
    uint64_t in_head = gguf_arch_count(export->metadata, "nextn_predict_layers", 0, 0);
    export->had_head = in_head > 0 && in_head < blocks && blocks <= export->tensor_count;
    bool stated = plan_text(plan, OPTION_MULTI_TOKEN_HEAD) != NULL;
    bool wanted =
        stated ? plan_says(plan, OPTION_MULTI_TOKEN_HEAD, "true") : !export->head_on_request;
    if (!export->had_head || wanted)
        return true;
    if (!stated)
        warnings_add(
            export->warnings, "multi-token-head-left-out",
            "%s: left out the multi-token prediction head, which only speculative "
            "decoding uses and older releases of llama.cpp refuse; --multi-token-head keeps it",
            export->model->path);
    g_autoptr(GArray) pruned = g_array_new(FALSE, FALSE, sizeof(unsigned));
    for (unsigned block = (unsigned)(blocks - in_head); block < blocks; block++)
        g_array_append_val(pruned, block);
    return prune_export(export, pruned, error);
}

bool overrides_edit_export(Export *export, const Plan *plan, GError **error)
{
    if (!settle_head(export, plan, error))
        return false;
    overrides_edit_metadata(export->metadata, plan);
    for (size_t i = 0; i < plan_count(plan, OPTION_OVERRIDE_KV); i++)
        if (g_str_has_prefix(plan_value(plan, OPTION_OVERRIDE_KV, i)->text, "tokenizer.ggml.pre="))
            g_clear_pointer(&export->pre_tokenizer_problem, g_free);
    g_autoptr(GArray) pruned = pruned_blocks(plan);
    if (plan->is_drop_in)
        tensor_scales_separate(export);
    else
        tensor_scales_mark(export);
    fp4_blocks_keep(export);
    return pruned->len == 0 || prune_export(export, pruned, error);
}

typedef struct {
    const Plan *plan;
    const GArray *pruned;
} ImatrixFilter;

static bool holds_any(const char *name, const Plan *plan, OptionId option)
{
    for (size_t i = 0; i < plan_count(plan, option); i++)
        if (strstr(name, plan_value(plan, option, i)->text))
            return true;
    return false;
}

static char *filter_entry(const char *name, const void *context)
{
    const ImatrixFilter *filter = context;
    bool chosen = plan_count(filter->plan, OPTION_IMATRIX_ONLY) == 0 ||
                  holds_any(name, filter->plan, OPTION_IMATRIX_ONLY);
    return chosen && !holds_any(name, filter->plan, OPTION_IMATRIX_SKIP)
               ? prune_name(name, filter->pruned)
               : NULL;
}

void overrides_edit_imatrix(Imatrix *imatrix, const Plan *plan)
{
    g_autoptr(GArray) pruned = pruned_blocks(plan);
    imatrix_rename(imatrix, filter_entry, &(ImatrixFilter){plan, pruned});
}

Imatrix *plan_open_imatrix(const Plan *plan, GPtrArray *warnings, GError **error)
{
    g_autoptr(Imatrix) imatrix = hub_open_imatrix(plan_imatrix(plan), warnings, error);
    if (!imatrix)
        return NULL;
    overrides_edit_imatrix(imatrix, plan);
    if (g_hash_table_size(imatrix->entries) > 0)
        return g_steal_pointer(&imatrix);
    status_fail(error,
                "%s: no entry is left after --imatrix-only, --imatrix-skip and --prune-layers; "
                "the first two take parts of GGUF names, such as ffn_down",
                plan_imatrix(plan));
    return NULL;
}
