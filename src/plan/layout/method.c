/* The part of a layout that decides what calibration is to do, and whether it can. */
#include "formats/module_names.h"
#include "model/architecture.h"
#include "plan/layout/steps.h"
#include "plan/tensor_tree.h"
#include "quant/matrix/quantized_matrix.h"

#define ROUND_PLAINLY "--method rtn rounds plainly, to the same size"

/* Outside GGUF this goes by the architecture alone: the rest would take a
 * second export, and is left to the job. */
char *layout_why_not_run(const Layout *layout)
{
    const Model *model = layout->catalog->model;
    if (format_is(layout->target.format, FORMAT_GGUF))
        return layout->catalog->network ? NULL : g_strdup(layout->catalog->why_not_run->message);
    g_autoptr(Architecture) architecture = architecture_open(model, NULL);
    return architecture ? NULL
                        : g_strdup_printf("%s: quantplan cannot run the architecture '%s'",
                                          model->path, model->architecture);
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
    bool quantized = false;
    for (size_t i = 0; i < layout->count && !quantized; i++)
        quantized = layout_quantizes_anew(layout, i) && is_of_experts(&layout->catalog->tensors[i]);
    if (quantized && layout->awq)
        warnings_add(
            layout->warnings,
            "the awq method neither scales nor clips experts, so they are rounded plainly; "
            "--method best calibrates each of them");
    if (quantized && layout->feedback == FEEDBACK_QAT)
        warnings_add(layout->warnings, "the qat method does not train experts, so they keep the "
                                       "codes that error feedback gives them");
}

static char *refuse_unless_run(const Layout *layout, const char *method)
{
    g_autofree char *why = layout_why_not_run(layout);
    if (!why && !quantizes_blocks(layout))
        why = g_strdup("every matrix of the blocks keeps the source's type or becomes a float");
    return why ? g_strdup_printf("%s. So the %s method cannot be used; " ROUND_PLAINLY, why, method)
               : NULL;
}

static char *refuse_awq(const Layout *layout)
{
    const Format *format = layout->target.format;
    if (!format->takes_awq)
        return g_strdup_printf("the awq method serves awq, compressed-tensors, mlx and gguf, and "
                               "not the %s format; " ROUND_PLAINLY,
                               format->name);
    return refuse_unless_run(layout, "awq");
}

static char *refuse_feedback(const Layout *layout, const char *method)
{
    if (g_str_equal(method, "qat") && plan_says(layout->plan, OPTION_SAMPLES, "1"))
        return g_strdup(
            "the qat method needs at least 2 sequences, to hold one out; raise --samples");
    for (size_t i = 0; i < layout->count; i++) {
        const TensorStorage *storage = &layout->tensors[i].form->storage;
        const ExportTensor *tensor = &layout->catalog->tensors[i];
        if (!layout_quantizes_anew(layout, i) || storage->copied)
            continue;
        if (!quantized_matrix_supports(storage->type, &storage->scheme))
            return g_strdup_printf(
                "the %s method serves GGUF's block types, the plain integer "
                "ones, mxfp4 and nvfp4, and not %s in the %s format; " ROUND_PLAINLY,
                method, storage->type->name, layout->target.format->name);
        if (tensor->transposed_groups)
            return g_strdup_printf(
                "the %s method needs a matrix's rows to be its outputs, and the %s format keeps %s "
                "the other way round; --format gguf and mlx do not, and " ROUND_PLAINLY,
                method, layout->target.format->name, tensor->source_name);
    }
    return refuse_unless_run(layout, method);
}

static FeedbackMethod gptq_variant_of(const char *method)
{
    return g_str_equal(method, "gptq")   ? FEEDBACK_GPTQ
           : g_str_equal(method, "qat")  ? FEEDBACK_QAT
           : g_str_equal(method, "best") ? FEEDBACK_BEST
                                         : FEEDBACK_NONE;
}

const Type *layout_e2m1_partner(const Layout *layout)
{
    const char *method = plan_text(layout->plan, OPTION_METHOD);
    return type_get(method && gptq_variant_of(method) != FEEDBACK_NONE ? TYPE_INT8 : TYPE_FP8);
}

static bool check_activations(Layout *layout, GError **error)
{
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        layout->static_activations |= form->users > 0 && form->storage.scheme.static_activations;
    }
    layout->calibrates = layout->static_activations;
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
    const char *method = layout_method(layout);
    if (!check_activations(layout, error))
        return false;
    if (g_str_equal(method, "rtn") || layout->imatrix ||
        (layout->quantized == 0 && !plan_named_method(plan)))
        return true;
    bool by_importance = g_str_equal(method, "imatrix"), by_awq = g_str_equal(method, "awq");
    g_autofree char *refusal = by_importance ? refuse_imatrix(layout)
                               : by_awq      ? refuse_awq(layout)
                                             : refuse_feedback(layout, method);
    if (refusal && by_importance && !value_is_from_file(plan_value(plan, OPTION_METHOD, 0)))
        return status_usage(error, "%s", refusal);

    if (layout->quantized == 0) {
        warnings_add(layout->warnings,
                     "the %s method has nothing to do, since no tensor is quantized", method);
    } else if (refusal) {
        warnings_add(layout->warnings, "%s. The errors shown are those of plain rounding", refusal);
        layout->refusal = g_steal_pointer(&refusal);
    } else {
        layout->calibrates = true;
        layout->awq = by_awq;
        layout->feedback = gptq_variant_of(method);
        warn_of_experts(layout);
    }
    return true;
}
