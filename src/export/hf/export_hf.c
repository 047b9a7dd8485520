/* The export for the formats of Hugging Face folders, which keep the source's own tensors. It
 * decides which tensors the format's engines can load quantized, and which had better stay
 * float. */
#include "base/input_limits.h"
#include "base/json.h"
#include "base/json_scan.h"
#include "export/hf/engines.h"
#include "formats/comfyui.h"
#include "formats/module_names.h"
#include "model/experts.h"
#include "model/tied_head.h"
#include "model/views/transforms.h"

#include <string.h>

#define WEIGHT ".weight"

/* No format appends more than this to a layer's name, and the names of its parts must stay within
 * the limit for reading. */
enum { LONGEST_TAIL = 64 };

static void keep_float(ExportTensor *tensor, const char *reason)
{
    const Type *stored = tensor->view->stored_type;
    tensor->fixed_type = type_is_quantized(stored) ? type_get(TYPE_F32) : stored;
    tensor->fixed_reason = reason;
}

static const char *unquantizable_reason(const char *name, const View *view)
{
    const char *reason = export_unquantizable_reason(name, view);
    if (reason && !(view->shape.rank == 2 && strcmp(reason, "vector") == 0))
        return reason;
    if (view->shape.rank == 2)
        return strlen(name) > LIMIT_NAME_BYTES - LONGEST_TAIL ? "long name" : NULL;
    if (strstr(name, "expert") || strstr(name, "exps") || strstr(name, "moe"))
        return LAYER_STACKED;
    return g_str_has_suffix(name, WEIGHT) ? "convolution" : "not a matrix";
}

/* Decides whether a tensor can be quantized, and whether it is by default. */
static void classify(Export *export, LayerRoles *roles, ExportTensor *tensor)
{
    const Format *format = export->format;
    const char *reason = unquantizable_reason(tensor->name, tensor->view);
    if (reason) {
        keep_float(tensor, reason);
        return;
    }
    if (!g_str_has_suffix(tensor->name, WEIGHT)) {
        if (!format->any_matrix)
            keep_float(tensor, "not a layer");
        return;
    }
    const LayerRole *role = layer_role(roles, tensor->name);
    size_t length = strlen(tensor->name) - strlen(WEIGHT);
    tensor->module = export_keep(export, g_strndup(tensor->name, length));
    if (!format_quantizes(format, role->kind)) {
        keep_float(tensor, role->reason);
        return;
    }
    if (format->refuses_experts && module_is_expert(tensor->module)) {
        keep_float(tensor, "experts");
        return;
    }
    if (role->kind != LAYER_LINEAR && role->kind != LAYER_TRANSPOSED)
        tensor->spared_reason = role->reason;
    if (role->kind != LAYER_TRANSPOSED)
        return;
    if (format->any_matrix)
        tensor->transposed_groups = true;
    else if (tensor->view->rows > VIEW_MAX_COLUMNS)
        keep_float(tensor, "too tall");
    else
        tensor->matrix = export_keep(export, view_new_transposed(tensor->view));
}

static void add_tensors(Export *export, LayerRoles *roles)
{
    const Model *model = export->model;
    g_autoptr(GArray) sources =
        unfused_tensors(model, unfused_suits(model, export->format), export->owned);
    for (guint i = 0; i < sources->len; i++) {
        const UnfusedTensor *source = &g_array_index(sources, UnfusedTensor, i);
        ExportTensor tensor = {
            .source_name = source->stored_name, .name = source->name, .view = source->view};
        classify(export, roles, &tensor);
        export_add_tensor(export, tensor);
    }
    if (unfused_loses_transformers(model))
        export->engines &= ~(unsigned)(ENGINE_TRANSFORMERS | ENGINE_VLLM);
}

enum { DEEPEST = 32 };

typedef struct {
    json_t *places[2]; /* of words outside blocks, and within them */
    const ExportTensor *unsorted;
    ExportTensor *next;
} NameSorter;

typedef struct {
    size_t first, count;
    size_t length; /* of the names' common start, with its dot */
    json_int_t place;
} NameBranch;

static json_t *places_of(const json_t *words)
{
    json_t *places = json_object();
    for (size_t i = 0; i < json_array_size(words); i++)
        json_object_set_new(places, json_string_value(json_array_get(words, i)),
                            json_integer((json_int_t)i));
    return places;
}

static int compare_branches(const void *left, const void *right)
{
    const NameBranch *a = left, *b = right;
    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return a->first < b->first ? -1 : 1;
}

static NameBranch branch_at(const NameSorter *sorter, const NameBranch *node, size_t first,
                            bool in_block)
{
    const char *word = sorter->unsorted[first].name + node->length;
    size_t length = strcspn(word, ".");
    const json_t *place = json_object_getn(sorter->places[in_block], word, length);
    if (!place)
        place = json_object_get(sorter->places[in_block], "*");
    NameBranch branch = {first, 1, node->length + length + 1, json_integer_value(place)};
    while (word[length] && first + branch.count < node->first + node->count &&
           strncmp(sorter->unsorted[first + branch.count].name + node->length, word, length + 1) ==
               0)
        branch.count++;
    return branch;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST
static void add_sorted(NameSorter *sorter, const NameBranch *node, bool in_block, unsigned depth)
{
    if (node->count == 1 || depth == DEEPEST) {
        memcpy(sorter->next, sorter->unsorted + node->first, node->count * sizeof *sorter->next);
        sorter->next += node->count;
        return;
    }
    g_autofree NameBranch *branches = g_new(NameBranch, node->count);
    size_t count = 0;
    for (size_t i = node->first; i < node->first + node->count; i += branches[count++].count)
        branches[count] = branch_at(sorter, node, i, in_block);
    qsort(branches, count, sizeof *branches, compare_branches);
    for (size_t i = 0; i < count; i++) {
        bool numbered = g_ascii_isdigit(sorter->unsorted[branches[i].first].name[node->length]);
        add_sorted(sorter, &branches[i], in_block || numbered, depth + 1);
    }
}

/* Sorts tensors from natural order into the order in which a model computes them, by their names
 * alone. Names form a tree of dot-separated parts, and natural order keeps each branch together. So
 * only the branches of each node need sorting, by the place of their word in a list in
 * data/layers.json. */
static void sort_by_computation_order(ExportTensor *tensors, size_t count, const json_t *data)
{
    g_autofree ExportTensor *unsorted = g_memdup2(tensors, count * sizeof *tensors);
    g_autoptr(json_t) outside = places_of(json_object_get(data, "order_outside_blocks"));
    g_autoptr(json_t) within = places_of(json_object_get(data, "order_in_blocks"));
    NameSorter sorter = {{outside, within}, unsorted, tensors};
    add_sorted(&sorter, &(NameBranch){.count = count}, false, 0);
}

/* The largest matrix of that kind in the main model, or NULL. */
static ExportTensor *largest_of(const Export *export, LayerRoles *roles, LayerKind kind)
{
    ExportTensor *largest = NULL;
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        if (!tensor->module || (largest && tensor->view->rows <= largest->view->rows))
            continue;
        const LayerRole *role = layer_role(roles, tensor->name);
        if (role->kind == kind && !role->section)
            largest = tensor;
    }
    return largest;
}

/* The main model's token embedding, or NULL. */
static ExportTensor *find_embedding(const Export *export, LayerRoles *roles)
{
    return largest_of(export, roles, LAYER_EMBEDDING);
}

static void leave_out(Export *export, ExportTensor *copy, const ExportTensor *original)
{
    warnings_add(export->warnings, "tied-copy-left-out",
                 "%s: %s is left out, since tie_word_embeddings makes it a copy of %s",
                 export->model->path, copy->name, original->name);
    g_ptr_array_add(export->float_modules, (char *)copy->module);
    size_t after = (size_t)(export->tensors + --export->tensor_count - copy);
    memmove(copy, copy + 1, after * sizeof *copy);
}

/* Marks a tied embedding, and leaves out a stored copy of it. An output layer that is no copy is
 * untied. */
static bool resolve_tie(Export *export, LayerRoles *roles, GError **error)
{
    json_t *text_config = json_object_get(export->config, "text_config");
    const json_t *setting = json_object_get(export->config, "tie_word_embeddings");
    if (!json_is_boolean(setting))
        setting = json_object_get(text_config, "tie_word_embeddings");
    ExportTensor *embedding = find_embedding(export, roles);
    ExportTensor *output = largest_of(export, roles, LAYER_OUTPUT);
    if (!output) {
        if (!model_find(export->model, "lm_head.dense.weight"))
            g_ptr_array_add(export->float_modules, "lm_head");
        if (embedding)
            embedding->tied = !json_is_false(setting);
        return true;
    }
    if (!embedding || json_is_false(setting))
        return true;
    const Tensor *stored_embedding = model_find(export->model, embedding->source_name);
    const Tensor *stored_head = model_find(export->model, output->source_name);
    bool is_copy = false;
    if (stored_embedding && stored_head &&
        !tied_head_is_copy(export->model, stored_embedding->view, stored_head->view, &is_copy,
                           error))
        return false;
    if (is_copy && json_is_true(setting)) {
        embedding->tied = true;
        leave_out(export, output, embedding);
    }
    /* transformers unties an output layer that differs, but vLLM and mlx-lm go by the setting and
     * drop the layer. In T5 the setting must stay, since it also scales the decoder's output. */
    if (!is_copy && !json_is_true(json_object_get(export->config, "is_encoder_decoder"))) {
        json_object_set_new(export->config, "tie_word_embeddings", json_false());
        json_object_set_new(text_config, "tie_word_embeddings", json_false());
    }
    return true;
}

/* Keeps the vision and audio towers of a language model float. Such a model by itself has no token
 * embedding, and is quantized. */
static void spare_towers(Export *export, LayerRoles *roles)
{
    if (!find_embedding(export, roles))
        return;
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        if (tensor->module && !tensor->fixed_type && !tensor->spared_reason)
            tensor->spared_reason = layer_role(roles, tensor->name)->section;
    }
}

/* Some models keep their multi-token prediction heads as blocks after the last one. */
static void spare_mtp_blocks(Export *export)
{
    json_int_t blocks = json_integer_value(json_object_get(export->config, "num_hidden_layers"));
    if (json_integer_value(json_object_get(export->config, "num_nextn_predict_layers")) <= 0)
        return;
    for (size_t i = 0; blocks > 0 && i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        const char *block = strstr(tensor->name, "layers.");
        if (block && !tensor->fixed_type &&
            g_ascii_strtoll(block + strlen("layers."), NULL, 10) >= blocks)
            tensor->spared_reason = "multi-token";
    }
}

Export *export_hf(const Model *model, const Format *format, GError **error)
{
    if (!export_check_decodable(model, error))
        return NULL;
    g_autoptr(Export) export = export_new(model, format);
    g_autoptr(LayerRoles) roles = layer_roles_new(model->config, format);
    export->engines = ENGINE_QUANTPLAN;
    if (model->architecture && model->config)
        export->engines |= format->loaded_by;
    else if (export->is_diffusion_checkpoint)
        export->engines |= ENGINE_COMFYUI;
    export->float_modules = g_ptr_array_new();
    export->config = json_deep_copy(model->config);
    export->notes = model->notes ? json_deep_copy(model->notes) : json_object();
    json_object_del(export->notes, COMFY_METADATA);
    json_object_set_new(export->notes, "format", json_string("pt"));

    add_tensors(export, roles);
    sort_by_computation_order(export->tensors, export->tensor_count, layer_roles_data(roles));
    if (!resolve_tie(export, roles, error))
        return NULL;
    spare_towers(export, roles);
    spare_mtp_blocks(export);
    if (format->fuses)
        fusion_apply(export, roles);
    engines_narrow(export, roles);
    if (!dialect_apply(export, error))
        return NULL;
    engines_check_complete(export);
    return g_steal_pointer(&export);
}
