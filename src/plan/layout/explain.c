/* Puts a layout's choices into words. */
#include "plan/layout/layout.h"

#include <string.h>

static bool is_output(const Layout *layout, size_t tensor)
{
    return layout->catalog->facts[tensor].role == PRESET_ROLE_OUTPUT &&
           layout->choices[tensor].wanted != layout->preset->base;
}

static bool is_off(const Layout *layout)
{
    return plan_is_off(layout->plan);
}

const char *layout_reason(const Layout *layout, size_t tensor)
{
    const ExportTensor *source = &layout->catalog->tensors[tensor];
    const TypeChoice *choice = &layout->choices[tensor];
    switch (choice->reason) {
    case REASON_FIXED:
        return source->fixed_reason;
    case REASON_EXCLUDED:
        return "excluded";
    case REASON_RULE:
        return "rule";
    case REASON_SPARED:
        return is_off(layout)           ? "disabled"
               : layout->preset->copies ? "copy"
                                        : source->spared_reason;
    case REASON_BUDGET:
        return "budget";
    case REASON_RATIO:
        return "ratio";
    case REASON_PRESET:
        break;
    }
    if (layout_is_substitute(layout, tensor))
        return source->keeps_shape ? "keeps shape" : "fallback";
    if (is_output(layout, tensor))
        return source->tied ? "tied output" : "output";
    return "preset";
}

static char *explain_choice(const Layout *layout, size_t tensor)
{
    const ExportTensor *source = &layout->catalog->tensors[tensor];
    const TypeChoice *choice = &layout->choices[tensor];
    const Preset *preset = layout->preset;
    const char *type = choice->wanted->name;
    if (choice->follows)
        return g_strdup_printf("%s it with a layer that '%s' names",
                               layout->target.format->fuses ? "vLLM fuses" : "mlx-lm stacks",
                               choice->rule->text);
    switch (choice->reason) {
    case REASON_FIXED:
        return g_strdup_printf("Never quantized (%s)", source->fixed_reason);
    case REASON_EXCLUDED:
        return g_strdup_printf("Excluded by '%s' (%s)", choice->rule->text, choice->rule->origin);
    case REASON_RULE:
        return g_strdup_printf("Set by '%s' (%s)", choice->rule->text, choice->rule->origin);
    case REASON_SPARED:
        if (is_off(layout))
            return g_strdup("Quantization is switched off; the settings have the switch");
        return g_strdup_printf("It keeps its type (%s) unless a rule names it",
                               layout_reason(layout, tensor));
    case REASON_BUDGET:
        return g_strdup_printf("The best mix within the budget has it at %s", type);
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
    if (choice->wanted->kind == TYPE_KIND_SCALED)
        return g_strdup_printf(
            "The base type, %s: %s", type,
            layout_coding_text(&layout->tensors[tensor].form->storage.scheme).text);
    return g_strdup_printf("The plan's base type is %s", type);
}

char *layout_explain(const Layout *layout, size_t tensor)
{
    const TypeChoice *choice = &layout->choices[tensor];
    const Placement *placed = &layout->tensors[tensor];
    size_t columns = layout->catalog->facts[tensor].columns;
    const char *asker = choice->reason == REASON_RATIO ? "mixed ratio" : "preset";
    if (!layout_is_substitute(layout, tensor))
        return explain_choice(layout, tensor);
    if (placed->type == choice->wanted)
        return g_strdup_printf("Rows of %zu do not divide by %u, so it is %s", columns,
                               layout->target.request.group,
                               layout_coding_text(&placed->form->storage.scheme).text);
    if (layout->catalog->tensors[tensor].keeps_shape)
        return g_strdup("Its reader tells the architecture by its shape, so it stays at 8 bits");
    if (choice->wanted->kind == TYPE_KIND_SCALED)
        return g_strdup_printf(
            "The %s asks for %s, which %zu rows of %zu do not fit", asker, choice->wanted->name,
            (size_t)catalog_weights(layout->catalog, tensor) / MAX(columns, 1), columns);
    return g_strdup_printf("The %s asks for %s, but rows of %zu do not divide by %u", asker,
                           choice->wanted->name, columns, choice->wanted->block_length);
}

ShortText layout_type_name(const Layout *layout)
{
    const Preset *preset = layout->preset;
    if (is_off(layout))
        return text_short("unquantized");
    if (layout->budget)
        return layout->target.format->mixes_types ? text_short("Best mix")
                                                  : text_short("Best %s mix", preset->name);
    return plan_is_pure(layout->plan) && preset->rules->len > 0
               ? text_short("%s pure", preset->base->name)
               : text_short("%s", preset->name);
}

Compression layout_compression(const Layout *layout)
{
    double ratio = (double)MAX(layout->catalog->model->weight_bytes, 1) / (double)layout->bytes;
    return ratio < 1 ? (Compression){1 / ratio, true} : (Compression){ratio, false};
}

ShortText layout_coding_text(const QuantScheme *scheme)
{
    static const char *const levels[LEVELS_TWO_LEVEL + 1] = {[LEVELS_SYMMETRIC] = "symmetric, ",
                                                             [LEVELS_ZERO_POINT] = "asymmetric, ",
                                                             [LEVELS_AFFINE] = "affine, "};
    ShortText granularity =
        scheme->granularity == PER_GROUP ? text_short("groups of %u", scheme->group)
        : scheme->granularity == PER_TILE
            ? text_short("blocks of %ux%u", scheme->group, scheme->group)
            : text_short("per %s", scheme->granularity == PER_TENSOR ? "tensor" : "channel");
    return text_short("%s%s%s%s%s", scheme->rotated ? "rotated, " : "",
                      levels[scheme->levels] ? levels[scheme->levels] : "", granularity.text,
                      scheme->double_quant ? ", double quantized" : "",
                      scheme->dynamic_activations  ? ", dynamic activations"
                      : scheme->static_activations ? ", static activations"
                                                   : "");
}

const QuantScheme *layout_main_coding(const Layout *layout)
{
    const StorageForm *commonest = NULL;
    for (guint i = 0; i < layout->forms->len; i++) {
        const StorageForm *form = layout->forms->pdata[i];
        if (form->storage.type == layout->preset->base &&
            form->storage.type->kind == TYPE_KIND_SCALED &&
            form->users > (commonest ? commonest->users : 0))
            commonest = form;
    }
    return commonest ? &commonest->storage.scheme : NULL;
}
