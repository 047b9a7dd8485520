#include "export/gguf/convert.h"

#include "export/gguf/architecture.h"
#include "export/gguf/general.h"
#include "export/gguf/hyperparameters.h"
#include "export/gguf/rope.h"
#include "export/gguf/sampling.h"
#include "export/gguf/tensor_map.h"
#include "export/gguf/tensor_table.h"
#include "export/gguf/tokenizer/special_tokens.h"
#include "export/gguf/tokenizer/vocabulary.h"

static void set_size_label(Export *export)
{
    uint64_t weights = 0;
    for (size_t i = 0; i < export->tensor_count; i++)
        weights += shape_elements(&export->tensors[i].view->shape);
    gguf_set_string(export->metadata, "general.size_label", text_count(weights).text);
}

/* The name and the label are set here to hold their places, and again once more is known. */
static void set_identity(Export *export, const Architecture *architecture)
{
    gguf_set_string(export->metadata, "general.architecture", architecture->name);
    gguf_set_string(export->metadata, "general.type", "model");
    gguf_set_string(export->metadata, "general.name", "");
    gguf_set_string(export->metadata, "general.size_label", "");
    if (export->model->synthetic)
        gguf_set_string(export->metadata, "general.description",
                        "A synthetic model: its weights come from a seed, not from training.");
}

Vocabulary *export_tokenizer(Export *export, const Architecture *architecture, GError **error)
{
    g_autoptr(Vocabulary) vocabulary =
        vocabulary_read(export->model, architecture, export->warnings, error);
    if (!vocabulary)
        return NULL;
    vocabulary_export(vocabulary, export);
    if (!special_tokens_export(export, vocabulary, architecture->config, error))
        return NULL;
    vocabulary_export_space_prefix(vocabulary, export);
    return g_steal_pointer(&vocabulary);
}

/* An export that is only to be run serves the other formats too, which keep whatever comes after
 * the last block. It needs none of that, so llama.cpp's limits there do not stop it. */
static bool find_task(ModelTask *task, Export *export, const Architecture *architecture,
                      const ModelCard *card, GError **error)
{
    if (!export->only_to_run)
        return task_find(task, export, architecture, card, error);
    if (task_find(task, export, architecture, card, NULL))
        return true;
    if (task->classifier)
        return status_fail(error,
                           "%s: is a classifier, which quantplan cannot run; use --method rtn",
                           export->model->path);
    *task = (ModelTask){.pooling = POOLING_MEAN};
    return true;
}

bool export_from_folder(Export *export, GError **error)
{
    g_autoptr(Architecture) architecture = architecture_open(export->model, error);
    if (!architecture || !block_settings_find(architecture, export, error))
        return false;
    set_identity(export, architecture);
    g_autoptr(ModelCard) card = model_card_read(export->model, export->warnings, error);
    ModelTask task;
    if (!card || !find_task(&task, export, architecture, card, error))
        return false;
    model_name_export(export->model->name, export->metadata);
    model_card_export(card, export->metadata);

    /* The shapes of the tensors vouch for the sizes that the later steps allocate. */
    if (!sampling_export(export, error) || !hyperparameters_export(export, architecture, error) ||
        !tensor_map_export(export, architecture, &task, error) ||
        !rope_export(export, architecture, error))
        return false;
    g_autoptr(Vocabulary) vocabulary = export_tokenizer(export, architecture, error);
    if (!vocabulary)
        return false;
    tensor_map_cut_vocabulary(export, vocabulary->count);
    if (!task_export(&task, export, architecture, vocabulary, error))
        return false;
    tensor_table_finish(export, type_get(TYPE_F32));
    set_size_label(export);
    export->engines = ENGINE_LLAMA_CPP;
    return true;
}
