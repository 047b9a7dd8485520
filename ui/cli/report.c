#include "cli/report.h"

#include "cli/console.h"
#include "cli/report_budget.h"
#include "cli/report_method.h"
#include "plan/layout/engines.h"

#include <inttypes.h>

void report_tensors(const Layout *layout, const ErrorStats *stats)
{
    static const char *const plain[] = {"Tensor", "Shape", "Type", ">Size", "Why", NULL};
    static const char *const measured[] = {"Tensor", "Shape", "Type", ">Size",
                                           ">Error", "Why",   NULL};
    Table *table = table_new(stats ? measured : plain);
    for (size_t i = 0; i < layout->count; i++) {
        const Placement *tensor = &layout->tensors[i];
        const Type *wanted = layout->choices[i].wanted;
        const char *reason = layout_reason(layout, i);
        table_add(table, layout->catalog->tensors[i].source_name);
        table_add(table, shape_text(&layout->catalog->tensors[i].view->shape).text);
        table_add(table, tensor->type->name);
        table_add(table, text_bytes(layout->tensors[i].bytes).text);
        if (stats)
            table_add(table, nmse_text(stats_nmse(&stats[i])).text);
        ShortText instead =
            wanted != tensor->type ? text_short(" (for %s)", wanted->name)
            : tensor->form->regrouped
                ? text_short(" (%s)", layout_coding_text(&tensor->form->storage.scheme).text)
                : text_short("%s", "");
        table_add(table, text_short("%s%s", reason, instead.text).text);
    }
    table_print(table);
    console_line("%s", "");
}

void report_mean_error(const ErrorStats *stats, size_t count)
{
    double nmse = stats_mean_nmse(stats, count);
    if (nmse == 0)
        console_line("Error: none; the weights are the same");
    else
        console_line("Error: %s of the weights' magnitude (SNR %.1f dB)", nmse_text(nmse).text,
                     nmse_decibels(nmse));
}

static void report_type_counts(const Layout *layout)
{
    g_autoptr(GString) line = g_string_new("Tensors:");
    size_t counts[TYPE_NAMED_COUNT + 1] = {0};
    for (size_t i = 0; i < layout->count; i++)
        counts[MIN(type_index(layout->tensors[i].type), TYPE_NAMED_COUNT)]++;
    for (TypeId id = 0; id <= TYPE_NAMED_COUNT; id++)
        if (counts[id] > 0)
            g_string_append_printf(line, " %zu %s,", counts[id],
                                   id < TYPE_NAMED_COUNT ? type_get(id)->name : "copied");
    console_line("%s", g_string_truncate(line, line->len - 1)->str);
}

static void report_format(const Layout *layout)
{
    const Export *export = layout->catalog->export;
    const QuantScheme *scheme = layout_main_coding(layout);
    if (scheme)
        console_line("Scheme: %s; %s range%s", layout_coding_text(scheme).text,
                     options[OPTION_RANGE].choices()[scheme->range],
                     format_is(export->format, FORMAT_AWQ) && !layout->refusal &&
                             !layout->method->folds_scales
                         ? "; round-to-nearest in AWQ's packing, without AWQ's search"
                         : "");
    if (export->family)
        console_line("Family: %s. %s", export->family,
                     export->family_evidence ? export->family_evidence : "");
    if (layout->shards->len > 1)
        console_line("Shards: %u", layout->shards->len);
    g_autofree char *engines = engines_describe(layout);
    console_line("Loads in: %s", engines);
}

static void report_substitutions(const Layout *layout)
{
    size_t kept = 0;
    for (size_t i = 0; i < layout->count; i++)
        kept += layout->catalog->tensors[i].keeps_shape && layout_is_substitute(layout, i);
    size_t unfit = layout->substitutions - kept;
    if (unfit > 0)
        console_line("Substitutions: %zu tensor%s whose rows do not fit the planned type's blocks",
                     unfit, text_plural(unfit));
    if (kept > 0)
        console_line("Kept at 8 bits: %zu tensor%s by whose shape ComfyUI tells the architecture",
                     kept, text_plural(kept));
}

static void report_loras(const Model *model)
{
    for (guint i = 0; i < model->adapters->len; i++) {
        const MergedAdapter *adapter = &g_array_index(model->adapters, MergedAdapter, i);
        console_line("LoRA: %s, at strength %g%s", adapter->name, adapter->strength,
                     adapter->in_model_folder ? " (it lies in the model's folder)" : "");
    }
}

void report_summary(const Layout *layout, const ErrorStats *stats)
{
    Compression compression = layout_compression(layout);
    ShortText change =
        compression.factor < 1.05
            ? text_short("about the same size")
            : text_short("%.1fx %s", compression.factor, compression.grows ? "larger" : "smaller");
    console_model(layout->catalog->model);
    report_loras(layout->catalog->model);
    console_line(
        "%s as %s: %s (%" PRIu64 " bytes), %.2f bits per weight, %s", layout_type_name(layout).text,
        layout->metadata ? "GGUF" : layout->target.format->name, text_bytes(layout->bytes).text,
        layout->bytes, layout_bits_per_weight(layout), change.text);
    report_type_counts(layout);
    report_substitutions(layout);
    if (layout->mix_raised > 0)
        console_line("Mixed ratio %g%%: %zu of %zu matrices raised to %s, for %s",
                     100 * plan_mix_ratio(layout->plan), layout->mix_raised, layout->mix_candidates,
                     layout->mix_type->name, text_bytes(layout->mix_bytes).text);
    report_budget(layout);
    report_method(layout);
    report_format(layout);
    if (stats)
        report_mean_error(stats, layout->count);
    if (stats && layout->method->folds_scales)
        console_line("That is against the weights as AWQ scaled and clipped them, not the "
                     "source's; quantplan compare --text measures the quality loss");
    if (stats && layout->method->chooses_codes)
        console_line("GPTQ and QAT accept more error in the weights for less in the outputs; "
                     "quantplan compare --text measures the quality loss");
}

void report_json_error(json_t *tensor, const ErrorStats *stats)
{
    json_object_set_new(tensor, "nmse", console_json_number(stats_nmse(stats)));
    json_object_set_new(tensor, "rmse", console_json_number(stats_rmse(stats)));
    json_object_set_new(tensor, "max_error", console_json_number(stats->peak_error));
    json_object_set_new(tensor, "cosine", console_json_number(stats_cosine(stats)));
}

void report_json_mean_error(json_t *report, const ErrorStats *stats, size_t count)
{
    json_object_set_new(report, "mean_nmse", console_json_number(stats_mean_nmse(stats, count)));
}

static void add_json_coding(json_t *tensor, const QuantScheme *scheme)
{
    json_object_set_new(tensor, "granularity",
                        json_string(options[OPTION_GRANULARITY].choices()[scheme->granularity]));
    if (scheme->group)
        json_object_set_new(tensor, "group_size", json_integer(scheme->group));
    json_object_set_new(tensor, "double_quant", json_boolean(scheme->double_quant));
}

static void add_json_format(json_t *report, const Layout *layout)
{
    const Export *export = layout->catalog->export;
    json_t *releases = engines_releases(layout);
    json_t *engines = json_array();
    const char *name;
    json_t *release;
    json_object_foreach (releases, name, release)
        json_array_append_new(engines, json_string(name));
    report_json_method(report, layout);
    json_object_set_new(report, "readers", engines);
    json_object_set_new(report, "reader_versions", releases);
    json_object_set_new(report, "shards", json_integer(layout->shards->len));
    if (export->family) {
        json_object_set_new(report, "family", console_json_text(export->family));
        json_object_set_new(report, "family_evidence", console_json_text(export->family_evidence));
    }
}

json_t *report_json(const Layout *layout, const ErrorStats *stats)
{
    json_t *tensors = json_array();
    for (size_t i = 0; i < layout->count; i++) {
        const Placement *stored = &layout->tensors[i];
        json_t *tensor =
            json_pack("{ss ss so ss sI ss}", "name", layout->catalog->tensors[i].source_name,
                      "target_name", layout->catalog->tensors[i].name, "shape",
                      console_json_shape(&layout->catalog->tensors[i].view->shape), "type",
                      stored->type->name, "bytes", (json_int_t)layout->tensors[i].bytes, "reason",
                      layout_reason(layout, i));
        if (layout->choices[i].wanted != stored->type)
            json_object_set_new(tensor, "substitute_for",
                                json_string(layout->choices[i].wanted->name));
        if (stored->type->kind == TYPE_KIND_SCALED)
            add_json_coding(tensor, &stored->form->storage.scheme);
        report_json_prediction(tensor, layout, i);
        if (stats)
            report_json_error(tensor, &stats[i]);
        json_array_append_new(tensors, tensor);
    }

    const Model *model = layout->catalog->model;
    json_t *report = json_pack(
        "{so so sb ss ss sI sI sf sI s{sf ss sI sI}}", "model", console_json_text(model->name),
        "architecture", console_json_text(model->architecture), "synthetic", model->synthetic,
        "format", layout->target.format->name, "type", layout->preset->name, "bytes",
        (json_int_t)layout->bytes, "weights", (json_int_t)layout->weights, "bits_per_weight",
        layout_bits_per_weight(layout), "substitutions", (json_int_t)layout->substitutions, "mix",
        "ratio", plan_mix_ratio(layout->plan), "type", layout->mix_type->name, "layers",
        (json_int_t)layout->mix_candidates, "raised", (json_int_t)layout->mix_raised);
    add_json_format(report, layout);
    report_json_budget(report, layout);
    if (stats) {
        report_json_mean_error(report, stats, layout->count);
        json_object_set_new(report, "error_against",
                            json_string(layout->method->folds_scales ? "refined" : "source"));
    }
    json_object_set_new(report, "tensors", tensors);
    return report;
}
