/* export_gguf, for each kind of source. A Hugging Face folder, or a text encoder in a file of its
 * own, gets llama.cpp's names, keys and vocabulary. A known diffusion model goes to ComfyUI's
 * export. A GGUF file, or other safetensors with no model_type, keeps its tensors as they are. */

#include "base/embedded.h"
#include "base/json.h"
#include "container/gguf/write.h"
#include "export/comfyui/export_comfyui.h"
#include "export/gguf/architecture.h"
#include "export/gguf/general.h"
#include "export/gguf/lone_encoder.h"
#include "export/gguf/steps.h"
#include "export/gguf/tensor_table.h"
#include "export/gguf/tokenizer/chat_template.h"
#include "export/gguf/tokenizer/keys.h"
#include "export/gguf/unchanged.h"
#include "model/companion.h"
#include "model/user_description.h"

#include <string.h>

/* The first keys. The name and the size label only hold their places here, and get their values
 * later. */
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

/* task_find, but lenient for an export that is only to be run. That serves other formats, which
 * keep whatever follows the last block, so llama.cpp's limits there must not stop it. */
static bool find_task(ModelTask *task, Export *export, const Architecture *architecture,
                      const ModelCard *card, GError **error)
{
    if (!export->only_to_run)
        return task_find(task, export, architecture, card, error);
    if (task_find(task, export, architecture, card, NULL))
        return true;
    Pooling pooling = task->pooling;
    if (pooling == POOLING_NONE) {
        bool pools_tokens =
            !task->classifier || model_class_matches(export->model->config, "ForToken");
        pooling = pools_tokens ? POOLING_MEAN : POOLING_LAST;
    }
    *task = (ModelTask){pooling, task->classifier, .only_body = true};
    return true;
}

/* Keeps float the tensors that llama-quantize leaves alone in just this architecture, and those
 * that a plan leaves alone unless a rule names them. */
static void spare_by_name(Export *export, const char *architecture)
{
    g_autoptr(json_t) roles = embedded_json("roles.json");
    const json_t *patterns =
        json_object_get(json_object_get(roles, "never_quantized_in"), architecture);
    for (ExportTensor *tensor = export->tensors; tensor < export->tensors + export->tensor_count;
         tensor++) {
        if (!tensor->fixed_type && list_has_pattern_for(patterns, tensor->name)) {
            tensor->fixed_type = tensor->view->type;
            tensor->fixed_reason = "small matrix";
        }
        const char *reason;
        json_t *spared;
        json_object_foreach (json_object_get(roles, "spared"), reason, spared)
            if (!tensor->fixed_type && list_has_pattern_for(spared, tensor->name))
                tensor->spared_reason = g_intern_string(reason);
    }
}

/* A diffusion pipeline keeps its text encoder's tokenizer in another folder, and ComfyUI has its
 * own copy of T5's. */
static bool goes_without_tokenizer(Export *export, const Architecture *architecture)
{
    const char *condition = member_text(architecture->description, "tokenizer_optional");
    if (!condition || !settings_hold(architecture->config, condition))
        return false;
    g_autoptr(GPtrArray) files = model_list_files(export->model, "", "");
    for (guint i = 0; i < files->len; i++)
        if (companion_in_group(files->pdata[i], "vocabularies"))
            return false;
    warnings_add(export->warnings, "no-tokenizer",
                 "%s: has no tokenizer, so the file serves only ComfyUI-GGUF; for llama.cpp, put "
                 "the model's tokenizer.json beside config.json",
                 export->model->path);
    return true;
}

/* The rules of a user's description may give names that no file can hold. */
static bool check_names(const Export *export, GError **error)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; export->model->description && i < export->tensor_count; i++) {
        const char *name = export->tensors[i].name;
        if (!g_hash_table_add(seen, (char *)name))
            return status_fail(error, "%s: two tensors would be named %s; check config.json",
                               export->model->path, name);
    }
    return true;
}

/* Some chat models are published with a program in place of a template. */
static void warn_of_missing_template(Export *export, const Architecture *architecture)
{
    const char *known = member_text(architecture->description, "chat_template_in_llama_cpp");
    if (known && !export->only_to_run && !gguf_find(export->metadata, GGUF_CHAT_TEMPLATE))
        warnings_add(export->warnings, "no-chat-template",
                     "%s: has no chat template, so llama.cpp would chat with it in the wrong "
                     "format; copy llama.cpp's %s into the folder as chat_template.jinja",
                     export->model->path, known);
}

static bool from_folder(Export *export, GError **error)
{
    g_autoptr(Architecture) architecture = architecture_open(export, error);
    if (!architecture)
        return false;
    set_identity(export, architecture);
    g_autoptr(ModelCard) card = model_card_read(export->model, export->warnings, error);
    ModelTask task;
    if (!card || !find_task(&task, export, architecture, card, error))
        return false;
    model_name_export(export->model->name, export->metadata);
    model_card_export(card, export->metadata);

    /* The tensors come before RoPE and the vocabulary, since their shapes confirm the sizes that
     * those steps allocate. */
    if (!sampling_export(export, error) || !hyperparameters_export(export, architecture, error) ||
        !tensor_map_export(export, architecture, &task, error) ||
        !rope_export(export, architecture, error))
        return false;
    g_autoptr(Vocabulary) vocabulary = NULL;
    if (task.reranks || !goes_without_tokenizer(export, architecture)) {
        vocabulary = export_tokenizer(export, architecture, error);
        if (!vocabulary)
            return false;
        warn_of_missing_template(export, architecture);
        tensor_map_cut_vocabulary(export, vocabulary->count);
    }
    if (!task_export(&task, export, architecture, vocabulary, error) || !check_names(export, error))
        return false;
    tensor_table_finish(export, type_get(TYPE_F32));
    spare_by_name(export, architecture->name);
    uint64_t weights = 0;
    for (size_t i = 0; i < export->tensor_count; i++)
        weights += shape_elements(&export->tensors[i].view->shape);
    gguf_set_string(export->metadata, "general.size_label", text_count(weights).text);
    export->engines = ENGINE_LLAMA_CPP;
    return true;
}

static bool add_unchanged(Export *export, const Tensor *source, GError **error)
{
    ExportTensor tensor = {.source_name = source->name, .name = source->name, .view = source->view};
    return unchanged_add_tensor(export, tensor, GGUF_MAX_NAME, error);
}

static bool from_gguf(Export *export, GError **error)
{
    const Model *model = export->model;
    g_autofree char *kind = gguf_get_string(model->metadata, "general.type");
    if (g_strcmp0(kind, "imatrix") == 0)
        return status_fail(
            error, "%s: is an importance matrix, not a model; name it with --imatrix", model->path);
    for (size_t i = 0; i < model->tensor_count; i++)
        if (!add_unchanged(export, &model->tensors[i], error))
            return false;
    tensor_table_finish(export, NULL);
    spare_by_name(export, model->architecture);
    if (model->architecture && strcmp(model->architecture, "unknown") != 0)
        export->engines = ENGINE_LLAMA_CPP;
    return true;
}

/* Whether a name is a norm's. Only the last module counts: norm1.linear.weight is a matrix inside
 * an adaptive norm. */
static bool is_norm(const char *name)
{
    gssize suffix = g_str_has_suffix(name, ".weight") ? (gssize)strlen(".weight") : 0;
    g_autofree char *path = g_ascii_strdown(name, (gssize)strlen(name) - suffix);
    const char *dot = strrchr(path, '.');
    const char *module = dot ? dot + 1 : path;
    return strstr(module, "norm") ||
           (g_str_has_prefix(module, "ln") && !g_ascii_isalpha(module[2]));
}

static const char *bare_fixed_reason(const ExportTensor *tensor, bool weights_are_named)
{
    const char *reason = export_unquantizable_reason(tensor->name, tensor->view);
    if (reason)
        return reason;
    if (tensor->view->shape.rank > 2)
        return "not a matrix";
    if (weights_are_named && !g_str_has_suffix(tensor->name, "weight"))
        return "not a weight";
    return is_norm(tensor->name) ? "norm" : NULL;
}

/* For a diffusion model that is none of those that convert for ComfyUI-GGUF; otherwise NULL. */
static const char *way_to_comfyui(const Export *export)
{
    if (export->is_diffusion_checkpoint)
        return "for ComfyUI, choose --format comfyui or a type such as w4a8_mixed";
    if (json_object_get(export->model->config, "_class_name"))
        return "for ComfyUI-GGUF, start from the single-file checkpoint, not diffusers' folder";
    return NULL;
}

static bool from_bare_tensors(Export *export, GError **error)
{
    const Model *model = export->model;
    const char *advice = way_to_comfyui(export);
    for (size_t i = 0; i < model->tensor_count; i++) {
        if (add_unchanged(export, &model->tensors[i], advice ? NULL : error))
            continue;
        if (advice)
            status_fail(
                error,
                "%s: is not among the diffusion models that convert for ComfyUI-GGUF, and a "
                "plain GGUF cannot hold %s; %s",
                model->path, model->tensors[i].name, advice);
        return false;
    }

    bool weights_are_named = false;
    for (size_t i = 0; i < model->tensor_count; i++)
        weights_are_named |= g_str_has_suffix(model->tensors[i].name, "weight");
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        tensor->fixed_reason = bare_fixed_reason(tensor, weights_are_named);
        tensor->fixed_type = tensor->fixed_reason ? tensor->view->type : NULL;
    }

    g_autofree char *name = g_utf8_make_valid(model->name, -1);
    gguf_set_string(export->metadata, "general.architecture", "unknown");
    gguf_set_string(export->metadata, "general.name", name);
    const char *cause = model->config ? "config.json has no model_type" : "there is no config.json";
    warnings_add(
        export->warnings, "names-kept",
        "%s: %s, so the tensors keep their names and llama.cpp will not run the result; "
        "%s",
        model->path, cause,
        advice ? advice
               : "for a language model, give a folder with its config.json and tokenizer files");
    return true;
}

static bool from_lone_file(Export *export, GError **error)
{
    const Model *source = export->model;
    g_auto(LoneEncoder) encoder = {0};
    if (!lone_encoder_open(&encoder, source, error))
        return false;
    if (!encoder.model.config)
        return from_bare_tensors(export, error);
    export->model = &encoder.model;
    bool done = from_folder(export, error);
    export->model = source;
    comfyui_gguf_mark_slow_types(export);
    return done;
}

static Export *convert(const Model *model, bool to_run, GError **error)
{
    if (!export_check_unrotated(model, error))
        return NULL;
    g_autoptr(Export) export = export_new(model, format_named("gguf"));
    export->heads_grouped = to_run;
    export->only_to_run = to_run;
    export->metadata = unchanged_metadata(model);
    export->normalizes = gguf_get_bool(export->metadata, GGUF_NORMALIZES_NFC, false);
    export->normal_form = G_NORMALIZE_NFC;
    bool done;
    if (model->metadata)
        done = from_gguf(export, error);
    else if (json_object_get(model->config, "model_type"))
        done = from_folder(export, error) || user_description_cite(model, error);
    else
        done = from_lone_file(export, error);
    return done ? g_steal_pointer(&export) : NULL;
}

Export *export_gguf(const Model *model, GError **error)
{
    if (comfyui_gguf_knows(model))
        return export_comfyui_gguf(model, NULL, error);
    return convert(model, false, error);
}

Export *export_gguf_to_run(const Model *model, GError **error)
{
    return convert(model, !model->metadata, error);
}
