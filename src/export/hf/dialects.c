/* Writes the names, stacks and extra tensors that mlx-lm and AutoAWQ expect. */
#include "export/hf/engines.h"

#include "base/embedded.h"
#include "base/json.h"
#include "formats/compressed_tensors.h"
#include "formats/module_names.h"
#include "model/dialects.h"
#include "model/source/wrappers.h"
#include "model/views/concatenate.h"
#include "model/views/transforms.h"

#include <string.h>

#define TIE_KEY "tie_word_embeddings"

/* An expert's name with `middle` in place of ".experts.NUMBER.", as a new string; NULL for any
 * other name. */
static char *without_number(const char *name, const char *middle, uint64_t *number)
{
    const char *word = strstr(name, DIALECT_EXPERTS);
    if (!word || !g_ascii_isdigit(word[strlen(DIALECT_EXPERTS)]))
        return NULL;
    char *rest;
    *number = g_ascii_strtoull(word + strlen(DIALECT_EXPERTS), &rest, 10);
    return *rest == '.' ? g_strdup_printf("%.*s%s%s", (int)(word - name), name, middle, rest + 1)
                        : NULL;
}

/* mlx-lm holds the like layers of a block's experts as one tensor, which has one type. This links
 * each such set into a ring, so that it is planned alike. */
static void link_experts(Export *export)
{
    g_autoptr(GHashTable) latest = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        uint64_t number;
        char *name = tensor->fixed_type ? NULL : without_number(tensor->name, "..", &number);
        if (!name)
            continue;
        ExportTensor *last = g_hash_table_lookup(latest, name);
        g_hash_table_insert(latest, name, tensor);
        if (last)
            fusion_link(last, tensor);
    }
}

/* Makes `stack` from the ring of experts that starts with `first`. */
static bool stack_ring(Export *export, const char *stack_word, const ExportTensor *first,
                       ExportTensor *stack, GError **error)
{
    g_autoptr(GPtrArray) views = g_ptr_array_new();
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    const ExportTensor *tensor = first;
    uint64_t number = 0;
    do {
        g_free(without_number(tensor->name, "", &number));
        if (number != views->len || !shape_equal(&tensor->view->shape, &first->view->shape))
            return status_fail(error,
                               "%s: mlx-lm needs a block's experts numbered from 0 and of one "
                               "shape, and %s is not; choose another format",
                               export->model->path, tensor->source_name);
        g_ptr_array_add(views, (void *)tensor->view);
        g_ptr_array_add(names, (void *)tensor->source_name);
        tensor += tensor->next_fused;
    } while (tensor != first);

    *stack = *first;
    stack->next_fused = 0;
    stack->expert_names = export_keep(export, g_ptr_array_steal(names, NULL));
    stack->view =
        export_keep(export, view_new_stack((const View *const *)views->pdata, views->len));
    stack->source_name = export_keep(export, without_number(first->name, DIALECT_EXPERTS, &number));
    stack->name = export_keep(export, without_number(first->name, stack_word, &number));
    stack->module = export_keep(export, without_number(first->module, stack_word, &number));
    return true;
}

/* For the models in which mlx-lm would stack the codes but not the scales as it loads: replaces
 * each ring with its stack. */
static bool stack_experts(Export *export, const char *stack_word, GError **error)
{
    link_experts(export);
    g_autofree ExportTensor *all =
        g_memdup2(export->tensors, export->tensor_count * sizeof *export->tensors);
    g_autofree bool *follows = g_new0(bool, export->tensor_count);
    size_t kept = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        if (all[i].next_fused > 0)
            follows[i + (size_t)all[i].next_fused] = true;
        if (follows[i])
            continue;
        export->tensors[kept] = all[i];
        if (all[i].next_fused != 0 &&
            !stack_ring(export, stack_word, &all[i], &export->tensors[kept], error))
            return false;
        kept++;
    }
    export->tensor_count = kept;
    return true;
}

static const char *renamed(Export *export, const json_t *entry, const char *name)
{
    const char *replaced = member_text(entry, "replaces");
    if (g_str_has_prefix(name, replaced))
        name += strlen(replaced);
    return export_keep(export, g_strconcat(member_text(entry, "prefix"), name, NULL));
}

/* Under transformers' names, mlx-lm would transpose a Conv1D layer, packed codes and all. Under its
 * own names it takes every layer, float or not, as [outputs, inputs]. */
static void use_mlx_names(Export *export, const json_t *entry)
{
    size_t kept = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor tensor = export->tensors[i];
        if (dialect_lists(entry, "left_out", tensor.name))
            continue;
        tensor.name = renamed(export, entry, tensor.name);
        if (tensor.module)
            tensor.module = renamed(export, entry, tensor.module);
        if (tensor.matrix)
            tensor.view = g_steal_pointer(&tensor.matrix);
        export->tensors[kept++] = tensor;
    }
    size_t lost = export->tensor_count - kept;
    export->tensor_count = kept;
    if (lost > 0)
        warnings_add(export->warnings, "masks-left-out",
                     "%s: leaving out %zu attention mask%s, which mlx-lm makes itself",
                     export->model->path, lost, text_plural(lost));
}

/* mlx-lm fails on a tensor that it does not expect. transformers passes over leftovers, adds the
 * base model's prefix, and takes a tied matrix under either name. */
static void use_standard_names(Export *export)
{
    const Model *model = export->model;
    bool is_bare = model_find(model, "embed_tokens.weight") != NULL;
    bool only_head = json_is_true(json_object_get(export->config, "tie_word_embeddings")) &&
                     model_find(model, "model.norm.weight") &&
                     !model_find(model, "model.embed_tokens.weight");
    size_t kept = 0;
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor tensor = export->tensors[i];
        if (name_is_training_state(tensor.name) ||
            g_str_has_suffix(tensor.name, "rotary_emb.inv_freq"))
            continue;
        bool is_head = g_str_equal(tensor.name, "lm_head.weight");
        if (is_head && only_head) {
            tensor.name = "model.embed_tokens.weight";
            tensor.module = "model.embed_tokens";
            tensor.tied = true;
        } else if (is_bare && !is_head) {
            tensor.name = export_keep(export, g_strconcat("model.", tensor.name, NULL));
            if (tensor.module)
                tensor.module = export_keep(export, g_strconcat("model.", tensor.module, NULL));
        }
        export->tensors[kept++] = tensor;
    }
    export->tensor_count = kept;
}

static bool apply_mlx(Export *export, GError **error)
{
    const Model *model = export->model;
    g_autoptr(json_t) data = embedded_json("mlx.json");
    if (!dialect_names_model(data, "models", model)) {
        export->engines &= ~(unsigned)ENGINE_MLX_LM;
        warnings_add(export->warnings, "engine-untested",
                     "%s: mlx-lm is not known to load %s models, so try the result before relying "
                     "on it",
                     model->path, model->architecture ? model->architecture : "such");
    }
    if (export->engines & ENGINE_MLX_LM)
        use_standard_names(export);
    const json_t *entry = dialect_entry(data, "renamed", model);
    if (entry)
        use_mlx_names(export, entry);
    /* By default mlx-lm ties some architectures that transformers does not, and drops lm_head. It
     * also goes by the text model's config, where transformers goes by the outer one. */
    json_t *config = export->config;
    if (!entry && model_find(model, "lm_head.weight") && !json_object_get(config, TIE_KEY))
        json_object_set_new(config, TIE_KEY, json_false());
    json_t *tied = json_object_get(config, TIE_KEY);
    if (json_is_boolean(tied))
        json_object_set(json_object_get(config, "text_config"), TIE_KEY, tied);
    if (!engine_config_adapt(export, json_object_get(data, "config"), "mlx-lm"))
        export->engines &= ~(unsigned)ENGINE_MLX_LM;
    json_object_set_new(export->notes, "format", json_string("mlx"));
    if (dialect_names_model(data, "stacked_experts", model))
        return stack_experts(export, dialect_stack_word(data, model), error);
    link_experts(export);
    return true;
}

/* In some architectures, transformers and AutoAWQ divide an activation by scales that they load. */
static void add_activation_scales(Export *export, const json_t *entry)
{
    for (size_t i = 0, count = export->tensor_count; i < count; i++) {
        size_t columns = export->tensors[i].view->columns;
        g_autofree char *name = dialect_activation_scales(entry, export->tensors[i].name);
        if (!name || model_find(export->model, name))
            continue;
        const char *kept = export_keep(export, g_steal_pointer(&name));
        export_add_tensor(export,
                          (ExportTensor){.source_name = kept,
                                         .name = kept,
                                         .view = export_keep(export, view_new_ones(columns)),
                                         .fixed_type = type_get(TYPE_F16),
                                         .fixed_reason = "scales"});
    }
}

static void apply_awq(Export *export)
{
    g_autoptr(json_t) data = embedded_json("awq.json");
    if (!dialect_names_model(data, "autoawq_models", export->model))
        export->engines &= ~(unsigned)ENGINE_AUTOAWQ;
    /* transformers fuses experts into one parameter as it loads, which it cannot do with AWQ's
     * layers. */
    for (size_t i = 0; i < export->tensor_count; i++)
        if (module_is_expert(export->tensors[i].name))
            export->engines &= ~(unsigned)ENGINE_TRANSFORMERS;
    const json_t *entry = dialect_entry(data, "scaled_activations", export->model);
    if (entry) {
        add_activation_scales(export, entry);
        /* Whether vLLM takes those tensors is not known. */
        export->engines &= ~(unsigned)ENGINE_VLLM;
    }
}

/* transformers decodes some layers as it loads them, all by one scheme: the experts, and every
 * layer of some architectures. */
static void limit_compressed_tensors(Export *export)
{
    export->one_group = export->one_width = compressed_tensors_decoded_on_load(export->config);
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        tensor->unmixed = tensor->module && module_is_expert(tensor->module);
        export->one_group |= tensor->unmixed;
    }
}

bool dialect_apply(Export *export, GError **error)
{
    const Format *format = export->format;
    if (format->loaded_by & ENGINE_MLX_LM)
        return apply_mlx(export, error);
    if (format->loaded_by & ENGINE_AUTOAWQ)
        apply_awq(export);
    else if (format == &format_compressed_tensors && export->engines & ENGINE_TRANSFORMERS)
        limit_compressed_tensors(export);
    return true;
}
