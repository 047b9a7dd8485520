#include "model/source/wrappers.h"

#include "model/model.h"

#include <string.h>

/* The attributes in which wrappers hold a module, at any depth. */
static const char *const wrapper_attributes[] = {"_orig_mod.",       "_fsdp_wrapped_module.",
                                                 "_fpw_module.",     "_checkpoint_wrapped_module.",
                                                 "_forward_module.", NULL};

/* Wrappers of the whole model. A model may have such a module itself, so these count only where
 * every name starts with them. */
static const char *const outer_prefixes[] = {"module.", "_module.", "base_model.model.", NULL};

#define DDP_WORD "module."
#define TRL_WORD "pretrained_model." /* beside the value head, v_head */
#define PEFT_WORD "base_layer."

static void remove_text(char *at, const char *text)
{
    const char *rest = at + strlen(text);
    memmove(at, rest, strlen(rest) + 1);
}

/* Removes `word`, which ends in a dot, wherever it is a whole component of the name. */
static void remove_word(char *name, const char *word)
{
    char *at = strstr(name, word);
    while (at) {
        if (at == name || at[-1] == '.')
            remove_text(at, word);
        else
            at++;
        at = strstr(at, word);
    }
}

static void remove_wrapper_attributes(char *name)
{
    for (const char *const *word = wrapper_attributes; *word; word++)
        remove_word(name, *word);
}

char *name_without_wrappers(const char *name)
{
    char *plain = g_strdup(name);
    remove_wrapper_attributes(plain);
    while (g_str_has_prefix(plain, DDP_WORD))
        remove_text(plain, DDP_WORD);
    return plain;
}

static size_t count_prefixed(const GPtrArray *names, const char *prefix)
{
    size_t count = 0;
    for (guint i = 0; i < names->len; i++)
        count += g_str_has_prefix(names->pdata[i], prefix);
    return count;
}

/* Removes a prefix if every name has it, and tells whether they did. */
static bool remove_shared_prefix(GPtrArray *names, const char *prefix)
{
    if (names->len == 0 || count_prefixed(names, prefix) < names->len)
        return false;
    for (guint i = 0; i < names->len; i++)
        remove_text(names->pdata[i], prefix);
    return true;
}

/* Whether the model is a language model of transformers' own, of which none has a module named
 * "module" or keeps its output layer under "model". */
static bool is_transformers_language_model(const json_t *config)
{
    return !json_object_get(config, "auto_map") &&
           model_class_matches(config, MODEL_CLASS_GENERATES);
}

/* Whether the config is of a text model alone, and names no modules as a quantized one's may. */
static bool is_plain_text_model(const json_t *config)
{
    static const char *const keys[] = {"text_config",  "vision_config",       "auto_map",
                                       "quantization", "quantization_config", NULL};
    for (const char *const *key = keys; *key; key++)
        if (json_object_get(config, *key))
            return false;
    return json_object_get(config, "model_type") != NULL;
}

/* The first name that has one of PEFT's modules in it, followed by `adapter`; or NULL. */
static const char *find_adapter_tensor(const GPtrArray *names, const char *adapter)
{
    static const char *const modules[] = {".lora_A.", ".lora_embedding_A.", ".modules_to_save."};
    for (guint i = 0; i < names->len; i++) {
        for (size_t m = 0; m < G_N_ELEMENTS(modules); m++) {
            const char *found = strstr(names->pdata[i], modules[m]);
            if (found && g_str_has_prefix(found + strlen(modules[m]), adapter))
                return names->pdata[i];
        }
    }
    return NULL;
}

/* Removes PEFT's "base_layer.", and refuses a model whose adapter is still attached, which PEFT
 * calls "default" unless told otherwise. A model that is published with named adapters, as
 * Phi-4-multimodal is, keeps its names. */
static bool remove_peft_word(GPtrArray *names, bool is_peft_model, const char *path, GError **error)
{
    bool has_base_layers = false;
    for (guint i = 0; i < names->len && !has_base_layers; i++)
        has_base_layers = strstr(names->pdata[i], "." PEFT_WORD) != NULL;
    if (!has_base_layers)
        return true;
    const char *attached = find_adapter_tensor(names, is_peft_model ? "" : "default");
    if (attached)
        return status_fail(error,
                           "%s: holds a PEFT adapter (%s) among the model's weights, and does not "
                           "say whether it is merged; save the result of merge_and_unload(), or "
                           "name the base model and give the adapter to --lora",
                           path, attached);
    if (find_adapter_tensor(names, ""))
        return true;
    for (guint i = 0; i < names->len; i++)
        remove_word(names->pdata[i], PEFT_WORD);
    return true;
}

bool wrappers_remove(PartTable *table, const json_t *config, GError **error)
{
    /* A name that the files themselves hold twice is model_finish's to report. */
    if (g_hash_table_size(table->by_name) < table->parts->len)
        return true;
    g_hash_table_remove_all(table->by_name);

    /* Each part owns its name, which only gets shorter. */
    g_autoptr(GPtrArray) names = g_ptr_array_sized_new(table->parts->len);
    bool is_language_model = is_transformers_language_model(config);
    for (guint i = 0; i < table->parts->len; i++) {
        const StoredPart *part = table->parts->pdata[i];
        char *name = (char *)part->tensor.name;
        remove_wrapper_attributes(name);
        if (g_str_has_prefix(name, TRL_WORD) && !json_object_get(config, "auto_map"))
            remove_text(name, TRL_WORD);
        if (is_language_model)
            remove_word(name, DDP_WORD);
        g_ptr_array_add(names, name);
    }

    bool is_peft_model = false;
    for (const char *const *prefix = outer_prefixes; *prefix;) {
        if (remove_shared_prefix(names, *prefix)) {
            is_peft_model |= g_str_has_prefix(*prefix, "base_model");
            prefix = outer_prefixes;
        } else {
            prefix++;
        }
    }
    /* A LightningModule holds the model as self.model. */
    if (is_language_model && count_prefixed(names, "model.model.") > 0)
        remove_shared_prefix(names, "model.");
    /* A multimodal model's text model that was saved by itself. */
    if (is_plain_text_model(config))
        remove_shared_prefix(names, "language_model.");
    if (!remove_peft_word(names, is_peft_model, table->path, error))
        return false;

    for (guint i = 0; i < names->len; i++)
        if (!g_hash_table_insert(table->by_name, names->pdata[i], table->parts->pdata[i]))
            return status_fail(error,
                               "%s: holds tensor %s twice, under the names of different training "
                               "wrappers; save the unwrapped model",
                               table->path, (char *)names->pdata[i]);
    return true;
}

bool name_is_training_state(const char *name)
{
    return g_str_has_prefix(name, "v_head.") || g_str_has_suffix(name, "._extra_state");
}
