#include "model/export/sources.h"

#include "model/export/block_settings.h"
#include "model/export/chat_template.h"
#include "model/export/hyperparameters.h"
#include "model/export/rope.h"
#include "model/export/special_tokens.h"
#include "model/export/tensor_map.h"
#include "model/export/tensor_table.h"
#include "model/export/vocabulary.h"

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

static bool export_tokenizer(Export *export, const Architecture *architecture, GError **error)
{
    g_autoptr(Vocabulary) vocabulary =
        vocabulary_read(export->model, architecture, export->warnings, error);
    if (!vocabulary)
        return false;
    tensor_map_cut_vocabulary(export, vocabulary->count);
    vocabulary_export(vocabulary, export);
    return special_tokens_export(export, vocabulary, architecture->config, error) &&
           chat_template_export(export, vocabulary->config, error);
}

bool export_from_folder(Export *export, GError **error)
{
    g_autoptr(Architecture) architecture = architecture_open(export->model, error);
    if (!architecture || !block_settings_find(architecture, export, error))
        return false;
    set_identity(export, architecture);
    /* The shapes of the tensors vouch for the sizes that the later steps allocate. */
    if (!hyperparameters_export(export, architecture, error) ||
        !tensor_map_export(export, architecture, error) ||
        !rope_export(export, architecture, error) || !export_tokenizer(export, architecture, error))
        return false;
    tensor_table_finish(export, type_get(TYPE_F32));
    set_size_label(export);
    export->readers = READER_LLAMA_CPP;
    return true;
}
