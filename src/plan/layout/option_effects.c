/* What each option amounts to in a layout: its default, and whether it has the effect asked for. */
#include "calib/data/corpus.h"
#include "hub/stream.h"
#include "model/fetch.h"
#include "plan/layout/steps.h"
#include "plan/resolved_target.h"

#define NOTHING_QUANTIZED "no tensor is quantized"

static const char *choice_at(OptionId option, int index)
{
    return options[option].choices()[index];
}

/* The option's value that describes a scheme; NULL where none does. */
static const char *value_in(const QuantScheme *scheme, OptionId option, ShortText *number)
{
    switch (option) {
    case OPTION_SCHEME:
        if (scheme->dynamic_activations)
            return "dynamic";
        return scheme->levels == LEVELS_ZERO_POINT || scheme->levels == LEVELS_AFFINE ? "asymmetric"
                                                                                      : "symmetric";
    case OPTION_GRANULARITY:
        return choice_at(option, (int)scheme->granularity);
    case OPTION_GROUP_SIZE:
        *number = text_short("%u", scheme->group);
        return scheme->group ? number->text : NULL;
    case OPTION_DOUBLE_QUANT:
        return choice_at(option, scheme->double_quant);
    case OPTION_ACTIVATIONS:
        return scheme->dynamic_activations ? "dynamic" : NULL;
    default:
        return NULL;
    }
}

static const char *default_text(const Layout *layout, const Plan *plan, OptionId option,
                                ShortText *number)
{
    const Catalog *catalog = layout->catalog;
    switch (option) {
    case OPTION_FORMAT:
        return resolve_target(plan, catalog->model, NULL).format->name;
    case OPTION_TYPE:
        return resolve_target(plan, catalog->model, NULL).preset->name;
    case OPTION_SPLIT_SIZE:
        return layout->one_file ? NULL : DEFAULT_SPLIT_SIZE;
    case OPTION_SHARDS:
        *number = text_short("%u", layout->shards->len);
        return number->text;
    case OPTION_PARENTS:
    case OPTION_PURE:
    case OPTION_KEEP_TEMP:
    case OPTION_STREAM:
        return "false";
    case OPTION_QUANTIZE:
        return "true";
    case OPTION_CONTEXT:
        *number =
            text_short("%" G_GUINT64_FORMAT, inference_memory_default_context(catalog->export));
        return number->text;
    case OPTION_CACHE_TYPE:
        return choice_at(option, 0);
    case OPTION_MIX_RATIO:
        *number = option_ratio_text(plan_mix_ratio(plan));
        return number->text;
    case OPTION_MIX_TYPE:
        return layout->mix_type->name;
    case OPTION_MIX_ORDER:
    case OPTION_AWQ_VERSION:
        return choice_at(option, 0);
    case OPTION_RANGE:
        return choice_at(option, (int)catalog_target(catalog, plan).request.range);
    case OPTION_PERCENTILE:
        *number = option_ratio_text(catalog_target(catalog, plan).request.percentile);
        return number->text;
    case OPTION_DTYPE:
        return catalog->float_type->name;
    case OPTION_METHOD:
        return plan_method_is_auto(plan) ? "auto" : layout_unnamed_method(layout);
    case OPTION_EFFORT:
        return "1";
    case OPTION_CALIBRATION:
        return CORPUS_BUILT_IN;
    case OPTION_SAMPLES:
        *number = text_short("%zu", layout_default_samples(layout));
        return number->text;
    case OPTION_BATCH_SIZE:
        *number = text_short("%d", RUNTIME_BATCH);
        return number->text;
    case OPTION_MEMORY:
        *number = layout_streams(layout) ? text_short("%dMiB", STREAM_DEFAULT_MEMORY >> 20)
                                         : text_short("%dGiB", RUNTIME_MEMORY >> 30);
        return number->text;
    case OPTION_PRECISION:
    case OPTION_MMPROJ:
    case OPTION_FAMILY:
        return "auto";
    default:
        return layout_main_scheme(layout) ? value_in(layout_main_scheme(layout), option, number)
                                          : NULL;
    }
}

char *layout_default(const Layout *layout, OptionId option)
{
    g_autoptr(Plan) plan = plan_copy(layout->plan);
    plan_unset(plan, option);
    const GgufMetadata *metadata = layout->catalog->export->metadata;
    ShortText number;
    char *text = NULL;
    if (option == OPTION_OUTPUT)
        text = layout_output(layout);
    else if (option == OPTION_MIX_PRIORITY && *choose_default_priority(layout))
        text = g_strjoinv(", ", (char **)choose_default_priority(layout));
    else if (option == OPTION_PRE_TOKENIZER && metadata)
        text = gguf_get_string(metadata, "tokenizer.ggml.pre");
    else
        text = g_strdup(default_text(layout, plan, option, &number));
    return text ? text : g_strdup("none");
}

static bool has_scheme(const StorageForm *form)
{
    return form->users > 0 && form->storage.type->kind == TYPE_KIND_SCALED;
}

/* The request with the option at its `variant`th value; false past the last. */
static bool vary(SchemeRequest *request, OptionId option, unsigned variant)
{
    switch (option) {
    case OPTION_SCHEME:
        request->scheme = SCHEME_SYMMETRIC + variant;
        return request->scheme <= SCHEME_DYNAMIC;
    case OPTION_GRANULARITY:
        request->granularity_stated = true;
        request->granularity = variant;
        return request->granularity <= PER_TILE;
    case OPTION_GROUP_SIZE:
        request->group = 32U << variant;
        return request->group <= 128;
    default:
        request->double_quant_stated = true;
        request->double_quant = variant;
        return variant < 2;
    }
}

/* Whether some value of the option would change some tensor's scheme. */
static bool can_change_scheme(const Layout *layout, OptionId option)
{
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        if (!has_scheme(form))
            continue;
        ShortText now = layout_scheme_text(&form->storage.scheme);
        FormatTarget target = layout->target;
        for (unsigned variant = 0; vary(&target.request, option, variant); variant++) {
            TensorStorage other = encoder_storage(&target, &layout->catalog->tensors[form->example],
                                                  form->storage.type);
            if (other.fits && !g_str_equal(layout_scheme_text(&other.scheme).text, now.text))
                return true;
        }
    }
    return false;
}

static const char *ignored_by_scheme(const Layout *layout, OptionId option)
{
    const Format *format = layout->target.format;
    if (format->block_types && option == OPTION_ACTIVATIONS)
        return "llama.cpp scales activations as it runs, and applies no stored input_scale, even "
               "for NVFP4; --format compressed-tensors takes calibrated ones";
    if (format->block_types)
        return "GGUF's types decide that for themselves";
    if (option == OPTION_DTYPE)
        return layout->preset->base->kind == TYPE_KIND_FLOAT && !layout->preset->copies
                   ? "the type is a float already"
                   : NULL;
    if (layout->quantized == 0)
        return NOTHING_QUANTIZED;
    switch (option) {
    case OPTION_RANGE:
        return NULL;
    case OPTION_PERCENTILE:
        return layout->target.request.range == RANGE_PERCENTILE ? NULL
                                                                : "the range is not percentile";
    case OPTION_ACTIVATIONS:
        return format->takes_activations ? NULL : "the format is not compressed-tensors";
    case OPTION_AWQ_VERSION:
        return format->has_versions ? NULL : "the format is not awq";
    default:
        return can_change_scheme(layout, option) ? NULL
                                                 : "the format leaves these types no choice of it";
    }
}

static const char *ignored_by_method(const Layout *layout, OptionId option)
{
    const Plan *plan = layout->plan;
    if (layout->wants_costs == COSTS_MEASURED && option >= OPTION_CALIBRATION &&
        option <= OPTION_PRECISION)
        return NULL;
    if (layout->quantized == 0)
        return NOTHING_QUANTIZED;
    if (option == OPTION_METHOD)
        return NULL;
    if (option == OPTION_EFFORT) {
        const Method *named = plan_method(plan);
        return named && named->chooses_codes ? NULL : "the method is not gptq, qat or best";
    }
    if (option != OPTION_IMATRIX) {
        if (layout->refusal || layout_calibrates(layout))
            return NULL;
        return layout->imatrix ? "the importance matrix is ready made"
                               : "the method does not calibrate";
    }
    if (!layout->target.format->takes_importance)
        return "an importance matrix is only for GGUF";
    return plan_method(plan) && !plan_method(plan)->makes_imatrix
               ? "the method uses no importance matrix"
               : NULL;
}

static bool is_ruled_by_budget(const Layout *layout, OptionId option)
{
    return layout->budget &&
           (option == OPTION_PURE || (option >= OPTION_MIX_RATIO && option <= OPTION_MIX_ORDER) ||
            (option == OPTION_TYPE && layout->target.format->mixes_types &&
             !layout->preset->copies));
}

const char *layout_ignores(const Layout *layout, OptionId option)
{
    const Format *format = layout->target.format;
    if (is_ruled_by_budget(layout, option))
        return "the budget chooses the types";
    if (option == OPTION_MEMORY && layout_streams(layout))
        return NULL;
    if (option >= OPTION_SCHEME && option <= OPTION_DTYPE)
        return ignored_by_scheme(layout, option);
    if (option >= OPTION_METHOD && option <= OPTION_KEEP_TEMP)
        return ignored_by_method(layout, option);
    switch (option) {
    case OPTION_SPLIT_SIZE:
    case OPTION_SHARDS:
        return layout_can_split(layout) ? NULL : "the output is one file";
    case OPTION_RAM:
    case OPTION_CONTEXT:
    case OPTION_CACHE_TYPE:
        return plan_text(layout->plan, OPTION_FIT) ? NULL : "the plan has no --fit";
    case OPTION_PURE:
        return layout->preset->rules->len == 0 ? "this type is the same for every tensor already"
                                               : NULL;
    case OPTION_MIX_PRIORITY:
        if (plan_says(layout->plan, OPTION_MIX_ORDER, "error"))
            return "the mixed ratio goes by error";
        if (plan_says(layout->plan, OPTION_MIX_ORDER, "sensitivity"))
            return "the mixed ratio goes by sensitivity";
        G_GNUC_FALLTHROUGH;
    case OPTION_MIX_RATIO:
    case OPTION_MIX_ORDER:
        if (option == OPTION_MIX_ORDER && layout->wants_costs == COSTS_MEASURED)
            return NULL;
        return layout->mix_candidates == 0 ? "no matrix is below the mix type" : NULL;
    case OPTION_PRE_TOKENIZER:
        if (!format->container->describes_model)
            return "the format is not gguf";
        return layout_uses_pre_tokenizer(layout) ? NULL : "the vocabulary is not byte-level BPE";
    case OPTION_MMPROJ:
        if (!format->container->describes_model)
            return "the format is not gguf";
        return layout->catalog->projector.tensors ? NULL : "the source has no vision encoder";
    case OPTION_FAMILY:
        return layout->catalog->export->family ? NULL : "the output is not for ComfyUI";
    case OPTION_STREAM:
        return model_is_remote(layout->catalog->model) ? NULL : "the weights are on this machine";
    case OPTION_MULTI_TOKEN_HEAD:
        if (!format->container->describes_model)
            return "the format is not gguf";
        return layout->catalog->export->had_head
                   ? NULL
                   : "the source has no multi-token head that converts";
    case OPTION_PRUNE_LAYERS:
    case OPTION_OVERRIDE_KV:
        return format->container->describes_model ? NULL : "the format is not gguf";
    case OPTION_IMATRIX_ONLY:
    case OPTION_IMATRIX_SKIP:
        return layout->imatrix ? NULL : "no ready importance matrix is used";
    default:
        return NULL;
    }
}

/* The value that the plan asks for. affine4 is defined with double quantization. */
static const char *asked_value(const Layout *layout, OptionId option)
{
    const char *stated = plan_text(layout->plan, option);
    bool implied = option == OPTION_DOUBLE_QUANT &&
                   plan_says(layout->plan, OPTION_TYPE, "affine4") &&
                   !plan_text(layout->plan, OPTION_GRANULARITY);
    return stated || !implied ? stated : "true";
}

static void warn_if_not_granted(Layout *layout, OptionId option)
{
    const char *asked = asked_value(layout, option);
    /* The scheme "dynamic" stands for symmetric weights and dynamic activations. */
    if (g_strcmp0(asked, "symmetric") == 0 && plan_text(layout->plan, OPTION_ACTIVATIONS))
        return;
    const StorageForm *example = NULL;
    size_t count = 0;
    for (guint i = 0; asked && i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        ShortText number;
        bool is_asked =
            plan_text(layout->plan, option) || form->storage.type == layout->preset->base;
        if (!has_scheme(form) || !is_asked ||
            g_strcmp0(value_in(&form->storage.scheme, option, &number), asked) == 0)
            continue;
        if (!example)
            example = form;
        count += form->users;
    }
    if (!example)
        return;
    ShortText request = text_short("%s %s", options[option].name, asked);
    if (option == OPTION_DOUBLE_QUANT)
        request = text_short("%s quantization", g_str_equal(asked, "true") ? "double" : "single");
    ShortText cause =
        option == OPTION_GROUP_SIZE && example->regrouped
            ? text_short(" has rows of %zu and", layout->catalog->facts[example->example].columns)
            : (ShortText){""};
    warnings_add(layout->warnings, "scheme-changed",
                 "the %s format cannot store %s for %zu tensor%s; %s, for one,%s is %s, %s",
                 layout->target.format->name, request.text, count, text_plural(count),
                 layout->catalog->tensors[example->example].source_name, cause.text,
                 example->storage.type->name, layout_scheme_text(&example->storage.scheme).text);
}

/* Each of the 4-bit floats has one way to round activations, and two to scale weights. */
static void warn_of_e2m1(Layout *layout, const QuantScheme *scheme)
{
    const SchemeRequest *request = &layout->target.request;
    const char *type = scheme->type->name;
    if (request->activations == ACTIVATIONS_STATIC && scheme->dynamic_activations)
        warnings_add(layout->warnings, "dynamic-activations",
                     "%s has no static scales, so its activations are dynamic", type);
    if (request->activations == ACTIVATIONS_DYNAMIC && !scheme->dynamic_activations &&
        !layout_ignores(layout, OPTION_ACTIVATIONS))
        warnings_add(layout->warnings, "float-activations",
                     "%s's activations stay float, since rounding them takes a calibrated scale; "
                     "ask for --activations static",
                     type);
    if (layout->engines & ENGINE_TRANSFORMERS && request->float_type != type_get(TYPE_BF16))
        warnings_add(layout->warnings, "needs-bf16",
                     "transformers decodes %s to BF16, and fails to run it in a model of %s; add "
                     "--dtype BF16, or load it in that type",
                     type, request->float_type->name);
    if (request->range != RANGE_MSE && request->range != RANGE_MINMAX &&
        request->range != RANGE_MOVING_AVERAGE && !scheme->static_activations)
        warnings_add(layout->warnings, "range-changed",
                     "%s has no %s range; its scales are those of minmax", type,
                     choice_at(OPTION_RANGE, (int)request->range));
}

static void warn_of_e2m1_types(Layout *layout)
{
    uint64_t seen = 0;
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        const TensorStorage *storage = &form->storage;
        if (!has_scheme(form) || storage->scheme.levels != LEVELS_E2M1 || storage->copied ||
            seen & TYPE_BIT(type_index(storage->type)))
            continue;
        seen |= TYPE_BIT(type_index(storage->type));
        warn_of_e2m1(layout, &storage->scheme);
    }
}

/* One command may serve models with and without a projector. But formats other than GGUF keep the
 * encoders in spite of "none". */
static bool asks_nothing_of_projector(const Layout *layout)
{
    return !layout_stated_projector_type(layout) && layout_container(layout)->describes_model;
}

/* NULL for the options whose own steps warn of them, with more to say. */
static const char *why_ignored(const Layout *layout, OptionId option)
{
    const Format *format = layout->target.format;
    bool uses_schemes = !format->block_types && layout->quantized > 0;
    bool warned = option == OPTION_PURE || option == OPTION_MIX_RATIO || option == OPTION_METHOD ||
                  (option == OPTION_PRE_TOKENIZER && format->container->describes_model) ||
                  (option == OPTION_IMATRIX && layout->imatrix) ||
                  (option == OPTION_MMPROJ && asks_nothing_of_projector(layout)) ||
                  (option >= OPTION_SCHEME && option <= OPTION_DOUBLE_QUANT && uses_schemes);
    /* The planner leaves its earlier choices in the plan, for when the budget is taken off. */
    if (is_ruled_by_budget(layout, option) && plan_text(layout->plan, option))
        warned = g_str_equal(plan_value(layout->plan, option, 0)->origin, ORIGIN_PLANNER);
    return warned || !plan_text(layout->plan, option) ? NULL : layout_ignores(layout, option);
}

/* Options that have no effect for one reason share a warning. */
static void warn_of_ignored_options(Layout *layout)
{
    const char *reasons[OPTION_COUNT];
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        reasons[option] = why_ignored(layout, option);
    for (OptionId first = 0; first < OPTION_COUNT; first++) {
        const char *reason = reasons[first];
        g_autoptr(GString) names = g_string_new(NULL);
        size_t count = 0;
        for (OptionId option = first; reason && option < OPTION_COUNT; option++) {
            if (g_strcmp0(reasons[option], reason) != 0)
                continue;
            g_string_append_printf(names, "%s--%s", count++ ? ", " : "", options[option].name);
            reasons[option] = NULL;
        }
        if (count > 0)
            warnings_add(layout->warnings, "no-effect", "%s ha%s no effect, since %s", names->str,
                         count > 1 ? "ve" : "s", reason);
    }
}

void warn_of_options(Layout *layout)
{
    if (plan_is_off(layout->plan)) {
        const PlanValue *value = plan_value(layout->plan, OPTION_QUANTIZE, 0);
        warnings_add(layout->warnings, "quantization-off",
                     "quantization is switched off (%s), so every tensor keeps its type; "
                     "--quantize switches it on, with the other settings as they are",
                     value->origin);
        return;
    }
    warn_of_ignored_options(layout);
    warn_of_e2m1_types(layout);
    const SchemeRequest *request = &layout->target.request;
    bool has_groups = !request->granularity_stated || request->granularity == PER_GROUP;
    for (OptionId option = OPTION_SCHEME; option <= OPTION_DOUBLE_QUANT; option++) {
        if (option != OPTION_GROUP_SIZE || has_groups)
            warn_if_not_granted(layout, option);
        else if (request->group && !layout->target.format->block_types && layout->quantized > 0)
            warnings_add(layout->warnings, "no-effect",
                         "--group-size has no effect, since the granularity is %s",
                         plan_text(layout->plan, OPTION_GRANULARITY));
    }
}
