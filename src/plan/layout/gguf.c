/* The part of a layout that is GGUF's alone: its metadata and importance matrices. */
#include "container/local_paths.h"
#include "container/tensor_name.h"
#include "export/gguf/tensor_table.h"
#include "plan/layout/steps.h"

#include <inttypes.h>

enum { GGUF_QUANTIZATION_VERSION = 2 };

static void warn_of_unreached_experts(Layout *layout)
{
    const char *example = NULL;
    uint64_t experts = 0, unreached = 0;
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        if (tensor->fixed_type || tensor->view->shape.rank < 3 ||
            !name_is_expert_stack(tensor->name) ||
            layout->tensors[i].type->kind != TYPE_KIND_QUANTIZED)
            continue;
        const ImatrixEntry *entry = imatrix_find(layout->imatrix, tensor->name);
        if (!entry)
            continue;
        experts += entry->length / tensor->view->columns;
        unreached += entry->unreached;
        if (entry->unreached > 0 && !example)
            example = tensor->name;
    }
    if (example)
        warnings_add(layout->warnings, "unreached-experts",
                     "%s: calibration never reached %" PRIu64 " of %" PRIu64
                     " experts' matrices, as in %s; those weigh all columns equally",
                     layout->imatrix->input->path, unreached, experts, example);
}

bool check_imatrix(Layout *layout, GError **error)
{
    const char *path = layout->imatrix->input->path;
    const char *example = NULL;
    size_t known = 0, unreached = 0;
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        if (tensor->fixed_type)
            continue;
        const ImatrixEntry *entry = imatrix_find(layout->imatrix, tensor->name);
        const Shape *shape = &tensor->view->shape;
        uint64_t length =
            tensor->view->columns * (shape->rank > 2 ? shape->dims[shape->rank - 3] : 1);
        /* A grouped output projection is one matrix in the file, and a stack as it runs. */
        if (entry && entry->length != length && strstr(tensor->name, ".attn_output_a."))
            length *= gguf_arch_count(layout->catalog->export->metadata,
                                      "attention.output_group_count", 0, 1);
        if (entry && entry->length != length)
            return status_fail(error,
                               "%s: the entry %s has %" PRIu64
                               " values, but the tensor needs %" PRIu64
                               "; use an importance matrix made from this model",
                               path, entry->name, entry->length, length);
        known += entry != NULL;
        if (layout->tensors[i].type->kind != TYPE_KIND_QUANTIZED)
            continue;
        bool reached = entry && entry->unreached < length / tensor->view->columns;
        layout->weighted += reached;
        /* llama-imatrix records only the blocks, unless it is told otherwise. */
        if (reached || !g_str_has_prefix(tensor->name, GGUF_BLOCK))
            continue;
        unreached++;
        if (!example)
            example = tensor->name;
    }
    if (known == 0)
        return status_fail(
            error,
            "%s: no entry names a tensor of %s; use an importance matrix made from this model",
            path, layout->catalog->model->path);
    if (layout->quantized == 0)
        warnings_add(layout->warnings, "no-effect",
                     "%s has no effect, since no tensor is quantized", path);
    if (unreached > 0)
        warnings_add(layout->warnings, "imatrix-incomplete",
                     "%s covers %zu of %zu quantized tensors; the others, such as %s, weigh all "
                     "columns equally",
                     path, layout->weighted, layout->quantized, example);
    warn_of_unreached_experts(layout);
    return true;
}

static void describe_imatrix(GgufMetadata *metadata, const Imatrix *imatrix)
{
    /* Without its folder, so that the same plan gives the same bytes from anywhere. */
    g_autofree char *name = g_filename_display_basename(imatrix->input->path);
    gguf_set_string(metadata, "quantize.imatrix.file", name);
    if (imatrix->dataset) {
        g_autofree char *dataset = local_paths_last_name(imatrix->dataset);
        gguf_set_string(metadata, "quantize.imatrix.dataset", dataset);
    }
    gguf_set_u32(metadata, "quantize.imatrix.entries_count", g_hash_table_size(imatrix->entries));
    if (imatrix->chunk_count > 0)
        gguf_set_u32(metadata, "quantize.imatrix.chunks_count", imatrix->chunk_count);
}

static bool copies(const Layout *layout)
{
    return layout->preset->copies || plan_is_off(layout->plan);
}

/* Whether it is a copy of a GGUF file in which every tensor keeps its type. */
static bool is_plain_copy(const Layout *layout)
{
    bool plain = copies(layout) && layout->catalog->model->metadata;
    for (size_t i = 0; plain && i < layout->count; i++)
        plain = layout->tensors[i].type == layout->catalog->tensors[i].view->stored_type;
    return plain;
}

/* A copy keeps its label, or is named after the type that holds most of its weights. */
static uint32_t file_type(const Layout *layout)
{
    const Model *model = layout->catalog->model;
    const Preset *like = copies(layout) ? preset_of_type(model_main_type(model)) : NULL;
    uint32_t label = (like ? like : layout->preset)->file_type;
    return is_plain_copy(layout)
               ? (uint32_t)gguf_get_count(model->metadata, "general.file_type", label)
               : label;
}

static void keep_provenance(GgufMetadata *metadata, const Model *model)
{
    g_autoptr(GgufMetadata) source = gguf_metadata_copy(model->metadata);
    local_paths_strip_gguf(source);
    for (guint i = 0; i < source->fields->len; i++) {
        const GgufField *field = source->fields->pdata[i];
        if (g_str_has_prefix(field->key, "quantize.") && !gguf_find(metadata, field->key))
            gguf_append(metadata, field->key, field->type, g_bytes_ref(field->value));
    }
}

/* An export has no such key of its own. */
static void set_unless_overridden(GgufMetadata *metadata, const char *key, uint32_t value)
{
    if (!gguf_find(metadata, key))
        gguf_set_u32(metadata, key, value);
}

bool build_metadata(Layout *layout, GError **error)
{
    const Export *export = layout->catalog->export;
    GgufMetadata *metadata = gguf_metadata_copy(export->metadata);
    layout->metadata = metadata;

    const char *pre_tokenizer = plan_text(layout->plan, OPTION_PRE_TOKENIZER);
    if (!pre_tokenizer && export->pre_tokenizer_problem)
        return status_fail(error, "%s", export->pre_tokenizer_problem);
    if (pre_tokenizer && layout_uses_pre_tokenizer(layout))
        gguf_set_string(metadata, "tokenizer.ggml.pre", pre_tokenizer);
    else if (pre_tokenizer)
        warnings_add(layout->warnings, "no-effect",
                     "--pre-tokenizer has no effect, since %s has no byte-level BPE vocabulary",
                     export->model->path);

    set_unless_overridden(metadata, "general.quantization_version", GGUF_QUANTIZATION_VERSION);
    set_unless_overridden(metadata, "general.file_type", file_type(layout));
    if (is_plain_copy(layout))
        keep_provenance(metadata, export->model);
    if (layout->imatrix)
        describe_imatrix(metadata, layout->imatrix);
    if (layout->method->makes_imatrix) {
        g_autofree char *dataset = calibration_dataset(plan_text(layout->plan, OPTION_CALIBRATION));
        gguf_set_string(metadata, "quantize.imatrix.dataset", dataset);
    }
    return true;
}

bool layout_uses_pre_tokenizer(const Layout *layout)
{
    g_autofree char *kind =
        layout->metadata ? gguf_get_string(layout->metadata, "tokenizer.ggml.model") : NULL;
    return g_strcmp0(kind, "gpt2") == 0;
}

static size_t count_parts(const Layout *layout)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->count; i++)
        count += layout->tensors[i].form->storage.parts.count;
    return count;
}

/* llama.cpp looks for the model's keys in the first shard alone. */
GgufMetadata *layout_shard_metadata(const Layout *layout, guint shard)
{
    if (!layout->metadata)
        return NULL;
    GgufMetadata *metadata =
        shard == 0 ? gguf_metadata_copy(layout->metadata) : gguf_metadata_new();
    if (!layout_numbers_shards(layout))
        return metadata;
    uint16_t number = (uint16_t)shard, count = (uint16_t)layout->shards->len;
    int32_t tensors = (int32_t)count_parts(layout);
    gguf_append(metadata, "split.no", GGUF_U16, g_bytes_new(&number, sizeof number));
    gguf_append(metadata, "split.count", GGUF_U16, g_bytes_new(&count, sizeof count));
    gguf_append(metadata, "split.tensors.count", GGUF_I32, g_bytes_new(&tensors, sizeof tensors));
    return metadata;
}
