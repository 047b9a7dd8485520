/* Puts a layout into words: the reasons for its choices, and the names of its type and files. */
#include "plan/layout/layout.h"

#include <string.h>

static bool is_output(const Layout *layout, size_t tensor)
{
    return layout->catalog->facts[tensor].role == PRESET_ROLE_OUTPUT &&
           layout->choices[tensor].wanted != layout->preset->base;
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
        if (plan_is_off(layout->plan))
            return "disabled";
        return layout->preset->copies ? "copy" : source->spared_reason;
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
        return g_strdup_printf("%s it with a matrix that '%s' names",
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
        if (plan_is_off(layout->plan))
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
        return g_strdup_printf("%s raises this matrix to %s", preset->name, type);
    if (choice->wanted->kind == TYPE_KIND_SCALED)
        return g_strdup_printf(
            "The base type, %s: %s", type,
            layout_scheme_text(&layout->tensors[tensor].form->storage.scheme).text);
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
                               layout_scheme_text(&placed->form->storage.scheme).text);
    if (layout->catalog->tensors[tensor].keeps_shape)
        return g_strdup("The engine detects the architecture by its shape, so it stays at 8 bits");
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
    if (plan_is_off(layout->plan))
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

ShortText layout_scheme_text(const QuantScheme *scheme)
{
    static const char *const levels[LEVELS_TWO_LEVEL + 1] = {[LEVELS_SYMMETRIC] = "symmetric, ",
                                                             [LEVELS_ZERO_POINT] = "asymmetric, ",
                                                             [LEVELS_AFFINE] = "affine, "};
    ShortText granularity =
        text_short("per %s", scheme->granularity == PER_TENSOR ? "tensor" : "channel");
    if (scheme->granularity == PER_GROUP)
        granularity = text_short("groups of %u", scheme->group);
    else if (scheme->granularity == PER_TILE)
        granularity = text_short("blocks of %ux%u", scheme->group, scheme->group);
    const char *activations = scheme->static_activations ? ", static activations" : "";
    if (scheme->dynamic_activations)
        activations = ", dynamic activations";
    return text_short("%s%s%s%s%s", scheme->rotated ? "rotated, " : "",
                      levels[scheme->levels] ? levels[scheme->levels] : "", granularity.text,
                      scheme->double_quant ? ", double quantized" : "", activations);
}

const QuantScheme *layout_main_scheme(const Layout *layout)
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

static char *name_pattern(const Layout *layout, const char *suffix)
{
    /* The name may come from a file's metadata, so it must not lead to another folder. */
    g_autofree char *name = g_strndup(layout->catalog->model->name, 128);
    g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-", '-');
    ShortText variant = text_short("%s", plan_is_pure(layout->plan) ? "-pure" : "");
    if (layout->budget)
        variant = text_short("-%.2fbpw", layout_bits_per_weight(layout));
    return g_strconcat(name + strspn(name, ".-"), "-" LAYOUT_TYPE_MARK, variant.text, suffix, NULL);
}

char *layout_fill_path(const Layout *layout, const char *pattern)
{
    GString *path = g_string_new(pattern);
    const char *type = plan_is_off(layout->plan) ? PRESET_COPY : layout->preset->name;
    g_string_replace(path, LAYOUT_TYPE_MARK, type, 0);
    return g_string_free(path, FALSE);
}

char *layout_file_name(const Layout *layout, const char *suffix)
{
    g_autofree char *pattern = name_pattern(layout, suffix);
    return layout_fill_path(layout, pattern);
}

char *layout_output_pattern(const Layout *layout)
{
    const char *stated = plan_text(layout->plan, OPTION_OUTPUT);
    const Format *format = layout->target.format;
    /* Other tools name a folder whatever the format, and this is oumi's name for a file in it. */
    if (format->single_file && stated && g_str_has_suffix(stated, "/"))
        return g_strconcat(stated, "model-" LAYOUT_TYPE_MARK, format->suffix, NULL);
    if (stated)
        return g_strdup(stated);
    const char *plain = layout->one_file ? ".safetensors" : "";
    return name_pattern(layout, format->suffix ? format->suffix : plain);
}

char *layout_output(const Layout *layout)
{
    g_autofree char *pattern = layout_output_pattern(layout);
    return layout_fill_path(layout, pattern);
}
