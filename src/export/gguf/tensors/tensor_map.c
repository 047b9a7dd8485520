/* Gives a Hugging Face model's tensors llama.cpp's names and arrangement, by the rules of its
 * architecture. Every tensor must be accounted for, and have the shape that config.json implies. */
#include "export/gguf/steps.h"

#include "export/gguf/architecture.h"
#include "export/gguf/tensor_table.h"
#include "export/gguf/tensors/integer_tensors.h"
#include "export/gguf/tensors/rearrange.h"
#include "export/gguf/tensors/rule_source.h"
#include "export/gguf/tensors/source_tensors.h"
#include "model/source/wrappers.h"
#include "model/tied_head.h"
#include "model/views/transforms.h"
#include "quant/codec.h"

#include <string.h>

typedef struct {
    Export *export;
    const Architecture *architecture;
    SourceTensors sources;
} TensorMapping;

/* Where checkpoints spell names in several ways, this gives the one that the rules use. */
static const char *with_parts_renamed(const TensorMapping *mapping, const char *name)
{
    const char *part;
    json_t *replacement;
    json_object_foreach (architecture_part(mapping->architecture, "renamed_parts"), part,
                         replacement) {
        const char *found = strstr(name, part);
        if (found)
            name =
                export_keep(mapping->export,
                            g_strdup_printf("%.*s%s%s", (int)(found - name), name,
                                            json_string_value(replacement), found + strlen(part)));
    }
    return name;
}

static bool index_tensors(TensorMapping *mapping, GError **error)
{
    const Model *model = mapping->export->model;
    for (size_t i = 0; i < model->tensor_count; i++) {
        Tensor *tensor = &model->tensors[i];
        const char *name = architecture_bare_name(mapping->architecture, tensor->name);
        char *renamed = architecture_mtp_name(mapping->architecture, name);
        name = with_parts_renamed(mapping, renamed ? export_keep(mapping->export, renamed) : name);
        const Tensor *duplicate = g_hash_table_lookup(mapping->sources.by_name, name);
        if (duplicate)
            return status_fail(error, "%s: %s and %s are two names for one tensor; keep only one",
                               model->path, duplicate->name, tensor->name);
        g_hash_table_insert(mapping->sources.by_name, (char *)name, tensor);
    }
    return true;
}

/* Drops a stored tensor whose rule does not apply in this block, as transformers ignores it. */
static void drop_if_stored(const TensorMapping *mapping, const json_t *rule, uint32_t block)
{
    g_autofree char *name = name_in_block(member_text(rule, "source"), block);
    const Tensor *stored = g_hash_table_lookup(mapping->sources.by_name, name);
    if (stored)
        source_tensors_claim(&mapping->sources, stored);
}

/* Applies a tensor's rule in `count` blocks from `first` on, which all have the selected config. */
static bool apply_rule_to(TensorMapping *mapping, const char *target, const json_t *rule,
                          uint32_t first, uint32_t count, GError **error)
{
    Export *export = mapping->export;
    JsonSettings *config = mapping->architecture->config;
    if (!settings_hold(config, member_text(rule, "when"))) {
        for (uint32_t i = 0; json_object_get(rule, "else_dropped") && i < count; i++)
            drop_if_stored(mapping, rule, first + i);
        return true;
    }
    Shape shape = shape_of_formulas(config, json_object_get(rule, "shape"));
    if (!settings_ok(config, error))
        return false;

    for (uint32_t block = first; block - first < count; block++) {
        ExportTensor tensor = {.name = export_keep(export, name_in_block(target, block))};
        if (integer_tensors_match(rule)) {
            if (!integer_tensors_add(&mapping->sources, config, rule, tensor.name, block, &shape,
                                     error))
                return false;
            continue;
        }
        tensor.fixed_reason = g_intern_string(member_text(rule, "float"));
        if (!rule_source_find(&mapping->sources, config, rule, block, &shape, &tensor, error) ||
            !rearrange_and_add(export, mapping->architecture, rule, block, tensor, error))
            return false;
    }
    return true;
}

/* A rule may have a number of blocks of its own, as those of T5's decoder do. */
static uint32_t blocks_of_rule(const Architecture *architecture, const json_t *rule)
{
    const char *formula = member_text(rule, "blocks");
    return formula ? architecture_count_blocks(architecture, formula)
                   : architecture_block_count(architecture);
}

static bool apply_rule(TensorMapping *mapping, const char *target, const json_t *rule,
                       GError **error)
{
    const Architecture *architecture = mapping->architecture;
    /* One block may hold the source of a tensor that is the whole model's. */
    const char *source = member_text(rule, "source");
    bool in_blocks = strstr(target, BLOCK_MARK) || (source && strstr(source, BLOCK_MARK));
    uint32_t count = in_blocks ? blocks_of_rule(architecture, rule) : 1;
    if (!in_blocks || !architecture->blocks)
        return apply_rule_to(mapping, target, rule, 0, count, error);
    bool done = true;
    for (uint32_t block = 0; done && block < count; block++) {
        architecture_select_block(architecture, block);
        done = apply_rule_to(mapping, target, rule, block, 1, error);
    }
    architecture_select_block(architecture, WHOLE_MODEL);
    return done;
}

/* Decides whether the output layer is tied to the embedding. A tied checkpoint may store the matrix
 * under either name, or both. A model that pools needs no output layer, and llama.cpp loads it as
 * tied. */
static bool resolve_tie(TensorMapping *mapping, bool pools, bool *tied, GError **error)
{
    JsonSettings *config = mapping->architecture->config;
    const json_t *rules = architecture_part(mapping->architecture, "tensors");
    const char *embedding_name = member_text(json_object_get(rules, GGUF_EMBEDDING), "source");
    const char *output_name = member_text(json_object_get(rules, GGUF_OUTPUT), "source");
    /* An encoder has no output layer. */
    *tied = true;
    if (!output_name ||
        !settings_hold(config, member_text(json_object_get(rules, GGUF_OUTPUT), "when")))
        return true;
    const Tensor *embedding = g_hash_table_lookup(mapping->sources.by_name, embedding_name);
    Tensor *output = g_hash_table_lookup(mapping->sources.by_name, output_name);

    *tied = settings_flag(config, "tie_word_embeddings", false) || (pools && !output);
    if (*tied && output && embedding) {
        if (!tied_head_is_copy(mapping->export->model, embedding->view, output->view, tied, error))
            return false;
        if (!*tied)
            settings_warn(mapping->export->warnings, "untied", config, "tie_word_embeddings",
                          "the stored output layer differs from the "
                          "embedding, so both are kept");
    }
    if (*tied && output) {
        source_tensors_claim(&mapping->sources, output);
        if (!embedding)
            g_hash_table_insert(mapping->sources.by_name, (char *)embedding_name, output);
    }
    if (!*tied && json_is_true(architecture_part(mapping->architecture, "always_tied")))
        return status_fail(error,
                           "%s: the output layer is not tied to the embedding, but llama.cpp ties "
                           "it in every %s model; run this model with transformers",
                           mapping->export->model->path, mapping->architecture->name);
    if (!*tied && !output && embedding)
        return status_fail(error,
                           "%s: has no tensor %s, and tie_word_embeddings is not true; if it is an "
                           "embedding model, add its modules.json and the folders that this "
                           "lists, and otherwise correct config.json or save it with its output "
                           "layer",
                           mapping->export->model->path, output_name);
    return true;
}

/* In some architectures llama.cpp wants an output layer even where it is the embedding. */
static void add_embedding_as_output(const TensorMapping *mapping)
{
    Export *export = mapping->export;
    const json_t *rule =
        json_object_get(architecture_part(mapping->architecture, "tensors"), GGUF_OUTPUT);
    for (size_t i = 0; !export->only_to_run && i < export->tensor_count; i++)
        if (g_str_equal(export->tensors[i].name, GGUF_EMBEDDING))
            export_add_tensor(export,
                              (ExportTensor){.source_name = export_keep(
                                                 export, g_strdup(member_text(rule, "source"))),
                                             .name = GGUF_OUTPUT,
                                             .view = export->tensors[i].view});
}

/* The number in a name such as "layers.7.mlp.up_proj.weight", or -1 outside the blocks. */
static int64_t source_block(const char *name)
{
    const char *dot = strchr(name, '.');
    return dot && g_ascii_isdigit(dot[1]) ? g_ascii_strtoll(dot + 1, NULL, 10) : -1;
}

/* For a multi-token prediction head of a kind that is not converted. */
static void drop_multi_token_head(const TensorMapping *mapping)
{
    const Architecture *architecture = mapping->architecture;
    const json_t *names = architecture_part(architecture, "dropped_head");
    const Model *model = mapping->export->model;
    bool dropped = false;
    for (size_t i = 0; names && i < model->tensor_count; i++) {
        if (!list_has_pattern_for(names,
                                  architecture_bare_name(architecture, model->tensors[i].name)))
            continue;
        source_tensors_claim(&mapping->sources, &model->tensors[i]);
        dropped = true;
    }
    if (dropped)
        warnings_add(mapping->export->warnings, "multi-token-head-left-out",
                     "%s: left out the multi-token prediction head, which only speculative "
                     "decoding uses",
                     model->path);
}

/* AutoGPTQ's early releases saved a bias of zeros for each layer that has none. */
static bool is_placeholder_bias(const Model *model, const Tensor *tensor)
{
    const View *view = tensor->view;
    if (!model->format || !g_str_has_suffix(tensor->name, ".bias") || view->shape.rank != 1 ||
        view->columns != 1 || view->rows > VIEW_MAX_COLUMNS)
        return false;
    g_autofree float *values = g_new(float, view->rows);
    return view_read(view, 0, view->rows, values, NULL) && codec_peak(values, view->rows) == 0;
}

/* Every tensor that no rule has claimed must be a buffer, or part of a vision or audio tower. */
static bool check_unclaimed(const TensorMapping *mapping, GError **error)
{
    const Architecture *architecture = mapping->architecture;
    const Model *model = mapping->export->model;
    JsonSettings *config = architecture->config;
    int64_t blocks = architecture_block_count(architecture);
    for (size_t i = 0; i < model->tensor_count; i++) {
        const Tensor *tensor = &model->tensors[i];
        if (mapping->sources.claimed[i])
            continue;
        const char *name = architecture_bare_name(architecture, tensor->name);
        if (list_has_pattern_for(architecture_part(architecture, "buffers"), name) ||
            name_is_training_state(name) || is_placeholder_bias(model, tensor))
            continue;
        /* transformers would run the first blocks alone, which may be meant or a stale number. */
        if (source_block(name) >= blocks)
            settings_refuse(
                config, member_text(architecture->description, "blocks"),
                "the weights have more layers, as %s shows; correct the number, or remove "
                "those layers",
                tensor->name);
        if (!settings_ok(config, error))
            return false;
        if (!list_has_pattern_for(architecture_part(architecture, "audio"), name) &&
            !list_has_pattern_for(architecture_part(architecture, "vision"), name))
            return status_fail(error,
                               "%s: tensor %s has no place in the %s model that config.json "
                               "describes; correct config.json, or remove the tensor",
                               model->path, tensor->name, architecture->name);
    }
    return settings_ok(config, error);
}

bool tensor_map_export(Export *export, const Architecture *architecture, const ModelTask *task,
                       GError **error)
{
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    g_autofree bool *claimed = g_new0(bool, export->model->tensor_count);
    TensorMapping mapping = {export, architecture, {export, by_name, claimed}};
    bool tied;
    bool needs_output = task->pooling == POOLING_NONE || (task->reranks && !task->classifier);
    if (!index_tensors(&mapping, error) || !resolve_tie(&mapping, !needs_output, &tied, error))
        return false;
    if (task->classifier)
        source_tensors_claim(&mapping.sources, task->classifier);

    const char *target;
    json_t *rule;
    json_object_foreach (architecture_part(architecture, "tensors"), target, rule) {
        bool wanted = !(tied && strcmp(target, GGUF_OUTPUT) == 0);
        if (wanted && !apply_rule(&mapping, target, rule, error))
            return false;
    }
    drop_multi_token_head(&mapping);
    if (tied && json_is_true(architecture_part(architecture, "never_tied")))
        add_embedding_as_output(&mapping);
    return settings_ok(architecture->config, error) && check_unclaimed(&mapping, error);
}

bool tensor_map_apply(Export *export, const Architecture *architecture, bool *claimed,
                      GError **error)
{
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    TensorMapping mapping = {export, architecture, {export, by_name, claimed}};
    if (!index_tensors(&mapping, error))
        return false;
    const char *target;
    json_t *rule;
    json_object_foreach (architecture_part(architecture, "tensors"), target, rule)
        if (!apply_rule(&mapping, target, rule, error))
            return false;
    return settings_ok(architecture->config, error);
}

/* The first block's weight of this rule that the model lacks, as a new string; or NULL. */
static char *find_missing_of_rule(const TensorMapping *mapping, const json_t *rule)
{
    const Architecture *architecture = mapping->architecture;
    const char *source = member_text(rule, "source");
    if (!source || json_object_get(rule, "spellings") || json_object_get(rule, "shards") ||
        !g_str_has_suffix(source, ".weight"))
        return NULL;
    uint32_t count = strstr(source, BLOCK_MARK) ? blocks_of_rule(architecture, rule) : 1;
    for (uint32_t block = 0; block < count; block++) {
        architecture_select_block(architecture, block);
        g_autofree char *name = name_in_block(source, block);
        if (settings_hold(architecture->config, member_text(rule, "when")) &&
            !g_hash_table_contains(mapping->sources.by_name, name))
            return g_steal_pointer(&name);
    }
    return NULL;
}

char *tensor_map_find_missing(const Model *model, bool needs_output)
{
    g_autoptr(Export) export = export_new(model, format_named("gguf"));
    g_autoptr(Architecture) architecture = architecture_open(export, NULL);
    if (!architecture)
        return NULL;
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    TensorMapping mapping = {export, architecture, {export, by_name, NULL}};
    if (!index_tensors(&mapping, NULL))
        return NULL;

    json_t *rules = architecture_part(architecture, "tensors");
    const char *output = member_text(json_object_get(rules, GGUF_OUTPUT), "source");
    bool tied = settings_flag(architecture->config, "tie_word_embeddings", false);
    const char *spared = tied || !needs_output ? GGUF_OUTPUT : "";
    if (tied && output && g_hash_table_contains(by_name, output))
        spared = GGUF_EMBEDDING;
    const char *target;
    json_t *rule;
    json_object_foreach (rules, target, rule) {
        char *name = g_str_equal(target, spared) ? NULL : find_missing_of_rule(&mapping, rule);
        if (name)
            return name;
    }
    return NULL;
}

void tensor_map_cut_vocabulary(Export *export, uint64_t tokens)
{
    for (size_t i = 0; i < export->tensor_count; i++) {
        ExportTensor *tensor = &export->tensors[i];
        if ((strcmp(tensor->name, GGUF_EMBEDDING) == 0 || strcmp(tensor->name, GGUF_OUTPUT) == 0) &&
            tensor->view->rows > tokens)
            tensor->view = export_keep(export, view_new_first_rows(tensor->view, tokens));
    }
}
