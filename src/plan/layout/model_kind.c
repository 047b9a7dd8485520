#include "plan/layout/model_kind.h"

#include "base/embedded.h"
#include "base/json.h"

#include <string.h>

const char *model_kind_name(ModelKind kind)
{
    static const char *const names[] = {
        [MODEL_KIND_CHAT] = "chat",
        [MODEL_KIND_TEXT] = "text",
        [MODEL_KIND_EMBEDDING] = "embedding",
        [MODEL_KIND_RERANKER] = "reranker",
        [MODEL_KIND_CLASSIFIER] = "classifier",
        [MODEL_KIND_ENCODER] = "encoder",
        [MODEL_KIND_OTHER] = "other",
    };
    return names[kind];
}

static ModelKind listed_kind(const char *section, const char *name, ModelKind unlisted)
{
    g_autoptr(json_t) knowledge = embedded_json("model_kinds.json");
    const json_t *lists = json_object_get(knowledge, section);
    for (ModelKind kind = 0; name && kind <= MODEL_KIND_OTHER; kind++)
        if (list_has_pattern_for(json_object_get(lists, model_kind_name(kind)), name))
            return kind;
    return unlisted;
}

/* The scores that a classification head gives; 0 without a head. */
static uint64_t count_labels(const Catalog *catalog)
{
    uint64_t labels = 0;
    for (const ExportTensor *tensor = catalog->tensors; tensor < catalog->tensors + catalog->count;
         tensor++) {
        if (g_str_equal(tensor->name, "cls.output.weight"))
            return tensor->view->rows;
        if (g_str_equal(tensor->name, "cls.weight"))
            labels = tensor->view->rows;
    }
    return labels;
}

static ModelKind kind_of_gguf(const Layout *layout)
{
    const GgufMetadata *metadata = layout->metadata;
    g_autofree char *architecture = gguf_get_string(metadata, "general.architecture");
    ModelKind listed = listed_kind("gguf", architecture, MODEL_KIND_TEXT);
    if (!architecture || listed == MODEL_KIND_OTHER || layout->catalog->export->family)
        return MODEL_KIND_OTHER;

    g_autofree char *pooling_key = g_strconcat(architecture, ".pooling_type", NULL);
    g_autofree char *causal_key = g_strconcat(architecture, ".attention.causal", NULL);
    uint64_t pooling = gguf_get_count(metadata, pooling_key, POOLING_NONE);
    uint64_t labels = count_labels(layout->catalog);
    if (labels == 1 || gguf_find(metadata, "tokenizer.chat_template.rerank"))
        return MODEL_KIND_RERANKER;
    if (labels > 1 || pooling == POOLING_RANK)
        return MODEL_KIND_CLASSIFIER;
    if (pooling != POOLING_NONE)
        return MODEL_KIND_EMBEDDING;
    if (listed == MODEL_KIND_ENCODER || !gguf_get_bool(metadata, causal_key, true))
        return MODEL_KIND_ENCODER;
    return gguf_find(metadata, "tokenizer.chat_template") ? MODEL_KIND_CHAT : MODEL_KIND_TEXT;
}

/* sentence-transformers lists a model's stages in modules.json. */
static bool has_pooling_module(const Model *model)
{
    g_autoptr(GBytes) modules = NULL;
    return model_read_file(model, "modules.json", &modules, NULL) && modules &&
           strstr(g_bytes_get_data(modules, NULL), "Pooling\"");
}

static ModelKind kind_of_folder(const Model *model)
{
    const json_t *config = model->config;
    const char *class =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    ModelKind listed = listed_kind("classes", class, MODEL_KIND_OTHER);
    if (!class || listed == MODEL_KIND_CLASSIFIER)
        return listed;
    if (has_pooling_module(model))
        return MODEL_KIND_EMBEDDING;
    /* Encoder-decoders have this suffix too, but no text model of their own. */
    bool is_multimodal = g_str_has_suffix(class, "ForConditionalGeneration") &&
                         json_object_get(config, "text_config") &&
                         !json_is_true(json_object_get(config, "is_encoder_decoder"));
    return is_multimodal ? MODEL_KIND_TEXT : listed;
}

ModelKind model_kind(const Layout *layout)
{
    return layout_container(layout)->describes_model ? kind_of_gguf(layout)
                                                     : kind_of_folder(layout->catalog->model);
}
