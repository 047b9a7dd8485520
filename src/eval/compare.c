#include "eval/compare.h"

#include "encode/encoding.h"
#include "export/gguf/projector/projector.h"
#include "formats/module_names.h"
#include "model/experts.h"
#include "model/views/transforms.h"
#include "quant/codec.h"

#include <math.h>
#include <string.h>

static bool has_separate_experts(const Model *model)
{
    for (size_t i = 0; i < model->tensor_count; i++)
        if (module_is_expert(model->tensors[i].name))
            return true;
    return false;
}

/* The model as a GGUF file like `other`: its projector if that is one, and else its text model. */
static Export *export_like(const Model *model, const Model *other, GError **error)
{
    g_autoptr(Export) text = export_gguf(model, error);
    if (!text || !other->metadata || g_strcmp0(other->architecture, "clip") != 0)
        return g_steal_pointer(&text);
    Projector projector = projector_find(text);
    if (projector.problem)
        g_propagate_error(error, projector.problem);
    return projector.tensors > 0 ? projector.export : g_steal_pointer(&text);
}

/* A GGUF file holds a folder's weights under other names and in another order of rows, so both
 * are seen as GGUF sees them. Two folders are compared as they are, whatever their architecture. */
static GArray *list_tensors(Comparison *comparison, int side, GError **error)
{
    const Model *model = comparison->models[side];
    g_autoptr(GArray) tensors = g_array_new(FALSE, FALSE, sizeof(ExportTensor));
    if (comparison->models[0]->metadata || comparison->models[1]->metadata) {
        Export *export = export_like(model, comparison->models[!side], error);
        comparison->exports[side] = export;
        if (!export)
            return NULL;
        g_array_append_vals(tensors, export->tensors, (guint) export->tensor_count);
    } else {
        /* A format may have taken fused experts apart. */
        bool split = has_separate_experts(comparison->models[!side]);
        g_autoptr(GArray) own = unfused_tensors(model, split, comparison->owned);
        for (guint i = 0; i < own->len; i++) {
            const UnfusedTensor *from = &g_array_index(own, UnfusedTensor, i);
            ExportTensor tensor = {
                .source_name = from->stored_name, .name = from->name, .view = from->view};
            g_array_append_val(tensors, tensor);
        }
    }
    return g_steal_pointer(&tensors);
}

static bool is_scale_of(const View *scale, const View *weight)
{
    const Shape *shape = &weight->shape;
    return scale->shape.rank == 1 && scale->type->kind == TYPE_KIND_FLOAT && weight->rows > 0 &&
           shape->rank >= 2 && scale->rows == (shape->rank == 3 ? shape->dims[0] : 1);
}

/* In a GGUF file, llama.cpp multiplies X.weight by X.scale: one number, or one for each expert. A
 * Model joins those of NVFP4 to their weights, but llama-quantize leaves them beside other types.
 * This takes such scales out of `tensors`, and applies them to their weights. One that `others` has
 * too is a weight like any other, and stays. */
static void fold_loose_scales(Export *export, GArray *tensors, const GArray *others)
{
    g_autoptr(GHashTable) own = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < tensors->len; i++) {
        const ExportTensor *tensor = &g_array_index(tensors, ExportTensor, i);
        g_hash_table_insert(own, (char *)tensor->name, (View *)tensor->view);
    }
    for (guint i = 0; i < others->len; i++)
        g_hash_table_remove(own, g_array_index(others, ExportTensor, i).name);

    g_autoptr(GHashTable) folded = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < tensors->len; i++) {
        ExportTensor *tensor = &g_array_index(tensors, ExportTensor, i);
        if (!g_str_has_suffix(tensor->name, ".weight"))
            continue;
        g_autofree char *name = g_strdup_printf(
            "%.*sscale", (int)(strlen(tensor->name) - strlen("weight")), tensor->name);
        View *scale = g_hash_table_lookup(own, name);
        if (!scale || !is_scale_of(scale, tensor->view))
            continue;
        View *scaled = view_new_scaled_runs(tensor->view, scale);
        g_ptr_array_add(export->owned, scaled);
        tensor->view = scaled;
        g_hash_table_add(folded, scale);
    }
    for (guint i = tensors->len; i-- > 0;)
        if (g_hash_table_contains(folded, g_array_index(tensors, ExportTensor, i).view))
            g_array_remove_index(tensors, i);
}

static void warn_unpaired(Comparison *comparison, size_t count, const char *example, int side)
{
    if (count > 0)
        warnings_add(comparison->warnings, "not-compared",
                     "not compared: %zu tensor%s only in %s, such as %s", count, text_plural(count),
                     comparison->models[side]->path, example);
}

static bool add_pair(Comparison *comparison, const ExportTensor *original, const View *other,
                     GError **error)
{
    if (!shape_equal(&original->view->shape, &other->shape))
        return status_fail(
            error, "%s is %s in %s but %s in %s; compare a model with a quantized copy of it",
            original->source_name, shape_text(&original->view->shape).text,
            comparison->models[0]->path, shape_text(&other->shape).text,
            comparison->models[1]->path);
    if (original->view->type->kind == TYPE_KIND_OTHER || other->type->kind == TYPE_KIND_OTHER)
        warnings_add(comparison->warnings, "not-compared",
                     "not compared: %s holds %s data, not weights", original->source_name,
                     other->type->name);
    else
        comparison->tensors[comparison->tensor_count++] =
            (ComparedTensor){original->source_name, original->view, other};
    return true;
}

/* GPT-2 and its kin are saved with or without this prefix. */
static char *pairing_name(const ExportTensor *tensor)
{
    static const char prefix[] = "transformer.";
    return (char *)tensor->name + (g_str_has_prefix(tensor->name, prefix) ? sizeof prefix - 1 : 0);
}

static bool pair_tensors(Comparison *comparison, GError **error)
{
    g_autoptr(GArray) originals = list_tensors(comparison, 0, error);
    g_autoptr(GArray) others = originals ? list_tensors(comparison, 1, error) : NULL;
    if (!others)
        return false;
    if (comparison->models[0]->metadata)
        fold_loose_scales(comparison->exports[0], originals, others);
    if (comparison->models[1]->metadata)
        fold_loose_scales(comparison->exports[1], others, originals);
    g_autoptr(GHashTable) unpaired = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < others->len; i++) {
        ExportTensor *tensor = &g_array_index(others, ExportTensor, i);
        g_hash_table_insert(unpaired, pairing_name(tensor), tensor);
    }

    comparison->tensors = g_new(ComparedTensor, originals->len);
    comparison->tensor_count = 0;
    size_t missing = 0;
    const char *example = NULL;
    for (guint i = 0; i < originals->len; i++) {
        const ExportTensor *tensor = &g_array_index(originals, ExportTensor, i);
        const ExportTensor *other = g_hash_table_lookup(unpaired, pairing_name(tensor));
        g_hash_table_remove(unpaired, pairing_name(tensor));
        if (!other && missing++ == 0)
            example = tensor->source_name;
        if (other && !add_pair(comparison, tensor, other->view, error))
            return false;
    }
    warn_unpaired(comparison, missing, example, 0);
    g_autofree const char **extra = (const char **)g_hash_table_get_keys_as_array(unpaired, NULL);
    warn_unpaired(comparison, g_hash_table_size(unpaired), extra[0], 1);

    return comparison->tensor_count > 0 ||
           status_fail(
               error,
               "%s and %s have no weights in common; compare a model with a quantized copy of it",
               comparison->models[0]->path, comparison->models[1]->path);
}

/* The two views of a vector can have rows of different lengths, so the range is in elements. */
static bool read_finite(const Comparison *comparison, int side, const ComparedTensor *tensor,
                        uint64_t first, size_t count, float *weights, GError **error)
{
    const View *view = side == 0 ? tensor->original : tensor->other;
    return view_read(view, first / view->columns, count / view->columns, weights, error) &&
           (isfinite(infinities_peak(tensor->name, view, weights, count)) ||
            encoding_refuse_not_finite(comparison->models[side], tensor->name, view, error));
}

/* The view with the longer rows, whose slices are whole rows of the other too. */
static const View *coarser_view(const ComparedTensor *tensor)
{
    return tensor->other->columns > tensor->original->columns ? tensor->other : tensor->original;
}

static bool compare_slice(void *context, size_t index, Slice slice, Scratch *scratch,
                          ErrorStats *stats, GError **error)
{
    const Comparison *comparison = context;
    const ComparedTensor *tensor = &comparison->tensors[index];
    size_t columns = coarser_view(tensor)->columns;
    uint64_t first = slice.first_row * columns;
    size_t count = slice.rows * columns;
    scratch_reserve(scratch, count);
    if (!read_finite(comparison, 0, tensor, first, count, scratch->weights, error) ||
        !read_finite(comparison, 1, tensor, first, count, scratch->decoded, error))
        return false;
    infinities_hide(tensor->name, tensor->original, scratch, count);
    stats_add(stats, scratch->weights, scratch->decoded, slice.rows, columns);
    return true;
}

/* Storing a norm in any float type changes it far less than this. */
#define FOLDED_NMSE 1e-3

static void warn_if_folded(Comparison *comparison)
{
    for (size_t i = 0; i < comparison->tensor_count; i++) {
        const ComparedTensor *tensor = &comparison->tensors[i];
        if (tensor->other->shape.rank != 1 || type_is_quantized(tensor->other->stored_type) ||
            stats_nmse(&comparison->stats[i]) < FOLDED_NMSE)
            continue;
        warnings_add(comparison->warnings, "vectors-differ",
                     "vectors such as %s differ by more than rounding. If AWQ folded scales into "
                     "them, the weights' error counts those scales and not the quality loss, which "
                     "--text measures",
                     tensor->name);
        return;
    }
}

Comparison *compare_models(const Model *original, const Model *other, unsigned threads,
                           Progress *progress, GError **error)
{
    g_autoptr(Comparison) comparison = g_new0(Comparison, 1);
    *comparison = (Comparison){.models = {original, other},
                               .warnings = warnings_new(),
                               .owned = g_ptr_array_new_with_free_func(g_free)};
    if (!pair_tensors(comparison, error))
        return NULL;

    g_autofree const View **views = g_new(const View *, comparison->tensor_count);
    for (size_t i = 0; i < comparison->tensor_count; i++)
        views[i] = coarser_view(&comparison->tensors[i]);
    comparison->stats = g_new0(ErrorStats, comparison->tensor_count);
    if (!slices_run(views, comparison->tensor_count, compare_slice, comparison, comparison->stats,
                    threads, progress, error))
        return NULL;
    warn_if_folded(comparison);
    return g_steal_pointer(&comparison);
}

void comparison_free(Comparison *comparison)
{
    if (!comparison)
        return;
    g_clear_pointer(&comparison->exports[0], export_free);
    g_clear_pointer(&comparison->exports[1], export_free);
    g_free(comparison->tensors);
    g_free(comparison->stats);
    g_ptr_array_unref(comparison->owned);
    g_ptr_array_unref(comparison->warnings);
    g_free(comparison);
}
