/* The part of a layout that decides which method runs, and whether it can.
 *
 * The method auto comes to a brief importance matrix where the types gain from one and the model
 * supports calibration, and otherwise to round-to-nearest (rtn). A named method that cannot serve
 * the layout leaves a refusal, so that the plan can still be shown. --stream rules out every
 * method that reads the weights twice. */
#include "base/integers.h"
#include "base/machine.h"
#include "calib/data/corpus.h"
#include "container/tensor_name.h"
#include "formats/module_names.h"
#include "model/fetch.h"
#include "nn/tokenizer/tokenizer.h"
#include "plan/layout/steps.h"
#include "plan/tensor_tree.h"
#include "quant/matrix/quantized_matrix.h"

enum {
    /* A column's mean square settles within this many sequences. */
    BRIEF_SAMPLES = 2,
    /* An expert sees only its share of the tokens, and should see this many on average. */
    TOKENS_PER_EXPERT = 256,
    /* From this width up, the rounding error is too small to be worth moving. */
    BITS_THAT_GAIN_NOTHING = 8
};

static bool quantizes_anew(const Layout *layout, size_t tensor)
{
    const Type *type = layout->tensors[tensor].type;
    return type_is_quantized(type) && type != layout->catalog->tensors[tensor].view->type;
}

/* GGUF's costs are measured with an importance matrix, and a mix that is chosen by them does far
 * worse without one. */
static bool implies_imatrix(const Layout *layout)
{
    return layout->imatrix ||
           (layout->target.format->takes_importance && layout->wants_costs == COSTS_MEASURED &&
            plan_text(layout->plan, OPTION_CALIBRATION));
}

static bool auto_has_the_choice(const Layout *layout)
{
    return plan_method_is_auto(layout->plan) && !implies_imatrix(layout);
}

static bool auto_calibrates(const Layout *layout)
{
    return auto_has_the_choice(layout) && !*layout->rtn_reason.text;
}

const char *layout_unnamed_method(const Layout *layout)
{
    return implies_imatrix(layout) || auto_calibrates(layout) ? "imatrix" : "rtn";
}

const char *layout_method(const Layout *layout)
{
    const char *named = plan_named_method(layout->plan);
    return named ? named : layout_unnamed_method(layout);
}

/* A text that the user names is read to the default number of samples. */
bool layout_calibrates_briefly(const Layout *layout)
{
    return auto_calibrates(layout) && !plan_text(layout->plan, OPTION_CALIBRATION);
}

size_t layout_default_samples(const Layout *layout)
{
    if (!layout_calibrates_briefly(layout))
        return CORPUS_SAMPLES;
    const Network *network = layout->catalog->network;
    size_t tokens =
        network->n_expert ? TOKENS_PER_EXPERT * network->n_expert / network->n_expert_used : 0;
    return CLAMP(divide_up(tokens, CORPUS_LENGTH), BRIEF_SAMPLES, CORPUS_SAMPLES);
}

CalibrationRequest layout_calibration(const Layout *layout, unsigned threads, Progress *progress)
{
    CalibrationRequest request = plan_calibration(layout->plan, threads, progress);
    if (!plan_text(layout->plan, OPTION_SAMPLES))
        request.samples = layout_default_samples(layout);
    return request;
}

/* Read once, since the planner lays out many plans for each key press. */
static uint64_t spare_memory(void)
{
    static gsize spare;
    if (g_once_init_enter(&spare))
        g_once_init_leave(&spare, CLAMP(machine_memory() / 4 * 3, 1, G_MAXSIZE));
    return spare;
}

/* Empty if nothing stands in the way. */
static ShortText obstacle_to_imatrix(const Layout *layout)
{
    const Catalog *catalog = layout->catalog;
    const Type *base = layout->preset->base;
    if (!layout->target.format->takes_importance)
        return text_short("an importance matrix is only for GGUF");
    if (!catalog->network)
        return text_short("quantplan cannot calibrate this model");
    if (!tokenizer_check(catalog->export, NULL))
        return text_short("the model has no tokenizer that quantplan runs");
    if (layout_streams(layout))
        return text_short("--stream reads the weights only once");
    /* With importance some presets take other types, which would round such a source twice. */
    if (type_is_quantized(base) && catalog->export->quantized_types &&
        plan_budget(layout->plan) == OPTION_COUNT && model_main_stored_type(catalog->model) == base)
        return text_short("the source is %s already", base->name);

    CalibrationRequest request = layout_calibration(layout, 1, NULL);
    uint64_t needed =
        forecast_forward(catalog->network, request.samples, CORPUS_LENGTH, &request.runtime).memory;
    uint64_t spare = spare_memory();
    if (needed > spare)
        return text_short("calibration needs %s of memory, over the %s spare",
                          text_bytes(needed).text, text_bytes(spare).text);
    return (ShortText){""};
}

void choose_auto_method(Layout *layout)
{
    if (auto_has_the_choice(layout))
        layout->rtn_reason = obstacle_to_imatrix(layout);
}

/* Falls back to rtn if none of the chosen types would gain from an importance matrix. */
static void confirm_auto_method(Layout *layout)
{
    if (!auto_calibrates(layout))
        return;
    /* An importance matrix has entries only for the blocks. */
    for (size_t i = 0; i < layout->count; i++)
        if (quantizes_anew(layout, i) &&
            type_bits(layout->tensors[i].type) < BITS_THAT_GAIN_NOTHING &&
            tensor_tree_is_in_block(layout->catalog->tensors[i].name))
            return;
    layout->rtn_reason = text_short("these types gain nothing from an importance matrix");
}

#define USE_RTN "--method rtn rounds to nearest, to the same size"

/* Without a network in the catalog, this goes by the architecture alone: the rest would take a
 * second export, and is left to the job. */
char *layout_why_not_run(const Layout *layout)
{
    const Model *model = layout->catalog->model;
    if (layout->target.format->container->describes_model)
        return layout->catalog->network ? NULL
                                        : g_strdup(layout->catalog->why_no_calibration->message);
    return export_gguf_knows(model)
               ? NULL
               : g_strdup_printf("%s: the architecture '%s' does not support calibration",
                                 model->path, model->architecture);
}

bool layout_has_importance(const Layout *layout)
{
    return layout->imatrix || (layout->target.format->takes_importance &&
                               method_named(layout_method(layout))->makes_imatrix);
}

static char *refuse_imatrix(const Layout *layout)
{
    if (!layout->target.format->takes_importance)
        return g_strdup("the imatrix method is only for GGUF; use --method rtn");
    g_autofree char *why = layout_why_not_run(layout);
    return why ? g_strdup_printf(
                     "%s. The imatrix method also takes a ready matrix, with --imatrix FILE", why)
               : NULL;
}

size_t layout_first_lacking_importance(const Layout *layout)
{
    const Catalog *catalog = layout->catalog;
    for (size_t i = 0; i < layout->count; i++)
        if (quantizes_anew(layout, i) &&
            preset_needs_importance(layout->preset, &catalog->facts[i], layout->tensors[i].type) &&
            !(layout->imatrix && imatrix_find(layout->imatrix, catalog->tensors[i].name)))
            return i;
    return layout->count;
}

static bool quantizes_blocks(const Layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        if (quantizes_anew(layout, i) && tensor_tree_is_in_block(layout->catalog->tensors[i].name))
            return true;
    return false;
}

static bool is_of_experts(const Layout *layout, const ExportTensor *tensor)
{
    if (layout->catalog->export->metadata)
        return name_is_expert_stack(tensor->name);
    return tensor->view->shape.rank == 3 || module_is_expert(tensor->source_name);
}

static void warn_of_experts(Layout *layout)
{
    const Method *method = layout->method;
    for (size_t i = 0; method->experts_caveat && i < layout->count; i++) {
        if (!quantizes_anew(layout, i) || !is_of_experts(layout, &layout->catalog->tensors[i]))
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
        if (!quantizes_anew(layout, i) || storage->copied)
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
    const Method *method = plan_method(layout->plan);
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
    if (!method_calibrates(method) || layout->imatrix ||
        (layout->quantized == 0 && !plan_method(plan)))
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

bool layout_streams(const Layout *layout)
{
    return plan_says(layout->plan, OPTION_STREAM, "true") &&
           model_is_remote(layout->catalog->model);
}

static bool refuse_stream(const Layout *layout, const char *cause, const char *way_out,
                          GError **error)
{
    const Model *model = layout->catalog->model;
    status_fail(error,
                "%s: --stream reads the weights once, and %s before they are converted; %s, or "
                "drop --stream to download %s",
                model->path, cause, way_out, text_bytes(model_missing_bytes(model)).text);
    return plan_cite(layout->plan, OPTION_STREAM, error);
}

bool check_stream(const Layout *layout, GError **error)
{
    if (!layout_streams(layout))
        return true;
    if (layout->wants_costs == COSTS_MEASURED)
        return refuse_stream(layout, "choosing types by sensitivity runs the model",
                             "choose from samples with --method rtn and no --calibration", error);
    if (layout->static_activations)
        return refuse_stream(layout, "static activations run the model",
                             "use --activations dynamic", error);
    if (layout_calibrates(layout))
        return refuse_stream(
            layout, text_short("the %s method runs the model", layout_method(layout)).text,
            layout->target.format->takes_importance ? "use --method rtn or a ready --imatrix FILE"
                                                    : "use --method rtn",
            error);
    return layout->unmeasured->len == 0 ||
           refuse_stream(layout, "--mix-order error measures them all", "use --mix-order spread",
                         error);
}
