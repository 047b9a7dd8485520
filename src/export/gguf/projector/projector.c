#include "export/gguf/projector/projector.h"

#include "export/gguf/projector/tower.h"
#include "export/gguf/steps.h"
#include "export/gguf/tensor_table.h"
#include "model/lora/merged.h"
#include "model/source/wrappers.h"

/* The members of a text model's description that have each tower's patterns, and under "projector"
 * its file. */
typedef enum { TOWER_VISION, TOWER_AUDIO, TOWER_COUNT } TowerKind;
static const char *const tower_names[TOWER_COUNT] = {"vision", "audio"};

static bool is_of_tower(const Architecture *text, const Tensor *tensor, TowerKind kind)
{
    return list_has_pattern_for(architecture_part(text, tower_names[kind]),
                                architecture_bare_name(text, tensor->name));
}

/* Every tensor of the tower must be claimed by a rule, or be one that nothing reads. */
static bool check_claimed(const Model *model, const Architecture *text, const Architecture *tower,
                          TowerKind kind, const bool *claimed, GError **error)
{
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Tensor *tensor = &model->tensors[i];
        if (!claimed[i] && is_of_tower(text, tensor, kind) &&
            !name_is_training_state(tensor->name) &&
            !list_has_pattern_for(architecture_part(tower, "buffers"),
                                  architecture_bare_name(tower, tensor->name)))
            return status_fail(error,
                               "%s: tensor %s has no place in the %s encoder that config.json "
                               "describes; correct config.json, or remove the tensor",
                               model->path, tensor->name, tower_names[kind]);
    }
    return true;
}

static bool add_tower(Projector *projector, Export *export, const Export *text_export,
                      const Architecture *text, TowerKind kind, GError **error)
{
    const Model *model = export->model;
    const char *file = member_text(architecture_part(text, "projector"), tower_names[kind]);
    if (!file)
        return status_fail(error, "%s: quantplan does not convert the %s encoder of a %s model",
                           model->path, tower_names[kind], model->architecture);
    g_autoptr(Architecture) tower = tower_open(file, text, text_export, error);
    g_autofree bool *claimed = g_new0(bool, model->tensor_count);
    if (!tower || !hyperparameters_export(export, tower, error) ||
        !tower_set_keys(export, tower, error) || !tensor_map_apply(export, tower, claimed, error) ||
        !check_claimed(model, text, tower, kind, claimed, error))
        return false;

    const json_t *activations = architecture_part(tower, "activations");
    uint64_t positions = settings_count(tower->config, member_text(activations, "positions"));
    uint64_t floats = settings_count(tower->config, member_text(activations, "floats"));
    /* The tensors' shapes do not confirm every size in these formulas. */
    projector->compute += MIN(positions * floats, UINT64_C(1) << 48) * sizeof(float);
    if (kind == TOWER_VISION)
        projector->image_tokens =
            (uint32_t)json_integer_value(json_object_get(activations, "image_tokens"));
    return settings_ok(tower->config, error);
}

/* The keys that name the model and its licence are the text model's. */
static void set_identity(Export *export, const Export *text)
{
    gguf_set_string(export->metadata, "general.architecture", "clip");
    gguf_set_string(export->metadata, "general.type", "mmproj");
    for (guint i = 0; i < text->metadata->fields->len; i++) {
        const GgufField *field = text->metadata->fields->pdata[i];
        if (g_str_has_prefix(field->key, "general.") &&
            !g_str_has_prefix(field->key, "general.sampling.") &&
            !gguf_find(export->metadata, field->key))
            gguf_append(export->metadata, field->key, field->type, g_bytes_ref(field->value));
    }
}

Projector projector_find(const Export *text_export)
{
    Projector projector = {0};
    const Model *model = text_export->model;
    if (!text_export->metadata || model->metadata || !model->architecture)
        return projector;
    g_autoptr(Export) scratch = export_new(model, text_export->format);
    g_autoptr(Architecture) text = architecture_open(scratch, NULL);
    bool present[TOWER_COUNT] = {0};
    for (TowerKind kind = 0; text && kind < TOWER_COUNT; kind++)
        for (size_t i = 0; architecture_part(text, tower_names[kind]) && i < model->tensor_count;
             i++)
            if (is_of_tower(text, &model->tensors[i], kind)) {
                present[kind] = true;
                projector.tensors++;
                projector.adapted |= view_is_merged(model->tensors[i].view);
                projector.weights += shape_elements(&model->tensors[i].view->shape);
            }
    projector.has_audio = present[TOWER_AUDIO];
    if (projector.tensors == 0)
        return projector;

    g_autoptr(Export) export = export_new(model, text_export->format);
    export->metadata = gguf_metadata_new();
    set_identity(export, text_export);
    gguf_set_string(export->metadata, "general.size_label", text_count(projector.weights).text);
    for (TowerKind kind = 0; kind < TOWER_COUNT; kind++)
        if (present[kind] &&
            !add_tower(&projector, export, text_export, text, kind, &projector.problem))
            return projector;
    tensor_table_finish(export, type_get(TYPE_F32));
    export->engines = ENGINE_LLAMA_CPP;
    projector.export = g_steal_pointer(&export);
    return projector;
}

char *projector_describe_loss(const Projector *projector, const Model *model)
{
    g_autofree char *folder = g_canonicalize_filename(model->folder, NULL);
    g_autofree char *word = text_shell_word(folder);
    /* An adapter may have changed those tensors too. */
    bool merged = model->adapters->len > 0;
    const char *first_step =
        merged ? "write the merged folder with --format safetensors, and " : "";
    return g_strdup_printf("%s. That leaves out %zu vision%s tensor%s (%s weights), so the file "
                           "reads text only; to make their mmproj file another way, %srun in "
                           "llama.cpp's folder: python3 convert_hf_to_gguf.py --mmproj %s",
                           projector->problem->message, projector->tensors,
                           projector->has_audio ? " and audio" : "",
                           text_plural(projector->tensors), text_count(projector->weights).text,
                           first_step, merged ? "MERGED_FOLDER" : word);
}
