/* Puts a layout's choices into words. */
#include "plan/choose.h"

static bool is_output(const Layout *layout, size_t tensor)
{
    return layout->catalog->facts[tensor].role == PRESET_ROLE_OUTPUT &&
           layout->choices[tensor].wanted != plan_preset(layout->plan)->base;
}

const char *layout_reason(const Layout *layout, size_t tensor)
{
    const ExportTensor *source = &layout->catalog->tensors[tensor];
    const Choice *choice = &layout->choices[tensor];
    switch (choice->reason) {
    case REASON_FIXED:
        return source->fixed_reason;
    case REASON_EXCLUDED:
        return "excluded";
    case REASON_RULE:
        return "rule";
    case REASON_RATIO:
        return "ratio";
    case REASON_PRESET:
        break;
    }
    if (layout->tensors[tensor].type != choice->wanted)
        return "fallback";
    if (is_output(layout, tensor))
        return source->tied ? "tied output" : "output";
    return "preset";
}

static char *explain_choice(const Layout *layout, size_t tensor)
{
    const ExportTensor *source = &layout->catalog->tensors[tensor];
    const Choice *choice = &layout->choices[tensor];
    const Preset *preset = plan_preset(layout->plan);
    const char *type = choice->wanted->name;
    switch (choice->reason) {
    case REASON_FIXED:
        return g_strdup_printf("Never quantized (%s)", source->fixed_reason);
    case REASON_EXCLUDED:
        return g_strdup_printf("Excluded by '%s' (%s)", choice->rule->text, choice->rule->origin);
    case REASON_RULE:
        return g_strdup_printf("Set by '%s' (%s)", choice->rule->text, choice->rule->origin);
    case REASON_RATIO:
        return g_strdup_printf("The mixed ratio raises it to %s", type);
    case REASON_PRESET:
        break;
    }
    if (is_output(layout, tensor))
        return g_strdup_printf("%s keeps the %soutput layer at %s", preset->name,
                               source->tied ? "tied " : "", type);
    if (choice->wanted != preset->base)
        return g_strdup_printf("%s raises this layer to %s", preset->name, type);
    return g_strdup_printf("The plan's base type is %s", type);
}

char *layout_explain(const Layout *layout, size_t tensor)
{
    const Choice *choice = &layout->choices[tensor];
    if (layout->tensors[tensor].type == choice->wanted)
        return explain_choice(layout, tensor);
    return g_strdup_printf("The %s asks for %s, but rows of %zu do not divide by %u",
                           choice->reason == REASON_RATIO ? "mixed ratio" : "preset",
                           choice->wanted->name, layout->catalog->facts[tensor].columns,
                           choice->wanted->block_length);
}

ShortText layout_type_name(const Layout *layout)
{
    const Preset *preset = plan_preset(layout->plan);
    return plan_is_pure(layout->plan) ? text_short("%s pure", preset->base->name)
                                      : text_short("%s", preset->name);
}

Compression layout_compression(const Layout *layout)
{
    double ratio = (double)MAX(layout->catalog->model->weight_bytes, 1) / (double)layout->bytes;
    return ratio < 1 ? (Compression){1 / ratio, true} : (Compression){ratio, false};
}

char *layout_default(const Layout *layout, OptionId option)
{
    g_autoptr(Plan) plan = plan_copy(layout->plan);
    plan_unset(plan, option);
    switch (option) {
    case OPTION_OUTPUT:
        return plan_output(plan, layout->catalog->model);
    case OPTION_FORMAT:
        return g_strdup("gguf");
    case OPTION_TYPE:
        return g_strdup(plan_preset(plan)->name);
    case OPTION_PURE:
        return g_strdup("false");
    case OPTION_MIX_RATIO:
        return g_strdup(option_ratio_text(plan_mix_ratio(plan)).text);
    case OPTION_MIX_TYPE:
        return g_strdup(plan_mix_type(plan)->name);
    case OPTION_MIX_PRIORITY:
        return g_strjoinv(", ", (char **)choose_default_priority());
    case OPTION_METHOD:
        return g_strdup(plan_imatrix(plan) ? "imatrix" : "rtn");
    case OPTION_PRE_TOKENIZER: {
        char *recognised = gguf_get_string(layout->catalog->export->metadata, "tokenizer.ggml.pre");
        return recognised ? recognised : g_strdup("none");
    }
    default:
        break;
    }
    return g_strdup("none");
}

const char *layout_ignores(const Layout *layout, OptionId option)
{
    switch (option) {
    case OPTION_PURE:
        return plan_preset(layout->plan)->rules->len == 0
                   ? "a float type is the same for every tensor already"
                   : NULL;
    case OPTION_MIX_RATIO:
    case OPTION_MIX_PRIORITY:
        return layout->mix_candidates == 0 ? "no layer is below the mix type" : NULL;
    case OPTION_METHOD:
    case OPTION_IMATRIX:
        if (layout->quantized == 0)
            return "no tensor is quantized";
        return option == OPTION_IMATRIX &&
                       g_strcmp0(plan_text(layout->plan, OPTION_METHOD), "rtn") == 0
                   ? "the rtn method uses no importance matrix"
                   : NULL;
    case OPTION_PRE_TOKENIZER:
        return layout_uses_pre_tokenizer(layout) ? NULL : "the vocabulary is not byte-level BPE";
    default:
        return NULL;
    }
}
