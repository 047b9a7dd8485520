#include "base/path.h"
#include "calib/data/corpus.h"
#include "cli/batch.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/meter.h"
#include "cli/report.h"
#include "eval/compare.h"
#include "eval/kld.h"
#include "job/method_run.h"
#include "job/quick_kld.h"
#include "model/fetch.h"
#include "model/lora/lora.h"
#include "nn/matmul.h"
#include "plan/config/manifest.h"

/* Unless --samples says otherwise. */
enum { MAX_WINDOWS = 1024 };

typedef struct {
    Model *original, *other;
    Batch batch; /* for a manifest, with the next */
    MethodRun method_run;
    Comparison *comparison;
    GPtrArray *warnings;

    /* With --text. */
    Export *export;
    KldBaseline *baseline;
    KldResult divergence;
    bool bf16;
} CompareRun;

static void compare_run_clear(CompareRun *run)
{
    kld_baseline_free(run->baseline);
    export_free(run->export);
    comparison_free(run->comparison);
    model_free(run->other);
    method_run_clear(&run->method_run);
    batch_clear(&run->batch);
    model_free(run->original);
    g_ptr_array_unref(run->warnings);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CompareRun, compare_run_clear)

static json_t *divergence_json(const CompareRun *run)
{
    const KldResult *divergence = &run->divergence;
    json_t *report = json_object();
    if (divergence->pooled)
        json_object_update_new(report,
                               json_pack("{sf sf sf}", "embedding_cosine", divergence->cosine,
                                         "embedding_cosine_error", divergence->cosine_error,
                                         "embedding_cosine_min", divergence->cosine_min));
    if (divergence->tokens > 0)
        json_object_update_new(
            report, json_pack("{sf sf sf so so sI}", "kld", divergence->kld, "kld_error",
                              divergence->kld_error, "same_top", divergence->same_top, "perplexity",
                              console_json_number(divergence->perplexity), "other_perplexity",
                              console_json_number(divergence->other_perplexity), "tokens",
                              (json_int_t)divergence->tokens));
    json_object_update_new(report, json_pack("{sI ss}", "windows", (json_int_t)divergence->windows,
                                             "precision", run->bf16 ? "bf16" : "float32"));
    return report;
}

static void print_json(const CompareRun *run)
{
    const Comparison *comparison = run->comparison;
    json_t *tensors = json_array();
    for (size_t i = 0; i < comparison->tensor_count; i++) {
        const ComparedTensor *compared = &comparison->tensors[i];
        json_t *tensor = json_pack("{ss so ss}", "name", compared->name, "shape",
                                   console_json_shape(&compared->other->shape), "type",
                                   compared->other->stored_type->name);
        report_json_error(tensor, &comparison->stats[i]);
        json_array_append_new(tensors, tensor);
    }
    json_t *report = console_json_warnings(json_pack("{so}", "tensors", tensors), run->warnings);
    report_json_mean_error(report, comparison->stats, comparison->tensor_count);
    if (run->baseline)
        json_object_update_new(report, divergence_json(run));
    console_json(report);
}

static void print_table(const Comparison *comparison)
{
    static const char *const headings[] = {"Tensor",   "Type",    ">Error", ">RMSE",
                                           ">Largest", ">Cosine", NULL};
    Table *table = table_new(headings);
    for (size_t i = 0; i < comparison->tensor_count; i++) {
        const ErrorStats *stats = &comparison->stats[i];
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

static void print_divergence(const KldResult *divergence)
{
    double cosine = divergence->cosine;
    if (divergence->pooled)
        console_line(
            "Cosine to the original's embeddings: %s +/- %s, at least %s, over %zu window%s",
            cosine_text(cosine).text, cosine_text_like(divergence->cosine_error, cosine).text,
            cosine_text_like(divergence->cosine_min, cosine).text, divergence->windows,
            text_plural(divergence->windows));
    if (divergence->tokens == 0)
        return;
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

static bool open_both(CompareRun *run, const Arguments *arguments, GError **error)
{
    const char *model = arguments->operands[0], *other = arguments->operands[1];
    meter_watch_hub(arguments);
    run->original = model_open(model, error);
    if (!run->original || !lora_merge_in_folder(run->original, NULL, 0, error))
        return false;
    if (manifest_is(other))
        return batch_open_manifest(&run->batch, other, model, arguments, error);
    console_warnings(run->original->warnings);
    run->other = model_open(other, error);
    if (!run->other || !lora_merge_in_folder(run->other, NULL, 0, error))
        return false;
    console_warnings(run->other->warnings);
    return true;
}

/* A written model does not say what it was calibrated on, and by default that is the start of the
 * built-in text. So only the windows after those are scored. */
static Sequences *read_held_out(const Export *export, size_t max_count, bool stated,
                                GPtrArray *warnings, GError **error)
{
    g_autoptr(Sequences) all =
        corpus_read_some(export, NULL, CORPUS_SAMPLES + max_count, warnings, error);
    if (!all)
        return NULL;
    if (all->count <= CORPUS_SAMPLES) {
        status_set(error, STATUS_FAILED,
                   "%s: calibration reads all of it in this model's tokens; give --text a file",
                   CORPUS_DEFAULT_NAME);
        return NULL;
    }
    size_t count = all->count - CORPUS_SAMPLES;
    if (stated && count < max_count)
        warnings_add(warnings, "short-calibration",
                     "%s: has only %zu window%s that calibration does not read, not %zu; give "
                     "--text a file, or lower --samples",
                     CORPUS_DEFAULT_NAME, count, text_plural(count), max_count);
    return sequences_last(all, count);
}

static bool read_text(CompareRun *run, const Arguments *arguments, GError **error)
{
    const char *text = arguments->flags[FLAG_TEXT];
    const char *path = corpus_path(text);
    if (!calibration_check_kind(run->original, error))
        return false;
    run->export = export_gguf(run->original, error);
    run->baseline = run->export ? kld_baseline_new(run->export, error) : NULL;
    if (!run->baseline)
        return false;
    const Network *network = run->baseline->network;
    if (network->pooling && !network->bidirectional)
        warnings_add(run->warnings, "pooled-model",
                     "%s: is an embedding model or a classifier, so go by the cosine; the KL "
                     "divergence is that of next-token logits, which it does not use",
                     run->original->path);
    bool stated = plan_text(arguments->plan, OPTION_SAMPLES);
    size_t limit = stated ? plan_calibration(arguments->plan, 0, NULL).samples : MAX_WINDOWS;
    Sequences *sequences;
    if (!path)
        sequences = read_held_out(run->export, limit, stated, run->warnings, error);
    else if (stated)
        sequences = corpus_read(run->export, path, limit, run->warnings, error);
    else
        sequences = corpus_read_some(run->export, path, limit, run->warnings, error);
    run->baseline->sequences = sequences;
    if (sequences && !stated && sequences->count == limit)
        warnings_add(run->warnings, "windows-limited",
                     "%s: only its first %d windows are scored; --samples sets another number",
                     text, MAX_WINDOWS);
    return sequences != NULL;
}

static bool gather_other(CompareRun *run, const Arguments *arguments, Progress *progress,
                         GError **error)
{
    if (run->other)
        return model_fetch(run->other, progress, error);
    Job job = {.threads = arguments->threads, .progress = progress, .warnings = run->warnings};
    run->other = method_run_outcome(&run->method_run, &job, run->batch.layout,
                                    arguments->operands[1], error);
    return run->other != NULL;
}

static bool calibration_reads(const Layout *layout, const char *path)
{
    CalibrationRequest request = plan_calibration(layout->plan, 0, NULL);
    if (!path || !request.text)
        return path == request.text && request.samples > CORPUS_SAMPLES;
    return path_is_same(path, request.text);
}

static void warn_of_calibration_overlap(const CompareRun *run, const char *text)
{
    const Layout *layout = run->batch.layout;
    if (layout && layout_calibrates(layout) && calibration_reads(layout, corpus_path(text)))
        warnings_add(run->warnings, "scored-on-calibration",
                     "calibration read the same text, which flatters the result; score on another");
    quick_kld_warn_of_activations(layout, run->other, run->warnings);
}

/* The text comes first, since a mistake in it should not wait for a download or a calibration. */
static bool compare(CompareRun *run, const Arguments *arguments, Progress *progress, GError **error)
{
    if ((arguments->flags[FLAG_TEXT] && !read_text(run, arguments, error)) ||
        !model_fetch(run->original, progress, error) ||
        !gather_other(run, arguments, progress, error))
        return false;
    run->comparison =
        compare_models(run->original, run->other, arguments->threads, progress, error);
    if (!run->comparison)
        return false;
    warnings_copy(run->warnings, run->comparison->warnings);
    if (run->baseline)
        warn_of_calibration_overlap(run, arguments->flags[FLAG_TEXT]);
    Runtime runtime = plan_calibration(arguments->plan, arguments->threads, progress).runtime;
    run->bf16 = run->baseline && matmul_uses_bf16(&runtime);
    return !run->baseline ||
           kld_measure(run->baseline, run->other, &runtime, &run->divergence, error);
}

static void print_summary(const CompareRun *run)
{
    const Layout *layout = run->batch.layout;
    console_model(run->original);
    if (layout)
        console_line("%s: %s as %s, %s if it were written", run->other->path,
                     layout_type_name(layout).text, layout->target.format->name,
                     text_bytes(layout->bytes).text);
    else
        console_line("%s: mostly %s, %s of tensors", run->other->path,
                     model_main_stored_type(run->other)->name,
                     text_bytes(run->other->weight_bytes).text);
    report_mean_error(run->comparison->stats, run->comparison->tensor_count);
    if (run->baseline)
        print_divergence(&run->divergence);
}

bool command_compare(const Arguments *arguments, GError **error)
{
    g_auto(CompareRun) run = {.warnings = warnings_new()};
    if (!check_flags(arguments, error) || !open_both(&run, arguments, error))
        return false;
    bool done = compare(&run, arguments, meter_start(arguments, "Comparing"), error);
    meter_finish();
    console_warnings(run.warnings);
    if (!done)
        return false;
    if (run.batch.warnings)
        warnings_copy(run.warnings, run.batch.warnings);

    if (arguments->flags[FLAG_JSON]) {
        print_json(&run);
        return true;
    }
    if (!arguments->flags[FLAG_QUIET] && (!run.baseline || arguments->flags[FLAG_VERBOSE]))
        print_table(run.comparison);
    print_summary(&run);
    return true;
}
