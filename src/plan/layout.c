#include "plan/layout.h"

#include "format/gguf_write.h"
#include "plan/choose.h"

#include <inttypes.h>

enum { GGUF_QUANTIZATION_VERSION = 2 };

static bool check_method(Layout *layout, GError **error)
{
    const Plan *plan = layout->plan;
    const char *file = plan_text(plan, OPTION_IMATRIX);
    if (!file && g_strcmp0(plan_text(plan, OPTION_METHOD), "imatrix") == 0) {
        bool from_file = value_is_from_file(plan_value(plan, OPTION_METHOD, 0));
        static const char problem[] = "the imatrix method needs an importance matrix; make one "
                                      "with llama-imatrix and name it with --imatrix FILE";
        return from_file ? status_fail(error, problem) || plan_cite(plan, OPTION_METHOD, error)
                         : status_usage(error, problem);
    }
    if (file && !layout->imatrix)
        warnings_add(layout->warnings, "the rtn method does not use the importance matrix %s",
                     file);
    return true;
}

static bool check_sources(const Layout *layout, GError **error)
{
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        if (!layout->catalog->facts[i].decodable && layout->tensors[i].type != tensor->view->type)
            return status_fail(error,
                               "%s: %s is %s, which quantplan cannot decode; start from an "
                               "unquantized model, or --exclude that tensor to copy it",
                               layout->catalog->model->path, tensor->source_name,
                               tensor->view->type->name);
    }
    return true;
}

static void warn_of_unreached_experts(Layout *layout)
{
    const char *example = NULL;
    uint64_t experts = 0, unreached = 0;
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        if (tensor->fixed_type || tensor->view->shape.rank < 3 ||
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
        warnings_add(layout->warnings,
                     "%s: calibration never reached %" PRIu64 " of %" PRIu64
                     " experts' matrices, as in %s; those weigh all columns equally",
                     layout->imatrix->input->path, unreached, experts, example);
}

static bool check_imatrix(Layout *layout, GError **error)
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
        if (!reached && g_str_has_prefix(tensor->name, "blk.") && unreached++ == 0)
            example = tensor->name;
    }
    if (known == 0)
        return status_fail(
            error,
            "%s: no entry names a tensor of %s; use an importance matrix made from this model",
            path, layout->catalog->model->path);
    if (layout->quantized == 0)
        warnings_add(layout->warnings, "%s has no effect, since no tensor is quantized", path);
    if (unreached > 0)
        warnings_add(layout->warnings,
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
    if (imatrix->dataset)
        gguf_set_string(metadata, "quantize.imatrix.dataset", imatrix->dataset);
    gguf_set_u32(metadata, "quantize.imatrix.entries_count", g_hash_table_size(imatrix->entries));
    if (imatrix->chunk_count > 0)
        gguf_set_u32(metadata, "quantize.imatrix.chunks_count", imatrix->chunk_count);
}

static bool build_metadata(Layout *layout, GError **error)
{
    const Export *export = layout->catalog->export;
    GgufMetadata *metadata = layout->metadata = gguf_metadata_copy(export->metadata);

    const char *pre_tokenizer = plan_text(layout->plan, OPTION_PRE_TOKENIZER);
    if (!pre_tokenizer && export->pre_tokenizer_problem)
        return status_fail(error, "%s", export->pre_tokenizer_problem);
    if (pre_tokenizer && layout_uses_pre_tokenizer(layout))
        gguf_set_string(metadata, "tokenizer.ggml.pre", pre_tokenizer);
    else if (pre_tokenizer)
        warnings_add(layout->warnings,
                     "--pre-tokenizer has no effect, since %s has no byte-level BPE vocabulary",
                     export->model->path);

    gguf_set_u32(metadata, "general.quantization_version", GGUF_QUANTIZATION_VERSION);
    gguf_set_u32(metadata, "general.file_type", plan_preset(layout->plan)->file_type);
    if (layout->imatrix)
        describe_imatrix(metadata, layout->imatrix);
    return true;
}

bool layout_uses_pre_tokenizer(const Layout *layout)
{
    g_autofree char *kind = gguf_get_string(layout->metadata, "tokenizer.ggml.model");
    return g_strcmp0(kind, "gpt2") == 0;
}

Layout *layout_new(const Catalog *catalog, const Plan *plan, const Imatrix *imatrix, GError **error)
{
    g_autoptr(Layout) layout = g_new(Layout, 1);
    *layout = (Layout){
        .catalog = catalog,
        .imatrix = imatrix,
        .plan = plan_copy(plan),
        .tensors = g_new(Placement, catalog->count),
        .choices = g_new(Choice, catalog->count),
        .count = catalog->count,
        .warnings = warnings_new(),
    };
    if (!check_method(layout, error) || !choose_types(layout, error) ||
        !check_sources(layout, error) || !build_metadata(layout, error))
        return NULL;

    layout->bytes = gguf_data_start(layout->metadata, catalog->table_bytes);
    for (size_t i = 0; i < layout->count; i++) {
        Placement *tensor = &layout->tensors[i];
        tensor->offset = layout->bytes;
        tensor->bytes = type_bytes(tensor->type, catalog_weights(catalog, i));
        layout->bytes += gguf_padded(tensor->bytes);
        layout->weights += catalog_weights(catalog, i);
        layout->substitutions += tensor->type != layout->choices[i].wanted;
        layout->quantized += tensor->type->kind == TYPE_KIND_QUANTIZED;
    }
    return !imatrix || check_imatrix(layout, error) ? g_steal_pointer(&layout) : NULL;
}

GBytes *layout_header(const Layout *layout)
{
    g_autofree StoredTensor *table = g_new(StoredTensor, layout->count);
    for (size_t i = 0; i < layout->count; i++) {
        const ExportTensor *source = &layout->catalog->tensors[i];
        table[i] = (StoredTensor){source->name, layout->tensors[i].type, source->view->shape,
                                  layout->tensors[i].offset};
    }
    return gguf_header(layout->metadata, table, layout->count);
}

void layout_free(Layout *layout)
{
    if (!layout)
        return;
    plan_free(layout->plan);
    g_clear_pointer(&layout->metadata, gguf_metadata_free);
    g_free(layout->tensors);
    g_free(layout->choices);
    g_ptr_array_unref(layout->warnings);
    g_free(layout);
}
