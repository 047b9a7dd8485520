#include "cli/report.h"

#include "cli/console.h"
#include "eval/kld.h"
#include "plan/layout/engines.h"
#include "plan/select/budget.h"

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
        ShortText why = text_short("%s", reason);
        if (wanted != tensor->type)
            why = text_short("%s (for %s)", reason, wanted->name);
        else if (tensor->form->regrouped)
            why = text_short("%s (%s)", reason,
                             layout_scheme_text(&tensor->form->storage.scheme).text);
        table_add(table, why.text);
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
    const QuantScheme *scheme = layout_main_scheme(layout);
    bool only_packs =
        export->format->implies_awq && !layout->refusal && !layout->method->folds_scales;
    if (scheme)
        console_line("Scheme: %s; %s range%s", layout_scheme_text(scheme).text,
                     options[OPTION_RANGE].choices()[scheme->range],
                     only_packs ? "; round-to-nearest in AWQ's packing, without AWQ's search" : "");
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
        console_line("Fallbacks: %zu tensor%s whose rows do not fit the planned type's blocks",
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

static bool predicts(const Layout *layout)
{
    return layout->wants_costs == COSTS_MEASURED;
}

static uint64_t memory_taken(const Layout *layout)
{
    const FitBudget *fit = &layout->fit;
    return layout->bytes - fit->experts + fit->tied + inference_memory_bytes(&fit->inference);
}

static void report_fit(const Layout *layout)
{
    const InferenceMemory *memory = &layout->fit.inference;
    console_line("Memory in llama.cpp: %s of %s", text_bytes(memory_taken(layout)).text,
                 text_bytes(layout->fit.memory).text);
    console_line("  %10s  weights%s", text_bytes(layout->bytes - layout->fit.experts).text,
                 layout->fit.ram ? ", but for the experts" : "");
    if (layout->fit.tied)
        console_line("  %10s  the tied embedding again, as the output layer",
                     text_bytes(layout->fit.tied).text);
    ShortText sliding = memory->sliding_blocks
                            ? text_short("; %zu of %zu blocks keep only a window",
                                         memory->sliding_blocks, memory->blocks)
                            : (ShortText){""};
    ShortText caching =
        memory->caching_blocks < memory->blocks
            ? text_short(", for %zu of %zu blocks", memory->caching_blocks, memory->blocks)
            : (ShortText){""};
    if (memory->sliding_blocks && *caching.text)
        sliding = text_short(", %zu of them with only a window", memory->sliding_blocks);
    if (!memory->is_encoder)
        console_line("  %10s  KV cache of %" PRIu64 " tokens in %s%s%s",
                     text_bytes(memory->cache).text, memory->context, memory->cache_type->name,
                     caching.text, sliding.text);
    if (memory->state)
        console_line("  %10s  state of the recurrent blocks", text_bytes(memory->state).text);
    console_line("  %10s  compute buffers, estimated", text_bytes(memory->compute).text);
    if (memory->projector) {
        console_line("  %10s  the projector", text_bytes(memory->projector).text);
        console_line("  %10s  its compute buffers for the largest image, estimated",
                     text_bytes(memory->projector_compute).text);
    }
    console_line("Margin: %s stays free for the GPU's driver and the desktop",
                 text_bytes(inference_memory_margin(layout->fit.memory)).text);
    if (memory->unused_logits)
        console_line("System memory: llama.cpp b9222 also takes %s for a text of %" PRIu64
                     " tokens",
                     text_bytes(memory->unused_logits).text, memory->context);
    if (layout->fit.ram)
        console_line("Experts in system memory: %s of %s", text_bytes(layout->fit.experts).text,
                     text_bytes(layout->fit.ram).text);
}

static bool mix_falls_back(const Layout *layout)
{
    for (size_t i = 0; i < layout->count; i++)
        if (layout->choices[i].reason == REASON_RATIO && layout_is_substitute(layout, i))
            return true;
    return false;
}

/* The costs are those of one way of rounding, whatever the plan's method. */
static void report_prediction(const Layout *layout)
{
    bool by_importance = layout->target.format->takes_importance;
    ShortText own = {""};
    if (layout->method->run)
        own =
            text_short(", without the gain of --method %s", plan_text(layout->plan, OPTION_METHOD));
    double loss = budget_cost(layout, layout->costs);
    ShortText prediction = layout->costs->pooled
                               ? text_short("cosine: %s", cosine_text(1 - loss).text)
                               : text_short("KL divergence: %.3g", loss);
    console_line("Predicted %s (not measured), for %s%s", prediction.text,
                 by_importance ? "rounding with an importance matrix" : "round-to-nearest",
                 own.text);
}

static void report_budget(const Layout *layout)
{
    if (layout->budget)
        console_line("Budget: the file takes %.2f%% of the %s allowed; types chosen by %s",
                     100 * (double)layout->bytes / (double)layout->budget,
                     text_bytes(layout->budget).text,
                     predicts(layout) ? "measured sensitivity" : "weight error and a prior");
    if (layout->fit.memory)
        report_fit(layout);
    if (predicts(layout))
        report_prediction(layout);
}

static json_t *json_bytes(uint64_t bytes)
{
    return json_integer((json_int_t)MIN(bytes, INT64_MAX));
}

static json_t *fit_json(const Layout *layout)
{
    const InferenceMemory *memory = &layout->fit.inference;
    g_autofree char *output = layout_output(layout);
    g_autofree char *command = job_next_command(layout, output);
    g_autofree char *cache_type = g_ascii_strdown(memory->cache_type->name, -1);
    json_t *fit = json_pack(
        "{so so ss so so so so so so}", "memory", json_bytes(layout->fit.memory), "context",
        json_bytes(memory->context), "cache_type", cache_type, "weights",
        json_bytes(layout->bytes - layout->fit.experts), "tied_copy", json_bytes(layout->fit.tied),
        "kv_cache", json_bytes(memory->cache), "compute", json_bytes(memory->compute), "total",
        json_bytes(memory_taken(layout)), "command", console_json_text(command));
    json_object_set_new(fit, "margin", json_bytes(inference_memory_margin(layout->fit.memory)));
    if (memory->unused_logits)
        json_object_set_new(fit, "system_memory", json_bytes(memory->unused_logits));
    if (memory->state)
        json_object_set_new(fit, "recurrent_state", json_bytes(memory->state));
    if (memory->projector) {
        json_object_set_new(fit, "mmproj", json_bytes(memory->projector));
        json_object_set_new(fit, "mmproj_compute", json_bytes(memory->projector_compute));
    }
    if (layout->fit.ram) {
        json_object_set_new(fit, "ram", json_bytes(layout->fit.ram));
        json_object_set_new(fit, "experts", json_bytes(layout->fit.experts));
    }
    return fit;
}

static void report_json_budget(json_t *report, const Layout *layout)
{
    if (layout->budget)
        json_object_set_new(report, "budget", json_bytes(layout->budget));
    if (layout->fit.memory)
        json_object_set_new(report, "fit", fit_json(layout));
    if (!layout->costs)
        return;
    json_object_set_new(report, "costs", json_string(predicts(layout) ? "sensitivity" : "error"));
    if (predicts(layout) && layout->costs->pooled)
        json_object_set_new(report, "predicted_cosine",
                            console_json_number(1 - budget_cost(layout, layout->costs)));
    if (predicts(layout))
        json_object_set_new(report, "predicted_kld",
                            console_json_number(budget_cost(layout, layout->costs)));
}

static void report_json_prediction(json_t *tensor, const Layout *layout, size_t index)
{
    if (predicts(layout))
        json_object_set_new(tensor, "predicted_kld",
                            console_json_number(budget_tensor_cost(layout, layout->costs, index)));
}

static void report_method(const Layout *layout)
{
    bool makes_imatrix = layout->method->makes_imatrix;
    size_t samples = layout_calibration(layout, 1, NULL).samples;
    if (layout->imatrix)
        console_line("Importance matrix: covers %zu of %zu quantized tensors", layout->weighted,
                     layout->quantized);
    else if (makes_imatrix && layout_calibrates_briefly(layout))
        console_line("Method: imatrix, from %zu sequence%s of the built-in text, since these types "
                     "gain from it",
                     samples, text_plural(samples));
    else if (makes_imatrix)
        console_line("Importance matrix: made on the way, for the matrices of every block");
    else if (*layout->rtn_reason.text && layout->quantized > 0)
        console_line("Method: rtn (round-to-nearest), since %s", layout->rtn_reason.text);
    if (layout->method->run)
        console_line("Method: %s", layout->method->summary);
}

static void report_json_method(json_t *report, const Layout *layout)
{
    const char *method = layout_has_importance(layout) ? "imatrix" : "rtn";
    if (layout->refusal || layout->method->run)
        method = layout_method(layout);
    json_object_set_new(report, "method", json_string(method));
    if (layout->target.format->takes_importance && *layout->rtn_reason.text)
        json_object_set_new(report, "rtn_reason", json_string(layout->rtn_reason.text));
}

void report_forecast(const MethodForecast *forecast)
{
    if (forecast->sequences == 0)
        return;
    g_autofree char *line = method_forecast_text(forecast);
    console_line("%s", line);
}

void report_json_forecast(json_t *report, const MethodForecast *forecast)
{
    if (forecast->sequences == 0)
        return;
    uint64_t disk = forecast->cost.disk + forecast->cost.staged;
    /* Work that is too slight to be timed has no forecast of its time. */
    json_t *seconds = forecast->seconds > 0 ? json_real(forecast->seconds) : json_null();
    json_object_set_new(report, "forecast",
                        json_pack("{sI so sI sI}", "sequences", (json_int_t)forecast->sequences,
                                  "seconds", seconds, "memory_bytes",
                                  (json_int_t)forecast->cost.memory, "disk_bytes",
                                  (json_int_t)disk));
}

void report_better(const Layout *layout, unsigned threads)
{
    double seconds;
    g_autofree char *command = job_better_command(layout, threads, &seconds);
    if (command)
        console_line("Better at this size, in %s: %s", forecast_duration(seconds).text, command);
}

static char *projector_file(const Layout *layout)
{
    g_autofree char *output = layout_output(layout);
    return job_projector_path(layout, output);
}

static void report_projector(const Layout *layout, bool spared)
{
    const Layout *projector = layout->projector;
    g_autofree char *file = projector_file(layout);
    if (spared)
        console_line("Projector: not written, since %s exists", file);
    else
        console_line("Projector as %s: %s (%" PRIu64 " bytes), in %s",
                     projector->preset->base->name, text_bytes(projector->bytes).text,
                     projector->bytes, file);
}

void report_summary(const Layout *layout, const ErrorStats *stats, bool projector_spared)
{
    Compression compression = layout_compression(layout);
    ShortText change =
        text_short("%.1fx %s", compression.factor, compression.grows ? "larger" : "smaller");
    if (compression.factor < 1.05)
        change = text_short("about the same size");
    /* A container that describes the whole model is known by its own name. */
    const Format *format = layout->target.format;
    const char *name = format->container->describes_model ? format->container->name : format->name;
    console_model(layout->catalog->model);
    report_loras(layout->catalog->model);
    console_line("%s as %s: %s (%" PRIu64 " bytes), %.2f bits per weight, %s",
                 layout_type_name(layout).text, name, text_bytes(layout->bytes).text, layout->bytes,
                 layout_bits_per_weight(layout), change.text);
    report_type_counts(layout);
    report_substitutions(layout);
    if (layout->mix_raised > 0)
        console_line("Mixed ratio %g%%: %zu of %zu matrices raised to %s%s, for %s",
                     100 * plan_mix_ratio(layout->plan), layout->mix_raised, layout->mix_candidates,
                     layout->mix_type->name, mix_falls_back(layout) ? " or its fallback" : "",
                     text_bytes(layout->mix_bytes).text);
    if (layout->projector)
        report_projector(layout, projector_spared);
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

static void add_json_scheme(json_t *tensor, const QuantScheme *scheme)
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

static json_t *tensors_json(const Layout *layout, const ErrorStats *stats)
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
            add_json_scheme(tensor, &stored->form->storage.scheme);
        report_json_prediction(tensor, layout, i);
        if (stats)
            report_json_error(tensor, &stats[i]);
        json_array_append_new(tensors, tensor);
    }
    return tensors;
}

static json_t *projector_json(const Layout *layout)
{
    const Layout *projector = layout->projector;
    g_autofree char *file = projector_file(layout);
    return json_pack("{so ss so so so}", "output", console_json_text(file), "type",
                     projector->preset->base->name, "bytes", json_bytes(projector->bytes),
                     "weights", json_bytes(projector->weights), "tensors",
                     tensors_json(projector, NULL));
}

json_t *report_json(const Layout *layout, const ErrorStats *stats)
{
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
    if (layout->projector)
        json_object_set_new(report, "mmproj", projector_json(layout));
    json_object_set_new(report, "tensors", tensors_json(layout, stats));
    return report;
}
