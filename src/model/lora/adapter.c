#include "model/lora/adapter.h"

#include "base/embedded.h"
#include "base/json.h"
#include "base/json_scan.h"
#include "container/container.h"
#include "container/zero_runs.h"
#include "model/lora/lora.h"
#include "model/source/wrappers.h"

#include <string.h>

/* PEFT's name, and diffusers'. */
static const char *const file_stems[] = {LORA_WEIGHTS_STEM, "pytorch_lora_weights"};

static const char *const kind_names[KEY_KIND_COUNT] = {
    "down",  "up",         "up_bias", "alpha", "magnitude", "difference", "bias_difference",
    "saved", "saved_bias", "tokens"};

static char *find_in_folder(const char *folder, const char *suffix)
{
    for (size_t i = 0; i < G_N_ELEMENTS(file_stems); i++) {
        g_autofree char *name = g_strconcat(file_stems[i], suffix, NULL);
        g_autofree char *path = g_build_filename(folder, name, NULL);
        if (g_file_test(path, G_FILE_TEST_EXISTS))
            return g_steal_pointer(&path);
    }
    return NULL;
}

char *adapter_locate(const char *path, GError **error)
{
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        return g_strdup(path);
    char *file = find_in_folder(path, ".safetensors");
    if (file)
        return file;
    g_autofree char *pickle = find_in_folder(path, ".bin");
    if (pickle)
        identify_refuse_pickle(pickle, error);
    else
        status_fail(error, "%s: holds no adapter_model.safetensors; name the LoRA's file itself",
                    path);
    return NULL;
}

static Header *read_header(Model *model, const char *path, GError **error)
{
    Input *input = input_open(path, error);
    if (!input)
        return NULL;
    g_ptr_array_add(model->inputs, input);
    const Container *container;
    if (!identify_container(input, &container, error))
        return NULL;
    if (container && !container->describes_model) {
        Header *header = container->read_header(input, error);
        if (header)
            zero_runs_watch(input, header);
        return header;
    }
    status_fail(error, "%s: is %s; name the LoRA's safetensors file, or PEFT's folder", path,
                container ? "a GGUF file" : "not a safetensors file");
    return NULL;
}

static void free_module(void *module)
{
    g_free(((LoraModule *)module)->name);
    g_free(module);
}

LoraAdapter *adapter_open(Model *model, const char *path, GError **error)
{
    g_autofree char *file = adapter_locate(path, error);
    Header *header = file ? read_header(model, file, error) : NULL;
    if (!header)
        return NULL;
    g_autofree char *name = g_path_get_basename(file);
    LoraAdapter *adapter = g_new(LoraAdapter, 1);
    *adapter = (LoraAdapter){header->input->path,
                             header,
                             embedded_json("lora_keys.json"),
                             g_ptr_array_new_with_free_func(free_module),
                             g_hash_table_new(g_str_hash, g_str_equal),
                             g_str_has_prefix(name, LORA_WEIGHTS_STEM)};
    return adapter;
}

void adapter_free(LoraAdapter *adapter)
{
    g_hash_table_unref(adapter->by_name);
    g_ptr_array_unref(adapter->modules);
    json_decref(adapter->key_rules);
    header_free(adapter->header);
    g_free(adapter);
}

bool adapter_same_bytes(const Input *one, uint64_t offset, const Input *other,
                        uint64_t other_offset, uint64_t size)
{
    enum { PIECE = 1 << 18 };
    g_autofree char *left = g_malloc(PIECE), *right = g_malloc(PIECE);
    for (uint64_t done = 0; done < size; done += PIECE) {
        size_t length = MIN(PIECE, size - done);
        if (!input_read(one, offset + done, left, length, NULL) ||
            !input_read(other, other_offset + done, right, length, NULL) ||
            memcmp(left, right, length) != 0)
            return false;
    }
    return true;
}

bool adapter_same_keys(const LoraAdapter *adapter, const StoredTensor *one,
                       const StoredTensor *other)
{
    const Input *input = adapter->header->input;
    return one->type == other->type && shape_equal(&one->shape, &other->shape) &&
           adapter_same_bytes(input, one->offset, input, other->offset, stored_tensor_bytes(one));
}

static void clear_key_pattern(void *entry)
{
    g_regex_unref(((KeyPattern *)entry)->regex);
}

GArray *key_patterns_new(void)
{
    GArray *patterns = g_array_new(FALSE, FALSE, sizeof(KeyPattern));
    g_array_set_clear_func(patterns, clear_key_pattern);
    return patterns;
}

void key_patterns_add(GArray *patterns, const char *regex, const char *key, const json_t *value)
{
    GRegexCompileFlags flags = G_REGEX_DOLLAR_ENDONLY | G_REGEX_OPTIMIZE;
    KeyPattern pattern = {g_regex_new(regex, flags, 0, NULL), key, value};
    g_array_append_val(patterns, pattern);
}

const KeyPattern *key_patterns_find(const GArray *patterns, const char *name, int *start)
{
    for (guint i = 0; i < patterns->len; i++) {
        const KeyPattern *pattern = &g_array_index(patterns, KeyPattern, i);
        g_autoptr(GMatchInfo) match = NULL;
        if (g_regex_match(pattern->regex, name, 0, &match) &&
            g_match_info_fetch_pos(match, 0, start, NULL))
            return pattern;
    }
    return NULL;
}

void lora_warn_if_source(Model *model)
{
    /* Nearly every model fails this first test, which needs no regular expression. */
    size_t suspects = 0, keys = 0, index;
    for (size_t i = 0; i < model->tensor_count; i++)
        suspects += strstr(model->tensors[i].name, "lora") != NULL;
    if (2 * suspects <= model->tensor_count)
        return;
    g_autoptr(json_t) data = embedded_json("lora_keys.json");
    g_autoptr(GArray) endings = key_patterns_new();
    json_t *ending;
    json_array_foreach (json_object_get(data, "endings"), index, ending) {
        const char *part = json_string_value(json_object_get(ending, "part"));
        if (g_str_equal(part, kind_names[KEY_DOWN]) || g_str_equal(part, kind_names[KEY_UP]))
            key_patterns_add(endings, json_string_value(json_object_get(ending, "pattern")), NULL,
                             ending);
    }
    for (size_t i = 0; i < model->tensor_count; i++)
        keys += key_patterns_find(endings, model->tensors[i].name, NULL) != NULL;
    if (2 * keys > model->tensor_count)
        warnings_add(model->warnings, "source-is-lora",
                     "%s: is a LoRA, and not a whole model; name the model that it is for, and "
                     "merge it with --lora",
                     model->path);
}

/* The module that the first `length` bytes of a key name, after the rewrites. It is added if it is
 * new. */
static LoraModule *module_for(LoraAdapter *adapter, const GArray *rewrites, const char *key,
                              int length)
{
    g_autofree char *name = g_strndup(key, (size_t)length);
    for (guint i = 0; i < rewrites->len; i++) {
        const KeyPattern *rewrite = &g_array_index(rewrites, KeyPattern, i);
        g_autofree char *before = name;
        name = g_regex_replace_literal(rewrite->regex, before, -1, 0,
                                       json_string_value(rewrite->value), 0, NULL);
    }
    LoraModule *module = g_hash_table_lookup(adapter->by_name, name);
    if (!module) {
        module = g_new0(LoraModule, 1);
        module->name = g_steal_pointer(&name);
        g_ptr_array_add(adapter->modules, module);
        g_hash_table_insert(adapter->by_name, module->name, module);
    }
    return module;
}

/* Files a key in its module, by the kind that its ending shows. A key with no known ending is a
 * parameter that was saved whole. */
static bool place_key(const LoraAdapter *adapter, LoraModule *module, const StoredTensor *key,
                      const KeyPattern *ending, GError **error)
{
    LoraKeyKind kind = ending ? 0 : KEY_SAVED;
    while (ending && strcmp(kind_names[kind], ending->key) != 0)
        kind++;
    /* With save_embedding_layers, PEFT writes a module that it trained under two names. */
    if (module->keys[kind] && !adapter_same_keys(adapter, module->keys[kind], key))
        return status_fail(error,
                           "%s: %s and %s are two values for one thing; save each adapter in a "
                           "file of its own",
                           adapter->path, module->keys[kind]->name, key->name);
    module->keys[kind] = key;
    module->embedding |= ending && json_is_true(json_object_get(ending->value, "embedding"));
    module->peft |= ending && json_is_true(json_object_get(ending->value, "peft"));
    return true;
}

static bool check_pair(const LoraAdapter *adapter, const LoraModule *module, GError **error)
{
    const StoredTensor *const *keys = module->keys;
    if (keys[KEY_DOWN] && keys[KEY_UP])
        return true;
    for (LoraKeyKind kind = KEY_DOWN; kind <= KEY_MAGNITUDE; kind++)
        if (keys[kind] && !(kind == KEY_ALPHA && keys[KEY_DIFFERENCE]))
            return header_corrupt(adapter->header->input, error, "%s comes without its layer's %s",
                                  keys[kind]->name,
                                  keys[KEY_DOWN] ? "B (up) matrix" : "A (down) matrix");
    return true;
}

/* Whether a key's first and last bytes are all zeros. */
static bool seems_zero(const LoraAdapter *adapter, const StoredTensor *key)
{
    static const char zeros[256];
    char bytes[sizeof zeros];
    uint64_t size = stored_tensor_bytes(key);
    size_t length = MIN(size, sizeof bytes);
    const uint64_t offsets[] = {key->offset, key->offset + size - length};
    for (size_t i = 0; i < G_N_ELEMENTS(offsets); i++)
        if (!input_read_unchecked(adapter->header->input, offsets[i], bytes, length, NULL) ||
            memcmp(bytes, zeros, length) != 0)
            return false;
    return length > 0;
}

/* PEFT initializes one matrix of a pair to zero and the other at random. So a pair of zeros beside
 * normal pairs is a part of the file that was never written. */
static bool check_is_written(const LoraAdapter *adapter, GError **error)
{
    const StoredTensor *blank = NULL;
    bool has_written = false;
    for (guint i = 0; adapter->has_peft_name && i < adapter->modules->len; i++) {
        const StoredTensor *const *keys = ((const LoraModule *)adapter->modules->pdata[i])->keys;
        if (!keys[KEY_DOWN])
            continue;
        if (seems_zero(adapter, keys[KEY_DOWN]) && seems_zero(adapter, keys[KEY_UP]))
            blank = keys[KEY_DOWN];
        else
            has_written = true;
    }
    return !blank || !has_written ||
           status_fail(error,
                       "%s: the file is incomplete: %s and its partner are all zeros; let its "
                       "download or copy finish, or get it again",
                       adapter->path, blank->name);
}

static bool check_modules(const LoraAdapter *adapter, GError **error)
{
    bool is_lora = false;
    for (guint i = 0; i < adapter->modules->len; i++) {
        const LoraModule *module = adapter->modules->pdata[i];
        if (!check_pair(adapter, module, error))
            return false;
        is_lora |= module->keys[KEY_DOWN] || module->keys[KEY_DIFFERENCE] ||
                   module->keys[KEY_BIAS_DIFFERENCE] || module->keys[KEY_TOKENS];
    }
    return is_lora || status_fail(error,
                                  "%s: is not a LoRA: it has no key such as lora_A.weight or "
                                  "lora_down.weight; name the adapter's file",
                                  adapter->path);
}

bool adapter_sort_keys(LoraAdapter *adapter, GError **error)
{
    g_autoptr(GArray) endings = key_patterns_new();
    g_autoptr(GArray) unsupported = key_patterns_new();
    g_autoptr(GArray) rewrites = key_patterns_new();
    size_t i;
    const char *name;
    json_t *value;
    json_array_foreach (json_object_get(adapter->key_rules, "endings"), i, value) {
        g_autofree char *pattern = g_strdup_printf("(%s)$", member_text(value, "pattern"));
        key_patterns_add(endings, pattern, member_text(value, "part"), value);
    }
    json_object_foreach (json_object_get(adapter->key_rules, "unsupported"), name, value)
        key_patterns_add(unsupported, json_string_value(value), name, value);
    json_object_foreach (json_object_get(adapter->key_rules, "module_spellings"), name, value)
        key_patterns_add(rewrites, name, name, value);

    for (i = 0; i < adapter->header->tensors->len; i++) {
        const StoredTensor *key = header_tensor(adapter->header, i);
        if (list_has_pattern_for(json_object_get(adapter->key_rules, "only_for_training"),
                                 key->name))
            continue;
        g_autofree char *plain = name_without_wrappers(key->name);
        int start = (int)strlen(plain);
        const KeyPattern *method = key_patterns_find(unsupported, plain, &start);
        if (method)
            return status_fail(error, "%s: uses %s (%s), which cannot be merged here; %s",
                               adapter->path, method->key, key->name, LORA_MERGE_ELSEWHERE);
        const KeyPattern *ending = key_patterns_find(endings, plain, &start);
        if (!place_key(adapter, module_for(adapter, rewrites, plain, start), key, ending, error))
            return false;
    }
    g_hash_table_remove_all(adapter->by_name);
    return check_modules(adapter, error) && check_is_written(adapter, error);
}
