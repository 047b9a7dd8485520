/* Puts a layout's choices into words. */
#include "plan/layout.h"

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
    g_autofree char *choice = explain_choice(layout, tensor);
    const Type *wanted = layout->choices[tensor].wanted;
    if (layout->tensors[tensor].type == wanted)
        return g_steal_pointer(&choice);
    return g_strdup_printf("%s, but rows of %zu do not divide by %u", choice,
                           layout->catalog->facts[tensor].columns, wanted->block_length);
}

ShortText layout_type_name(const Layout *layout)
{
    const Preset *preset = plan_preset(layout->plan);
    return plan_is_pure(layout->plan) ? text_short("%s pure", preset->base->name)
                                      : text_short("%s", preset->name);
}

ShortText layout_compression(const Layout *layout)
{
    double ratio = (double)layout->catalog->model->weight_bytes / (double)layout->bytes;
    if (ratio >= 1.05)
        return text_short("%.1fx smaller", ratio);
    return ratio > 0 && 1 / ratio >= 1.05 ? text_short("%.1fx larger", 1 / ratio)
                                          : text_short("same size");
}
