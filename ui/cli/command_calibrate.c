#include "calib/importance_matrix.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/meter.h"
#include "job/job.h"
#include "job/output/atomic_file.h"
#include "model/fetch.h"
#include "nn/matmul.h"

typedef struct {
    const Catalog *catalog;
    const char *output;
    size_t sequences, tokens;
    bool bf16;
    ImatrixCoverage coverage;
    GPtrArray *warnings;
} CalibrateResult;

static bool calibrate(CalibrateResult *result, const CalibrationRequest *request, bool replace,
                      GError **error)
{
    const Export *export = result->catalog->export;
    if (!calibration_check(export, error) ||
        !model_fetch(export->model, request->runtime.progress, error))
        return false;
    g_autoptr(Calibration) calibration = calibration_open(export, request, result->warnings, error);
    g_autoptr(GBytes) file = calibration ? imatrix_compute(calibration, error) : NULL;
    if (!file || !output_store(result->output, g_bytes_get_data(file, NULL), g_bytes_get_size(file),
                               replace, error))
        return false;
    result->sequences = calibration->sequences->count;
    result->tokens = result->sequences * calibration->sequences->length;
    result->bf16 = matmul_uses_bf16(&calibration->runtime);
    g_autoptr(Imatrix) written = imatrix_open(result->output, error);
    return written && imatrix_coverage(written, export, &result->coverage, error);
}

static json_t *coverage_json(const ImatrixCoverage *coverage)
{
    json_t *counts =
        json_pack("{sI sI sI sI}", "tensors", (json_int_t)coverage->tensors, "covered",
                  (json_int_t)coverage->covered, "columns", (json_int_t)coverage->columns,
                  "silent_columns", (json_int_t)coverage->silent);
    if (coverage->experts > 0) {
        json_object_set_new(counts, "expert_matrices", json_integer((json_int_t)coverage->experts));
        json_object_set_new(counts, "unreached_expert_matrices",
                            json_integer((json_int_t)coverage->unreached));
    }
    return counts;
}

static void print_json(const CalibrateResult *result, double seconds)
{
    json_t *report = json_pack(
        "{so so sI sI ss so sf}", "model", console_json_text(result->catalog->model->name),
        "output", console_json_text(result->output), "samples", (json_int_t)result->sequences,
        "tokens", (json_int_t)result->tokens, "precision", result->bf16 ? "bf16" : "float32",
        "coverage", coverage_json(&result->coverage), "seconds", seconds);
    console_json(console_json_warnings(report, result->warnings));
}

static void print_summary(const CalibrateResult *result, double seconds)
{
    const ImatrixCoverage *coverage = &result->coverage;
    console_model(result->catalog->model);
    console_line("Covers %zu of %zu matrices: those of every block", coverage->covered,
                 coverage->tensors);
    if (coverage->experts > 0)
        console_line("Reached %" G_GUINT64_FORMAT " of %" G_GUINT64_FORMAT " experts' matrices%s",
                     coverage->experts - coverage->unreached, coverage->experts,
                     coverage->unreached ? "; the others weigh all columns equally" : "");
    if (coverage->silent > 0)
        console_line("%" G_GUINT64_FORMAT " of their %" G_GUINT64_FORMAT
                     " columns had no input but 0; more varied text may reach them",
                     coverage->silent, coverage->columns);
    console_line("Wrote %s from %zu tokens in %s (%.0f tokens/s, in %s)", result->output,
                 result->tokens, text_duration(seconds).text, (double)result->tokens / seconds,
                 result->bf16 ? "BF16" : "float32");
    g_autofree char *model = text_shell_word(result->catalog->model->path);
    g_autofree char *output = text_shell_word(result->output);
    console_line("Use it: quantplan run %s --imatrix %s", model, output);
}

/* The export's own refusal would advise another format, which is no help here. */
static Catalog *open_catalog(const Plan *plan, GError **error)
{
    Catalog *catalog = catalog_open(plan, NULL, error);
    g_autoptr(Model) model = catalog ? NULL : model_open(plan_text(plan, OPTION_MODEL), NULL);
    if (model && model->config && model->architecture && !export_gguf_knows(model)) {
        g_clear_error(error);
        status_set(error, STATUS_FAILED,
                   "%s: calibration does not support model_type '%s'; make a GGUF and its "
                   "importance matrix with llama.cpp's tools",
                   model->path, model->architecture);
    }
    return catalog;
}

bool command_calibrate(const Arguments *arguments, GError **error)
{
    const char *output = plan_text(arguments->plan, OPTION_OUTPUT);
    bool replace = arguments->flags[FLAG_FORCE];
    if (!output || g_str_equal(output, "-"))
        return status_usage(error, "name the file to write, as in -o imatrix.gguf");
    g_autoptr(Plan) plan = plan_copy(arguments->plan);
    plan_put(plan, OPTION_MODEL, arguments->operands[0], ORIGIN_FLAG);
    plan_put(plan, OPTION_FORMAT, "gguf", ORIGIN_FLAG);
    meter_watch_hub(arguments);
    g_autoptr(Catalog) catalog = open_catalog(plan, error);
    if (!catalog || !job_spares_inputs(catalog->model, plan, NULL, output, error) ||
        !output_check(output, 0, replace, NULL, error))
        return false;

    g_autoptr(GPtrArray) warnings = warnings_new();
    warnings_copy(warnings, catalog->model->warnings);
    warnings_copy(warnings, catalog->export->warnings);
    console_warnings(warnings);
    g_autoptr(GPtrArray) later = warnings_new();
    CalibrateResult result = {.catalog = catalog, .output = output, .warnings = later};
    CalibrationRequest request =
        plan_calibration(plan, arguments->threads, meter_start(arguments, "Calibrating"));
    bool done = calibrate(&result, &request, replace, error);
    double seconds = meter_finish();
    console_warnings(later);
    warnings_copy(warnings, later);
    result.warnings = warnings;
    if (done && arguments->flags[FLAG_JSON])
        print_json(&result, seconds);
    else if (done && !arguments->flags[FLAG_QUIET])
        print_summary(&result, seconds);
    return done;
}
