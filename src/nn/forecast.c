#include "nn/forecast.h"

#include "base/machine.h"
#include "nn/matmul.h"
#include "nn/pass.h"

#include <math.h>
#include <sys/statvfs.h>

/* Some seconds of one core's work. */
#define SLIGHT_OPERATIONS 3e11
/* A pass against the probe, for attention, the other row kernels and reading. */
#define PASS_SLOWNESS 1.15

enum { PROBE_ROWS = 512, PROBE_WIDTH = 1024, PROBE_TRIES = 3, PROGRAM_BYTES = 64 << 20 };

Forecast forecast_forward(const Network *network, size_t count, size_t length,
                          const Runtime *runtime)
{
    uint64_t largest = 0, cost = 0;
    for (size_t i = 0; i < network_calibrated_blocks(network); i++) {
        largest = MAX(largest, network->blocks[i].weight_count);
        cost += graph_cost(&network->blocks[i], length);
    }
    uint64_t resident = hidden_state_resident_bytes(network, count, length, runtime);
    uint64_t batch = MIN(runtime->batch, count) * length * pass_token_bytes(network, PASS_FORWARD);
    return (Forecast){
        .operations = 2.0 * (double)(count * length) * (double)cost,
        .memory = PROGRAM_BYTES + largest * sizeof(float) + resident + batch,
        .disk = hidden_state_bytes(network, count, length) - resident,
    };
}

void forecast_add_activations(Forecast *forecast, size_t count, size_t length, size_t width,
                              const Runtime *runtime)
{
    size_t resident = activations_resident(count, length, width, runtime);
    forecast->memory += resident * length * width * sizeof(float);
    forecast->disk += (count - resident) * length * width * sizeof(float);
}

/* Operations a second, with a tile for each thread. */
static bool probe(const Runtime *runtime, double *rate, GError **error)
{
    unsigned processors = machine_threads();
    size_t rows = (size_t)PROBE_ROWS * MIN(runtime->threads, processors);
    g_autofree float *values = runtime_floats((2 * rows + PROBE_WIDTH) * PROBE_WIDTH, error);
    if (!values)
        return false;
    Matmul product = {.rows = rows,
                      .depth = PROBE_WIDTH,
                      .columns = PROBE_WIDTH,
                      .left = {values + rows * PROBE_WIDTH, PROBE_WIDTH, false},
                      .right = {values + 2 * rows * PROBE_WIDTH, PROBE_WIDTH, true},
                      .result = values,
                      .stride = PROBE_WIDTH};
    gint64 quickest = G_MAXINT64;
    for (int i = 0; i < PROBE_TRIES; i++) {
        gint64 started = g_get_monotonic_time();
        if (!matmul(runtime, &product, error))
            return false;
        gint64 taken = g_get_monotonic_time() - started;
        quickest = CLAMP(taken, 1, quickest);
    }
    *rate = 2.0 * (double)rows * PROBE_WIDTH * PROBE_WIDTH * G_USEC_PER_SEC / (double)quickest;
    return true;
}

bool forecast_seconds(const Forecast *forecast, const Runtime *runtime, double *seconds,
                      GError **error)
{
    double rate;
    *seconds = 0;
    if (forecast->operations < SLIGHT_OPERATIONS)
        return true;
    if (!probe(runtime, &rate, error))
        return false;
    *seconds = PASS_SLOWNESS * forecast->operations / rate;
    return true;
}

ShortText forecast_duration(double seconds)
{
    if (seconds == 0)
        return text_short("a few seconds");
    if (seconds < 90)
        return text_short("about %.0f s", ceil(seconds));
    if (seconds < 90 * 60)
        return text_short("about %.0f min", seconds / 60);
    return text_short("about %.1f h", seconds / 3600);
}

char *forecast_text(const Forecast *forecast, const char *what, double seconds)
{
    uint64_t bytes = forecast->disk + forecast->staged;
    ShortText disk = bytes ? text_short("%s of", text_bytes(bytes).text) : text_short("no");
    return g_strdup_printf("%s takes %s, with %s of memory and %s temporary files", what,
                           forecast_duration(seconds).text, text_bytes(forecast->memory).text,
                           disk.text);
}

bool forecast_check(const Forecast *forecast, const char *what, GError **error)
{
    uint64_t memory = machine_free_memory();
    if (forecast->memory > memory)
        return status_fail(
            error,
            "%s needs %s of memory, and this process may use %s of what is free; lower "
            "--memory, --batch-size or --samples, close other programs, or use --method rtn",
            what, text_bytes(forecast->memory).text, text_bytes(memory).text);
    /* A folder that cannot be asked fails when it is written to, with the system's reason. Some
     * network file systems report no size at all. */
    struct statvfs disk;
    if (statvfs(g_get_tmp_dir(), &disk) != 0 || disk.f_blocks == 0)
        return true;
    uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    return forecast->disk <= available ||
           status_fail(error,
                       "%s needs %s of temporary files, and the disk of %s has %s free; set TMPDIR "
                       "to another folder, raise --memory or lower --samples",
                       what, text_bytes(forecast->disk).text, g_get_tmp_dir(),
                       text_bytes(available).text);
}

bool forecast_tell(const Forecast *forecast, const char *what, const Runtime *runtime,
                   GError **error)
{
    bool is_slight = forecast->operations < SLIGHT_OPERATIONS;
    if (runtime->brief && !is_slight)
        return status_cancel(error);
    if (!forecast_check(forecast, what, error))
        return false;
    if (is_slight || runtime->announced || !runtime->progress->tell)
        return true;
    double seconds;
    if (!forecast_seconds(forecast, runtime, &seconds, error))
        return false;
    g_autofree char *line = forecast_text(forecast, what, seconds);
    progress_tell(runtime->progress, line);
    return true;
}
