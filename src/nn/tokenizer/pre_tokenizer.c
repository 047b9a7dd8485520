#include "nn/tokenizer/pre_tokenizer.h"

#include "base/embedded.h"
#include "base/json_scan.h"

#include <string.h>

/* NULL for a step that cuts nothing. */
static const char *step_pattern(const char *step)
{
    if (g_str_has_prefix(step, "Split "))
        return step + strlen("Split ");
    if (g_str_equal(step, "Digits"))
        return "\\p{N}";
    if (g_str_equal(step, "ByteLevel with its regex"))
        return "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
    return NULL;
}

static const json_t *find_entry(const json_t *data, const char *name)
{
    const char *same = json_string_value(json_object_get(json_object_get(data, "splits_as"), name));
    return json_object_get(json_object_get(data, "recognised"), same ? same : name);
}

bool pre_tokenizer_adds_bos(const char *name)
{
    g_autoptr(json_t) data = embedded_json("pre_tokenizers.json");
    return json_is_true(json_object_get(find_entry(data, name), "adds_bos"));
}

bool pre_tokenizer_init(PreTokenizer *pre_tokenizer, const char *name)
{
    g_autoptr(json_t) data = embedded_json("pre_tokenizers.json");
    const json_t *entry = find_entry(data, name);
    if (!entry)
        return false;
    *pre_tokenizer = (PreTokenizer){
        .steps = g_ptr_array_new_with_free_func((GDestroyNotify)g_regex_unref),
        .ignores_merges = json_is_true(json_object_get(entry, "ignore_merges")) ||
                          json_is_true(json_object_get(entry, "usually_ignores_merges")),
    };
    /* PCRE cannot intersect classes of characters, as some published expressions do. */
    const json_t *steps = json_object_get(entry, "steps_in_pcre");
    if (!steps)
        steps = json_object_get(entry, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *pattern = step_pattern(json_string_value(json_array_get(steps, i)));
        /* Unless it is optimized, each match checks the UTF-8 of all the rest of the text. */
        if (pattern)
            g_ptr_array_add(pre_tokenizer->steps, g_regex_new(pattern, G_REGEX_OPTIMIZE, 0, NULL));
    }
    return true;
}

void pre_tokenizer_clear(PreTokenizer *pre_tokenizer)
{
    g_clear_pointer(&pre_tokenizer->steps, g_ptr_array_unref);
}

/* Splits the text by one step's pattern, and hands each part to the next step. Every match is a
 * part, and so is what lies between two. */
static bool split(const GPtrArray *steps, guint step, GgufString text, WordTask *take,
                  void *context, GError **error)
{
    if (text.length == 0)
        return true;
    if (step == steps->len) {
        take(context, text);
        return true;
    }
    g_autoptr(GMatchInfo) match = NULL;
    g_autoptr(GError) problem = NULL;
    int done = 0, start, end;
    g_regex_match_full(steps->pdata[step], text.text, (gssize)text.length, 0, 0, &match, &problem);
    for (; g_match_info_matches(match); g_match_info_next(match, &problem)) {
        g_match_info_fetch_pos(match, 0, &start, &end);
        GgufString before = {text.text + done, (size_t)(start - done)};
        GgufString matched = {text.text + start, (size_t)(end - start)};
        if (!split(steps, step + 1, before, take, context, error) ||
            !split(steps, step + 1, matched, take, context, error))
            return false;
        done = end;
    }
    if (problem)
        return status_fail(error, "has a run of millions of like characters; take it out");
    GgufString rest = {text.text + done, text.length - (size_t)done};
    return split(steps, step + 1, rest, take, context, error);
}

bool pre_tokenizer_run(const PreTokenizer *pre_tokenizer, GgufString text, WordTask *take,
                       void *context, GError **error)
{
    return split(pre_tokenizer->steps, 0, text, take, context, error);
}
