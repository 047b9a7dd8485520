#include "export/gguf/tokenizer/pre_tokenizer.h"

#include "base/embedded.h"
#include "base/json.h"
#include "export/export.h"

#include <string.h>

/* The data is loaded once and never freed, since callers keep its names. */
static const json_t *load_data(void)
{
    static json_t *data;
    if (g_once_init_enter(&data))
        g_once_init_leave(&data, embedded_json("pre_tokenizers.json"));
    return data;
}

static json_t *splitters(void)
{
    return json_object_get(load_data(), "recognised");
}

const char *const *export_pre_tokenizers(void)
{
    static const char **names;
    if (g_once_init_enter(&names)) {
        GPtrArray *list = g_ptr_array_new();
        const char *name;
        json_t *value;
        json_object_foreach (splitters(), name, value)
            g_ptr_array_add(list, (char *)name);
        size_t i;
        json_array_foreach (json_object_get(load_data(), "by_name_only"), i, value)
            g_ptr_array_add(list, (char *)json_string_value(value));
        g_ptr_array_add(list, NULL);
        g_once_init_leave(&names, (const char **)g_ptr_array_free(list, FALSE));
    }
    return names;
}

static void flatten(json_t *step, json_t *steps)
{
    if (g_strcmp0(member_text(step, "type"), "Sequence") != 0) {
        json_array_append(steps, step);
        return;
    }
    /* Each stage has its own key for a Sequence's list. */
    const char *key;
    json_t *list;
    json_object_foreach (step, key, list)
        for (size_t i = 0; i < json_array_size(list); i++)
            flatten(json_array_get(list, i), steps);
}

json_t *tokenizer_steps(JsonSettings *tokenizer, const char *stage)
{
    json_t *steps = json_array();
    json_t *top = settings_get_typed(tokenizer, stage, JSON_OBJECT);
    if (top)
        flatten(top, steps);
    return steps;
}

const json_t *tokenizer_step(JsonSettings *tokenizer, const char *stage, const char *type)
{
    g_autoptr(json_t) steps = tokenizer_steps(tokenizer, stage);
    size_t i;
    json_t *step;
    json_array_foreach (steps, i, step)
        if (g_strcmp0(member_text(step, "type"), type) == 0)
            return step;
    return NULL;
}

static json_t *describe_split(const char *pattern)
{
    g_autoptr(GString) escaped = g_string_new(pattern);
    g_string_replace(escaped, "\r", "\\r", 0);
    g_string_replace(escaped, "\n", "\\n", 0);
    const char *usual = member_text(json_object_get(load_data(), "respelled"), escaped->str);
    return json_sprintf("Split %s", usual ? usual : escaped->str);
}

/* A step as data/pre_tokenizers.json writes it; NULL for a step that none of llama.cpp's splitters
 * has. */
static json_t *describe_step(const json_t *step)
{
    const char *type = member_text(step, "type");
    if (g_strcmp0(type, "Split") == 0) {
        /* Only a split that keeps every match as a word counts. Keeping nothing but the matches is
         * the same for the known expressions, which leave no text unmatched. */
        const char *keeping =
            json_is_true(json_object_get(step, "invert")) ? "Removed" : "Isolated";
        const char *pattern = member_text(json_object_get(step, "pattern"), "Regex");
        bool keeps = g_strcmp0(member_text(step, "behavior"), keeping) == 0;
        return pattern && keeps ? describe_split(pattern) : NULL;
    }
    if (g_strcmp0(type, "Digits") == 0 && json_is_true(json_object_get(step, "individual_digits")))
        return json_string("Digits");
    if (g_strcmp0(type, "ByteLevel") == 0 &&
        json_is_false(json_object_get(step, "add_prefix_space")))
        return json_string(json_is_false(json_object_get(step, "use_regex"))
                               ? "ByteLevel"
                               : "ByteLevel with its regex");
    return NULL;
}

static const char *find_splitter(const json_t *described, bool ignores_merges)
{
    const char *name;
    json_t *splitter;
    json_object_foreach (splitters(), name, splitter) {
        const json_t *required = json_object_get(splitter, "ignore_merges");
        if (json_equal(described, json_object_get(splitter, "steps")) &&
            (!required || json_is_true(required) == ignores_merges))
            return name;
    }
    return NULL;
}

const char *pre_tokenizer_by_structure(JsonSettings *tokenizer)
{
    g_autoptr(json_t) steps = tokenizer_steps(tokenizer, "pre_tokenizer");
    g_autoptr(json_t) described = json_array();
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (json_array_append_new(described, describe_step(json_array_get(steps, i))) != 0)
            return NULL;
    return find_splitter(described, settings_flag(tokenizer, "model.ignore_merges", false));
}

const char *pre_tokenizer_by_pattern(const char *pattern)
{
    g_autoptr(json_t) described = json_pack("[os]", describe_split(pattern), "ByteLevel");
    return find_splitter(described, true);
}

const char *pre_tokenizer_by_class(const char *tokenizer_class)
{
    const char *name;
    json_t *splitter;
    json_object_foreach (splitters(), name, splitter)
        if (list_has_text(json_object_get(splitter, "classes"), tokenizer_class))
            return name;
    return NULL;
}

const char *pre_tokenizer_caveat(const char *name)
{
    return member_text(json_object_get(splitters(), name), "caveat");
}
