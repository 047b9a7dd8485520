/* A diffusion model as GGUF, for the node ComfyUI-GGUF. The node hands ComfyUI the tensors under
 * their own names. Linear layers decode their weights as they run. Every other module copies the
 * stored values into its parameters, so it needs F32 or F16: BF16 would arrive as bytes. */
#include "base/embedded.h"
#include "base/json.h"
#include "container/gguf/write.h"
#include "container/local_paths.h"
#include "export/comfyui/export_comfyui.h"
#include "export/gguf/unchanged.h"
#include "model/views/transforms.h"

#include <string.h>

#define KNOWLEDGE "comfyui_gguf.json"
/* With a tensor's name: the shape that the node gives the tensor in place of the stored one. */
#define ORIGINAL_SHAPE "comfy.gguf.orig_shape."

/* The limit of the node's own converter. ggml, which allows fewer, does not read these files. */
enum { MAX_NAME = 127 };

/* A row of "models" that fits, with the prefix that the model's tensors have. */
typedef struct {
    const json_t *row;
    const char *prefix;
} DiffusionModel;

static bool has_all(const Model *model, const char *prefix, const json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        g_autofree char *name =
            g_strconcat(prefix, json_string_value(json_array_get(names, i)), NULL);
        if (!model_find(model, name))
            return false;
    }
    return true;
}

static DiffusionModel recognise(const Model *model, const json_t *knowledge)
{
    size_t i, k;
    json_t *row, *prefix;
    json_array_foreach (json_object_get(knowledge, "models"), i, row)
        json_array_foreach (json_object_get(knowledge, "prefixes"), k, prefix)
            if (has_all(model, json_string_value(prefix), json_object_get(row, "has")))
                return (DiffusionModel){row, json_string_value(prefix)};
    return (DiffusionModel){NULL, ""};
}

bool comfyui_gguf_knows(const Model *model)
{
    g_autoptr(json_t) knowledge = embedded_json(KNOWLEDGE);
    if (!recognise(model, knowledge).row)
        return false;
    /* A ControlNet has the blocks of its model, and the node has no loader for it. */
    g_autoptr(ComfyCheckpoint) checkpoint = checkpoint_new(model);
    return !checkpoint->loaded_as_floats;
}

static ComfyFamily *choose_family(Export *export, const ComfyCheckpoint *checkpoint,
                                  const json_t *row, const char *choice, GError **error)
{
    if (choice && !text_same_word(choice, "auto"))
        return family_choose(checkpoint, choice, export->warnings, error);
    ComfyFamily *family = family_choose(checkpoint, member_text(row, "family"), NULL, NULL);
    g_free(family->evidence);
    family->evidence = g_strdup_printf(
        "It has the tensor %s.", json_string_value(json_array_get(json_object_get(row, "has"), 0)));

    const json_t *more = json_object_get(row, "keep_float");
    size_t count = g_strv_length(family->keep_float);
    family->keep_float = g_renew(char *, family->keep_float, count + json_array_size(more) + 1);
    for (size_t i = 0; i < json_array_size(more); i++)
        family->keep_float[count++] = g_strdup(json_string_value(json_array_get(more, i)));
    family->keep_float[count] = NULL;
    return family;
}

/* A GGUF source may have reshaped the tensor already, under a name that has lost its prefix since.
 */
static void keep_original_shape(Export *export, ExportTensor *tensor, const char *key)
{
    g_autofree char *source_key = g_strconcat(ORIGINAL_SHAPE, tensor->source_name, NULL);
    const GgufField *field = gguf_find(export->metadata, source_key);
    if (field && !gguf_find(export->metadata, key)) {
        gguf_append(export->metadata, key, field->type, g_bytes_ref(field->value));
        gguf_remove(export->metadata, source_key);
    }
    if (gguf_get_length(export->metadata, key) > GGUF_MAX_RANK)
        tensor->fixed_reason = "convolution";
}

/* GGUF has no fifth dimension, which a video model's convolution needs, and the node fails on a
 * scalar. Either is stored as a matrix, with its shape in the metadata. */
static bool fit_shape(Export *export, ExportTensor *tensor, GError **error)
{
    const Shape *shape = &tensor->view->shape;
    g_autofree char *key = g_strconcat(ORIGINAL_SHAPE, tensor->name, NULL);
    if (shape->rank > 0 && shape->rank <= GGUF_MAX_RANK) {
        keep_original_shape(export, tensor, key);
        return true;
    }
    int32_t dims[SHAPE_MAX_RANK] = {1};
    for (unsigned i = 0; i < shape->rank; i++) {
        if (shape->dims[i] > INT32_MAX)
            return status_fail(error,
                               "%s: %s is %s, too long for ComfyUI-GGUF to restore; reshape it in "
                               "the source",
                               export->model->path, tensor->source_name, shape_text(shape).text);
        dims[i] = (int32_t)shape->dims[i];
    }
    gguf_set_numbers(export->metadata, key, GGUF_I32, dims, MAX(shape->rank, 1));
    tensor->view = export_keep(export, view_new_matrix_of_rows(tensor->view));
    return true;
}

static const Type *parameter_type(const View *view)
{
    bool stays = view->type->kind == TYPE_KIND_OTHER || view->type == type_get(TYPE_F16);
    return stays ? view->type : type_get(TYPE_F32);
}

static const char *role_of(const json_t *roles, const char *name)
{
    const char *role;
    json_t *patterns;
    json_object_foreach ((json_t *)roles, role, patterns)
        if (list_has_pattern_for(patterns, name))
            return g_intern_string(role);
    return NULL;
}

static bool add_tensors(Export *export, const ComfyCheckpoint *checkpoint,
                        const ComfyFamily *family, const char *prefix, const json_t *roles,
                        GError **error)
{
    const Model *model = export->model;
    const char *first_left_out = NULL;
    size_t left_out = 0;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Tensor *source = &model->tensors[i];
        if (checkpoint->tensors[i].companion || !g_str_has_prefix(source->name, prefix)) {
            if (left_out++ == 0)
                first_left_out = source->name;
            continue;
        }
        ExportTensor tensor = comfyui_classify(source, &checkpoint->tensors[i], family);
        tensor.name += strlen(prefix);
        if (!fit_shape(export, &tensor, error))
            return false;
        if (tensor.fixed_reason)
            tensor.fixed_type = parameter_type(tensor.view);
        else if (!tensor.spared_reason)
            tensor.role = role_of(roles, tensor.name);
        if (!unchanged_add_tensor(export, tensor, MAX_NAME, error))
            return false;
    }
    if (left_out > 0)
        warnings_add(export->warnings, "companions-left-out",
                     "%s: ComfyUI-GGUF loads only the diffusion model, so %zu other tensor%s left "
                     "out, such as %s; load the VAE and text encoders from files of their own",
                     model->path, left_out, left_out == 1 ? " is" : "s are", first_left_out);
    return true;
}

/* ComfyUI takes some models' settings, as LTX's, from the source's `config`. */
static void copy_notes(Export *export, const json_t *wanted)
{
    g_autoptr(json_t) notes = json_deep_copy(export->model->notes);
    local_paths_strip_json(notes);
    const char *key;
    json_t *value;
    json_object_foreach (notes, key, value)
        if (json_is_string(value) && list_has_pattern_for(wanted, key))
            gguf_set_string(export->metadata, key, json_string_value(value));
}

void comfyui_gguf_mark_slow_types(Export *export)
{
    g_autoptr(json_t) knowledge = embedded_json(KNOWLEDGE);
    for (TypeId id = 0; id < TYPE_NAMED_COUNT; id++)
        if (!list_has_text(json_object_get(knowledge, "fast_types"), type_get(id)->name))
            export->slow_types |= TYPE_BIT(id);
}

Export *export_comfyui_gguf(const Model *model, const char *family, GError **error)
{
    g_autoptr(json_t) knowledge = embedded_json(KNOWLEDGE);
    DiffusionModel found = recognise(model, knowledge);
    g_autoptr(Export) export = export_new(model, &format_gguf);
    export->metadata = unchanged_metadata(model);
    gguf_set_string(export->metadata, "general.architecture",
                    member_text(found.row, "architecture"));
    if (!model->metadata) {
        g_autofree char *name = g_utf8_make_valid(model->name, -1);
        gguf_set_string(export->metadata, "general.name", name);
        copy_notes(export, json_object_get(knowledge, "metadata"));
    }

    g_autoptr(ComfyCheckpoint) checkpoint = checkpoint_new(model);
    g_autoptr(ComfyFamily) chosen = choose_family(export, checkpoint, found.row, family, error);
    if (!chosen || !export_check_unrotated(model, error) ||
        !add_tensors(export, checkpoint, chosen, found.prefix, json_object_get(knowledge, "roles"),
                     error))
        return NULL;
    export->engines = ENGINE_COMFYUI;
    comfyui_gguf_mark_slow_types(export);
    export->priority_names = g_steal_pointer(&chosen->priority);
    export->family = g_steal_pointer(&chosen->name);
    export->family_evidence = g_steal_pointer(&chosen->evidence);
    return g_steal_pointer(&export);
}
