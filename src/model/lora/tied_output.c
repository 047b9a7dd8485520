#include "model/lora/tied_output.h"

#include "export/export.h"
#include "export/gguf/task.h"
#include "export/gguf/tensor_table.h"
#include "model/architecture.h"
#include "model/transforms.h"

#include <string.h>

#define TIE_KEY "tie_word_embeddings"

static Tensor *find_weight(const TargetIndex *targets, const char *module)
{
    LoraTarget target;
    return targets_find(targets, module, PARAMETER_WEIGHT, &target, NULL) ? target.tensor : NULL;
}

Tensor *tied_output_embedding(const TargetIndex *targets, const LoraAdapter *adapter)
{
    const json_t *names = json_object_get(adapter->key_rules, "embeddings");
    for (size_t i = 0; i < json_array_size(names); i++) {
        Tensor *embedding = find_weight(targets, json_string_value(json_array_get(names, i)));
        if (embedding && embedding->view->shape.rank == 2)
            return embedding;
    }
    return NULL;
}

TiedOutput tied_output_find(const Model *model, const TargetIndex *targets,
                            const LoraAdapter *adapter)
{
    TiedOutput tied = {.copy = find_weight(targets, LORA_OUTPUT_MODULE)};
    const json_t *setting = json_object_get(model->config, TIE_KEY);
    if (!setting)
        setting = json_object_get(json_object_get(model->config, "text_config"), TIE_KEY);
    bool is_tied = tied.copy ? json_is_true(setting)
                             : (model->config || model->metadata) && !json_is_false(setting);
    tied.embedding = is_tied ? tied_output_embedding(targets, adapter) : NULL;
    return tied.embedding ? tied : (TiedOutput){0};
}

bool tied_output_is_named(const char *module)
{
    return strcmp(module, LORA_OUTPUT_MODULE) == 0 ||
           g_str_has_suffix(module, "." LORA_OUTPUT_MODULE);
}

bool tied_output_is_separable(const Model *model)
{
    if (model->metadata)
        return !task_is_pooled(model->metadata);
    if (json_is_true(json_object_get(model->config, "is_encoder_decoder")))
        return false;
    if (!json_object_get(model->config, "architectures"))
        return export_gguf_knows(model);
    return model_class_matches(model->config, MODEL_CLASS_GENERATES);
}

/* Older multimodal checkpoints keep a whole language model, with its head, under one prefix. */
static const char *head_name(const Model *model, const Tensor *embedding)
{
    if (model->metadata)
        return GGUF_OUTPUT;
    if (g_str_has_prefix(embedding->name, "language_model.model."))
        return "language_model." LORA_OUTPUT_MODULE ".weight";
    return LORA_OUTPUT_MODULE ".weight";
}

bool tied_output_untie(Model *model, const TiedOutput *tied, GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    g_autoptr(json_t) description =
        model->metadata ? architecture_describe(model->architecture, known) : NULL;
    if (json_is_true(json_object_get(description, "always_tied")))
        return status_fail(error,
                           "%s: the LoRA trains the embedding and the output layer apart, but "
                           "llama.cpp ties them in every %s model; merge it into the model's "
                           "safetensors, and run that with transformers",
                           model->path, model->architecture);
    json_t *nested = json_object_get(model->config, "text_config");
    if (json_object_get(nested, TIE_KEY))
        json_object_set_new(nested, TIE_KEY, json_false());
    if (model->config)
        json_object_set_new(model->config, TIE_KEY, json_false());
    if (tied->copy)
        return true;

    const View *table = tied->embedding->view;
    model_add_tensor(model, head_name(model, tied->embedding),
                     view_new_first_rows(table, table->rows));
    return model_finish(model, error);
}
