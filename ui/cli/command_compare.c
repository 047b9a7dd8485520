#include "base/path.h"
#include "calib/data/corpus.h"
#include "cli/batch.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/meter.h"
#include "cli/report.h"
#include "eval/compare.h"
#include "eval/kld.h"
#include "export/gguf/task.h"
#include "job/method_run.h"
#include "job/quick_kld.h"
#include "model/fetch.h"
#include "model/lora/lora.h"
#include "nn/matmul.h"
#include "plan/config/manifest.h"

/* Unless --samples says otherwise. */
enum { MOST_WINDOWS = 1024 };

typedef struct {
    Model *original, *other;
    Batch batch; /* for a manifest, with the next */
    Treatment treatment;
    Comparison *comparison;
    GPtrArray *warnings;

    /* With --text. */
    Export *export;
    Baseline *baseline;
    Divergence divergence;
    bool bf16;
} Pairing;

static void pairing_clear(Pairing *pairing)
{
    baseline_free(pairing->baseline);
    export_free(pairing->export);
    comparison_free(pairing->comparison);
    model_free(pairing->other);
    treatment_clear(&pairing->treatment);
    batch_clear(&pairing->batch);
    model_free(pairing->original);
    g_ptr_array_unref(pairing->warnings);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pairing, pairing_clear)

static json_t *divergence_json(const Pairing *pairing)
{
    const Divergence *divergence = &pairing->divergence;
    return json_pack("{sf sf sf so so sI sI ss}", "kld", divergence->kld, "kld_error",
                     divergence->kld_error, "same_top", divergence->same_top, "perplexity",
                     console_json_number(divergence->perplexity), "other_perplexity",
                     console_json_number(divergence->other_perplexity), "windows",
                     (json_int_t)divergence->windows, "tokens", (json_int_t)divergence->tokens,
                     "precision", pairing->bf16 ? "bf16" : "float32");
}

static void print_json(const Pairing *pairing)
{
    const Comparison *comparison = pairing->comparison;
    json_t *tensors = json_array();
    for (size_t i = 0; i < comparison->tensor_count; i++) {
        const ComparedTensor *compared = &comparison->tensors[i];
        json_t *tensor = json_pack("{ss so ss}", "name", compared->name, "shape",
                                   console_json_shape(&compared->other->shape), "type",
                                   compared->other->stored_type->name);
        report_json_error(tensor, &comparison->stats[i]);
        json_array_append_new(tensors, tensor);
    }
    json_t *report =
        json_pack("{so so}", "tensors", tensors, "warnings", console_json_texts(pairing->warnings));
    report_json_mean_error(report, comparison->stats, comparison->tensor_count);
    if (pairing->baseline)
        json_object_update_new(report, divergence_json(pairing));
    console_json(report);
}

static void print_table(const Comparison *comparison)
{
    static const char *const headings[] = {"Tensor",   "Type",    ">Error", ">RMSE",
                                           ">Largest", ">Cosine", NULL};
    Table *table = table_new(headings);
    for (size_t i = 0; i < comparison->tensor_count; i++) {
        const Stats *stats = &comparison->stats[i];
        table_add(table, comparison->tensors[i].name);
        table_add(table, comparison->tensors[i].other->stored_type->name);
        table_add(table, nmse_text(stats_nmse(stats)).text);
        table_add(table, text_short("%.3g", stats_rmse(stats)).text);
        table_add(table, text_short("%.3g", (double)stats->peak_error).text);
        table_add(table, text_short("%.5f", stats_cosine(stats)).text);
    }
    table_print(table);
    console_line("%s", "");
}

static void print_divergence(const Divergence *divergence)
{
    console_line("KL divergence: %s +/- %s, over %zu tokens in %zu window%s",
                 kld_text(divergence->kld).text, kld_error_text(divergence).text,
                 divergence->tokens, divergence->windows, text_plural(divergence->windows));
    console_line("Same top token: %.1f%%", 100 * divergence->same_top);
    console_line("Perplexity: from %.5g to %.5g (%+.2f%%)", divergence->perplexity,
                 divergence->other_perplexity,
                 100 * (divergence->other_perplexity / divergence->perplexity - 1));
}

static bool check_flags(const Arguments *arguments, GError **error)
{
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        if (plan_text(arguments->plan, option) && !arguments->flags[FLAG_TEXT])
            return status_usage(error, "--%s applies to compare only with --text FILE",
                                options[option].name);
    if (manifest_is(arguments->operands[0]))
        return status_usage(error, "%s: name the model first, and the manifest second",
                            arguments->operands[0]);
    return true;
}

static bool open_both(Pairing *pairing, const Arguments *arguments, GError **error)
{
    const char *model = arguments->operands[0], *other = arguments->operands[1];
    meter_watch_hub(arguments);
    pairing->original = model_open(model, error);
    if (!pairing->original || !lora_merge_in_folder(pairing->original, NULL, 0, error))
        return false;
    if (manifest_is(other))
        return batch_open_manifest(&pairing->batch, other, model, arguments, error);
    console_warnings(pairing->original->warnings);
    pairing->other = model_open(other, error);
    if (!pairing->other || !lora_merge_in_folder(pairing->other, NULL, 0, error))
        return false;
    console_warnings(pairing->other->warnings);
    return true;
}

static bool read_text(Pairing *pairing, const Arguments *arguments, GError **error)
{
    const char *text = arguments->flags[FLAG_TEXT];
    const char *path = corpus_path(text);
    if (!calibration_check_kind(pairing->original, error) ||
        !(pairing->export = export_gguf(pairing->original, error)) ||
        !(pairing->baseline = baseline_new(pairing->export, error)))
        return false;
    if (task_is_pooled(pairing->export->metadata))
        warnings_add(pairing->warnings,
                     "%s: is an embedding model or a reranker; the KL divergence is that of its "
                     "next-token logits, which only stand in for its results",
                     pairing->original->path);
    bool stated = plan_text(arguments->plan, OPTION_SAMPLES);
    size_t most = stated ? plan_calibration(arguments->plan, 0, NULL).samples : MOST_WINDOWS;
    Sequences *sequences = pairing->baseline->sequences = (stated ? corpus_read : corpus_read_some)(
        pairing->export, path, most, pairing->warnings, error);
    if (sequences && !stated && sequences->count == most)
        warnings_add(pairing->warnings,
                     "%s: only its first %d windows are scored; --samples sets another number",
                     text, MOST_WINDOWS);
    return sequences != NULL;
}

static bool gather_other(Pairing *pairing, const Arguments *arguments, Progress *progress,
                         GError **error)
{
    if (pairing->other)
        return model_fetch(pairing->other, progress, error);
    Job job = {.layout = pairing->batch.layout,
               .threads = arguments->threads,
               .progress = progress,
               .warnings = pairing->warnings};
    pairing->other = treatment_outcome(&pairing->treatment, &job, arguments->operands[1], error);
    return pairing->other != NULL;
}

static bool is_same_text(const char *path, const char *other)
{
    if (!path || !other)
        return path == other;
    g_autofree char *whole = path_absolute(path), *other_whole = path_absolute(other);
    return g_str_equal(whole, other_whole);
}

static void warn_of_flattery(const Pairing *pairing, const char *text)
{
    const Layout *layout = pairing->batch.layout;
    if (layout && layout->calibrates &&
        is_same_text(corpus_path(text), plan_calibration(layout->plan, 0, NULL).text))
        warnings_add(pairing->warnings, "calibration read the same text, which flatters the "
                                        "figures; score on another");
    trial_warn_of_activations(layout, pairing->other, pairing->warnings);
}

/* The text comes first, since a mistake in it should not wait for a download or a calibration. */
static bool compare(Pairing *pairing, const Arguments *arguments, Progress *progress,
                    GError **error)
{
    if ((arguments->flags[FLAG_TEXT] && !read_text(pairing, arguments, error)) ||
        !model_fetch(pairing->original, progress, error) ||
        !gather_other(pairing, arguments, progress, error) ||
        !(pairing->comparison = compare_models(pairing->original, pairing->other,
                                               arguments->threads, progress, error)))
        return false;
    warnings_copy(pairing->warnings, pairing->comparison->warnings);
    if (pairing->baseline)
        warn_of_flattery(pairing, arguments->flags[FLAG_TEXT]);
    Runtime runtime = plan_calibration(arguments->plan, arguments->threads, progress).runtime;
    pairing->bf16 = pairing->baseline && matmul_uses_bf16(&runtime);
    return !pairing->baseline || divergence_measure(pairing->baseline, pairing->other, &runtime,
                                                    &pairing->divergence, error);
}

static void print_summary(const Pairing *pairing)
{
    const Layout *layout = pairing->batch.layout;
    console_model(pairing->original);
    if (layout)
        console_line("%s: %s as %s, %s if it were written", pairing->other->path,
                     layout_type_name(layout).text, layout->target.format->name,
                     text_bytes(layout->bytes).text);
    else
        console_model(pairing->other);
    report_mean_error(pairing->comparison->stats, pairing->comparison->tensor_count);
    if (pairing->baseline)
        print_divergence(&pairing->divergence);
}

bool command_compare(const Arguments *arguments, GError **error)
{
    g_auto(Pairing) pairing = {.warnings = warnings_new()};
    if (!check_flags(arguments, error) || !open_both(&pairing, arguments, error))
        return false;
    bool done = compare(&pairing, arguments, meter_start(arguments, "Comparing"), error);
    meter_finish();
    console_warnings(pairing.warnings);
    if (!done)
        return false;
    if (pairing.batch.warnings)
        warnings_copy(pairing.warnings, pairing.batch.warnings);

    if (arguments->flags[FLAG_JSON]) {
        print_json(&pairing);
        return true;
    }
    if (!arguments->flags[FLAG_QUIET] && (!pairing.baseline || arguments->flags[FLAG_VERBOSE]))
        print_table(pairing.comparison);
    print_summary(&pairing);
    return true;
}
