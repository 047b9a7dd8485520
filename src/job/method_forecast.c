#include "job/method_forecast.h"

#include "calib/data/corpus.h"
#include "calib/sensitivity/sensitivity.h"
#include "job/output/paths.h"
#include "job/output/staging.h"
#include "nn/backward.h"
#include "nn/generate.h"

/* A checkpoint is written in full before it replaces the last one. */
enum { CHECKPOINT_COPIES = 2 };

static bool writes_own_text(const CalibrationRequest *request)
{
    return g_strcmp0(request->text, CALIBRATION_SELF) == 0;
}

/* A text may hold fewer sequences than were asked for. A pipe is not asked, since that may wait. */
static size_t count_sequences(const Export *export, const CalibrationRequest *request)
{
    bool may_be_short = request->samples > CORPUS_SAMPLES;
    if (request->text)
        may_be_short = g_file_test(request->text, G_FILE_TEST_IS_REGULAR | G_FILE_TEST_IS_DIR);
    if (!may_be_short || writes_own_text(request))
        return request->samples;
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(Sequences) sequences =
        corpus_read_some(export, request->text, request->samples, warnings, NULL);
    return sequences ? sequences->count : request->samples;
}

/* Work that follows other work reuses its memory and its TMPDIR. */
static void add_step(Forecast *total, Forecast step)
{
    total->operations += step.operations;
    total->memory = MAX(total->memory, step.memory);
    total->disk = MAX(total->disk, step.disk);
    total->staged += step.staged;
}

static Forecast forecast_output(const Layout *layout, const Calibration *calibration)
{
    const Sequences *sequences = calibration->sequences;
    Forecast total = {0};
    /* Each pass leaves a checkpoint of its hidden states. */
    unsigned sets = 0;
    if (layout_has_importance(layout)) {
        total = calibration_forecast(calibration);
        sets++;
    }
    Forecast refining;
    MethodTarget target = layout_method_target(layout);
    if (layout_refines(layout) && refine_forecast(&target, calibration, &refining, NULL)) {
        add_step(&total, refining);
        sets += layout->method->hidden_states + layout->static_activations;
    }
    g_free(target.storages);
    total.staged += CHECKPOINT_COPIES * sets *
                    hidden_state_bytes(calibration->network, sequences->count, sequences->length);
    return total;
}

/* Adds the cost of the outputs that share the catalog of `first`, which calibrates. False if the
 * model turns out not to support calibration. */
static bool add_catalog(MethodForecast *forecast, const Job *job, const JobOutput *first,
                        const CalibrationRequest *request, bool sensitivity)
{
    const Layout *layout = first->layout;
    g_autoptr(Export) converted = NULL;
    g_autoptr(Network) opened = NULL;
    if (!layout->catalog->network) {
        converted = calibration_export(layout->catalog->model, NULL);
        opened = converted ? calibration_network(converted, NULL) : NULL;
    }
    Network *network = opened ? opened : layout->catalog->network;
    if (!network)
        return false;

    size_t own =
        method_generated_samples(layout->method, plan_effort(layout->plan), request->samples);
    if (network->bidirectional)
        own = 0;
    Sequences sequences = {.count = count_sequences(network->export, request) + own,
                           .length = CORPUS_LENGTH};
    Calibration calibration = {network, &sequences, .runtime = request->runtime};
    forecast->sequences = MAX(forecast->sequences, sequences.count);
    size_t generated = writes_own_text(request) ? sequences.count : own;
    forecast->cost.operations += generate_forecast(network, generated, CORPUS_LENGTH, 1).operations;
    if (sensitivity)
        add_step(&forecast->cost,
                 backward_forecast(network, MIN(sequences.count, SENSITIVITY_SEQUENCES),
                                   CORPUS_LENGTH, &request->runtime));
    /* One importance matrix serves them all, but each is refined for itself. */
    const JobOutput *end = job->outputs + job->count;
    for (const JobOutput *output = first;
         output < end && output->layout->catalog == layout->catalog; output++)
        if (output == first || layout_refines(output->layout))
            add_step(&forecast->cost, forecast_output(output->layout, &calibration));
    return true;
}

MethodForecast method_forecast(const Job *job, bool sensitivity)
{
    MethodForecast forecast = {0};
    Progress progress = {0};
    CalibrationRequest request;
    const Catalog *counted = NULL;
    for (const JobOutput *output = job->outputs; output < job->outputs + job->count; output++) {
        if (output->layout->catalog == counted || !layout_calibrates(output->layout))
            continue;
        counted = output->layout->catalog;
        request = layout_calibration(output->layout, job->threads, &progress);
        if (!add_catalog(&forecast, job, output, &request, sensitivity))
            return (MethodForecast){0};
    }
    if (!counted || !forecast_seconds(&forecast.cost, &request.runtime, &forecast.seconds, NULL))
        return (MethodForecast){0};
    return forecast;
}

char *method_forecast_text(const MethodForecast *forecast)
{
    return forecast_text(&forecast->cost, calibration_activity(forecast->sequences).text,
                         forecast->seconds);
}

static bool shares_disk_with_tmpdir(const char *path)
{
    struct stat own, temporary;
    g_autofree char *folder = g_canonicalize_filename(path, NULL);
    while (stat(folder, &own) != 0) {
        char *parent = g_path_get_dirname(folder);
        g_free(folder);
        folder = parent;
    }
    return stat(g_get_tmp_dir(), &temporary) == 0 && own.st_dev == temporary.st_dev;
}

bool method_forecast_check(const MethodForecast *forecast, const Job *job, GError **error)
{
    if (forecast->sequences == 0)
        return true;
    ShortText what = calibration_activity(forecast->sequences);
    if (!forecast_check(&forecast->cost, what.text, error))
        return false;

    /* The outputs share a disk, as a rule. An unfinished run has taken some of the room already. */
    uint64_t output_bytes = 0, taken = 0, free_bytes = 0;
    g_autofree char *path = NULL;
    for (const JobOutput *output = job->outputs; output < job->outputs + job->count; output++) {
        g_free(path);
        path = output->path ? g_strdup(output->path) : layout_output(output->layout);
        g_autoptr(OutputPaths) paths = paths_new(output->layout, path, job_part(job, output));
        /* An output that cannot be written at all is the job's to refuse. */
        if (!paths_check_room(paths, &free_bytes, NULL))
            return true;
        output_bytes += paths->bytes;
        taken += staging_bytes(paths->staging);
    }
    uint64_t temporary = forecast->cost.staged;
    if (shares_disk_with_tmpdir(path))
        temporary += forecast->cost.disk;
    /* Some network file systems report no size at all. */
    if (free_bytes == 0 || output_bytes + temporary <= free_bytes + taken)
        return true;
    return status_fail(error,
                       "%s: needs %s, and %s more while it calibrates, but the disk has %s free; "
                       "make space, write elsewhere, lower --samples or use --method rtn",
                       path, text_bytes(output_bytes).text, text_bytes(temporary).text,
                       text_bytes(free_bytes).text);
}
