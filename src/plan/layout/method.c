/* The part of a layout that decides what calibration is to do, and whether it can. */
#include "formats/module_names.h"
#include "plan/layout/steps.h"
#include "plan/tensor_tree.h"
#include "quant/matrix/quantized_matrix.h"

#define USE_RTN "--method rtn rounds to nearest, to the same size"

/* Outside GGUF this goes by the architecture alone: the rest would take a
 * second export, and is left to the job. */
char *layout_why_not_run(const Layout *layout)
{
    const Model *model = layout->catalog->model;
    if (format_is(layout->target.format, FORMAT_GGUF))
        return layout->catalog->network ? NULL : g_strdup(layout->catalog->why_not_run->message);
    return export_gguf_knows(model)
               ? NULL
               : g_strdup_printf("%s: quantplan cannot run the architecture '%s'", model->path,
                                 model->architecture);
}

bool layout_has_importance(const Layout *layout)
{
    return layout->imatrix || (format_is(layout->target.format, FORMAT_GGUF) &&
                               g_str_equal(layout_method(layout), "imatrix"));
}

static char *refuse_imatrix(const Layout *layout)
{
    if (!format_is(layout->target.format, FORMAT_GGUF))
        return g_strdup("the imatrix method serves GGUF alone; use --method rtn");
    g_autofree char *why = layout_why_not_run(layout);
    return why ? g_strdup_printf(
                     "%s. The imatrix method also takes a ready matrix, with --imatrix FILE", why)
               : NULL;
}

size_t layout_first_lacking_importance(const Layout *layout)
{
    const Catalog *catalog = layout->catalog;
    for (size_t i = 0; i < layout->count; i++)
        if (layout_quantizes_anew(layout, i) &&
            preset_needs_importance(layout->preset, &catalog->facts[i], layout->tensors[i].type) &&
            !(layout->imatrix && imatrix_find(layout->imatrix, catalog->tensors[i].name)))
            return i;
    return layout->count;
}

static bool quantizes_blocks(const Layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        if (layout_quantizes_anew(layout, i) &&
            tensor_tree_is_in_block(layout->catalog->tensors[i].name))
            return true;
    return false;
}

static bool is_of_experts(const ExportTensor *tensor)
{
    return tensor->view->shape.rank == 3 || module_is_expert(tensor->source_name);
}

static void warn_of_experts(Layout *layout)
{
    const Method *method = layout->method;
    for (size_t i = 0; method->experts_caveat && i < layout->count; i++) {
        if (!layout_quantizes_anew(layout, i) || !is_of_experts(&layout->catalog->tensors[i]))
            continue;
        warnings_add(layout->warnings, "experts-not-calibrated", "the %s method %s", method->name,
                     method->experts_caveat);
        return;
    }
}

/* Why the method cannot serve the layout, as a new string; NULL if it can. */
static char *refuse_method(const Layout *layout, const Method *method)
{
    const Format *format = layout->target.format;
    if (method->makes_imatrix)
        return refuse_imatrix(layout);
    if (method->folds_scales && !format->takes_awq)
        return g_strdup_printf("the %s method serves awq, compressed-tensors, mlx and gguf, and "
                               "not the %s format; " USE_RTN,
                               method->name, format->name);
    const char *samples = plan_text(layout->plan, OPTION_SAMPLES);
    if (samples && g_ascii_strtoull(samples, NULL, 10) < method->min_samples)
        return g_strdup_printf(
            "the %s method needs at least %zu sequences, to hold one out; raise --samples",
            method->name, method->min_samples);
    for (size_t i = 0; method->chooses_codes && i < layout->count; i++) {
        const TensorStorage *storage = &layout->tensors[i].form->storage;
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        if (!layout_quantizes_anew(layout, i) || storage->copied)
            continue;
        if (!quantized_matrix_supports(storage->type, &storage->scheme))
            return g_strdup_printf("the %s method serves GGUF's block types, the plain integer "
                                   "ones, mxfp4 and nvfp4, and not %s in the %s format; " USE_RTN,
                                   method->name, storage->type->name, format->name);
        if (tensor->transposed_groups)
            return g_strdup_printf(
                "the %s method needs a matrix's rows to be its outputs, and the %s format keeps %s "
                "the other way round; --format gguf and mlx do not, and " USE_RTN,
                method->name, format->name, tensor->source_name);
    }
    g_autofree char *why = layout_why_not_run(layout);
    if (!why && !quantizes_blocks(layout))
        why = g_strdup("every matrix of the blocks keeps the source's type or becomes a float");
    if (!why)
        return NULL;
    return g_strdup_printf("%s. So the %s method cannot be used; " USE_RTN, why, method->name);
}

const Type *layout_e2m1_partner(const Layout *layout)
{
    const Method *method = method_named(plan_text(layout->plan, OPTION_METHOD));
    return type_get(method && method->chooses_codes ? TYPE_INT8 : TYPE_FP8);
}

MethodTarget layout_method_target(const Layout *layout)
{
    const TensorStorage **storages = g_new(const TensorStorage *, layout->count);
    for (size_t i = 0; i < layout->count; i++)
        storages[i] = &layout->tensors[i].form->storage;
    return (MethodTarget){
        layout->method,          plan_effort(layout->plan), layout->static_activations,
        layout->catalog->export, &layout->target,           storages};
}

static bool check_activations(Layout *layout, GError **error)
{
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        layout->static_activations |= form->users > 0 && form->storage.scheme.static_activations;
    }
    g_autofree char *why = layout->static_activations ? layout_why_not_run(layout) : NULL;
    return !why ||
           status_fail(error, "%s, so it cannot find static scales; use --activations dynamic",
                       why);
}

/* A file that asks for a method that cannot run is still worth opening. */
bool check_method(Layout *layout, GError **error)
{
    const Plan *plan = layout->plan;
    confirm_auto_method(layout);
    const Method *method = method_named(layout_method(layout));
    if (!check_activations(layout, error))
        return false;
    if (method == &method_rtn || layout->imatrix ||
        (layout->quantized == 0 && !plan_named_method(plan)))
        return true;
    g_autofree char *refusal = refuse_method(layout, method);
    if (refusal && method->makes_imatrix && !value_is_from_file(plan_value(plan, OPTION_METHOD, 0)))
        return status_usage(error, "%s", refusal);

    if (layout->quantized == 0) {
        warnings_add(layout->warnings, "no-effect",
                     "the %s method has nothing to do, since no tensor is quantized", method->name);
    } else if (refusal) {
        warnings_add(layout->warnings, "method-refused",
                     "%s. The errors shown are those of round-to-nearest", refusal);
        layout->refusal = g_steal_pointer(&refusal);
    } else {
        layout->method = method;
        warn_of_experts(layout);
    }
    return true;
}
