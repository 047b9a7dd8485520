/* An adapter in the folder that was named as the model: beside its weights, or in their place. */
#include "hub/download.h"
#include "model/companion.h"
#include "model/lora/adapter.h"
#include "model/lora/lora.h"

#define BASE_KEY "base_model_name_or_path"

/* The base model that adapter_config.json names, quoted for a shell; NULL if it names none that can
 * be reached from here. */
static char *base_word(const json_t *settings)
{
    const char *base = member_text(settings, BASE_KEY);
    if (base && g_file_test(base, G_FILE_TEST_IS_DIR))
        return text_shell_word(base);
    if (!base || !hub_is_id(base))
        return NULL;
    g_autofree char *name = g_strconcat("hf://", base, NULL);
    return text_shell_word(name);
}

bool lora_refuse_as_model(const HubRepository *hub, const char *folder, const char *name,
                          GError **error)
{
    g_autoptr(json_t) settings = NULL;
    if (!companion_read_json(hub, folder, LORA_CONFIG_FILE, &settings, error))
        return false;
    g_autofree char *base = base_word(settings);
    g_autofree char *adapter = text_shell_word(name);
    return status_fail(error,
                       "%s: is a LoRA adapter, and not a whole model; name the model that it was "
                       "trained on, as in: quantplan run %s --lora %s",
                       name, base ? base : "MODEL", adapter);
}

/* Whether a request names this adapter or a copy of it, such as a trainer leaves in its last
 * checkpoint. */
static bool is_same_adapter(const char *weights, const char *other_path)
{
    g_autofree char *other_file = adapter_locate(other_path, NULL);
    g_autoptr(Input) own = input_open(weights, NULL);
    g_autoptr(Input) other = other_file ? input_open(other_file, NULL) : NULL;
    if (!own || !other || own->size != other->size)
        return false;
    return input_is_at(own, other_file) || adapter_same_bytes(own, 0, other, 0, own->size);
}

/* For a model on the hub, transformers ignores the weights beside an adapter, and loads the base
 * model that the adapter names. The ignored weights are then often already merged. */
static bool check_base_on_hub(const Model *model, GError **error)
{
    g_autoptr(json_t) settings = NULL;
    if (!companion_read_json(model->hub, model->folder, LORA_CONFIG_FILE, &settings, error))
        return false;
    const char *base = member_text(settings, BASE_KEY);
    if (!base || !hub_is_id(base) || g_ascii_strcasecmp(base, model->hub->id->repository) == 0)
        return true;
    g_autofree char *word = text_shell_word(model->path);
    return status_fail(error,
                       "%s: has an adapter for %s beside its weights, and does not say whether "
                       "they already hold it; add --lora %s:0 if they do, or --lora %s if not",
                       model->path, base, word, word);
}

static bool merge_in_folder(Model *model, LoraRequest *requests, size_t count, GError **error)
{
    g_autofree char *settings = g_build_filename(model->folder, LORA_CONFIG_FILE, NULL);
    g_autofree char *stem = g_build_filename(model->folder, LORA_WEIGHTS_STEM, NULL);
    g_autofree char *weights = g_strconcat(stem, ".safetensors", NULL);
    g_autofree char *pickle = g_strconcat(stem, ".bin", NULL);
    bool has_settings = hub_exists(model->hub, settings);
    bool has_weights = hub_exists(model->hub, weights);
    if (!has_weights && has_settings && hub_exists(model->hub, pickle))
        return status_fail(error,
                           "%s: is an adapter that transformers applies to this model, in a "
                           "PyTorch pickle; save it as safetensors, or move it out of the folder "
                           "if the weights already hold it",
                           pickle);
    if (!has_weights) {
        if (has_settings)
            warnings_add(model->warnings, "adapter-without-weights",
                         "%s: has " LORA_CONFIG_FILE " and no " LORA_WEIGHTS_STEM
                         ".safetensors, so its weights are taken to hold the adapter already",
                         model->path);
        return true;
    }
    if (!hub_download_companion(model->hub, weights, error))
        return false;

    bool requested = false;
    for (size_t i = 0; i < count; i++) {
        requests[i].in_model_folder = is_same_adapter(weights, requests[i].path);
        requested |= requests[i].in_model_folder;
    }
    if (requested)
        return true;
    if (!has_settings)
        return status_fail(error,
                           "%s: has no " LORA_CONFIG_FILE " beside it to give its scale; put that "
                           "file there, or move the adapter out of the folder if the weights "
                           "already hold it",
                           weights);
    if (model->hub && !check_base_on_hub(model, error))
        return false;

    LoraRequest own = {model->path, model->folder, .strength = 1, .in_model_folder = true};
    if (!lora_merge(model, &own, error))
        return false;
    g_autofree char *word = text_shell_word(model->path);
    warnings_add(model->warnings, "adapter-in-folder",
                 "%s: the adapter beside its weights is merged, as transformers applies it too; if "
                 "they already hold it, add --lora %s:0",
                 model->path, word);
    return true;
}

bool lora_merge_in_folder(Model *model, LoraRequest *requests, size_t count, GError **error)
{
    if (!model->folder || merge_in_folder(model, requests, count, error))
        return true;
    if (model->hub && error)
        hub_rewrite_paths(model->hub, &(*error)->message);
    return false;
}
