#include "runtime/forecast.h"

#include "runtime/forward.h"
#include "runtime/matmul.h"

/* Some seconds of one core's work. */
#define SLIGHT_OPERATIONS 3e11
/* A pass against the probe, for attention, the other row kernels and reading. */
#define PASS_SLOWNESS 1.15

/* With a state, for each token: it decays, recalls, learns and answers. */
enum { RECURRENCE_PRODUCTS = 4 };
enum { PROBE_ROWS = 512, PROBE_WIDTH = 1024, PROBE_TRIES = 3, PROGRAM_BYTES = 64 << 20 };

Forecast forecast_carried(const Network *network, size_t count, size_t length,
                          const Runtime *runtime)
{
    uint64_t bytes = count * length * carried_stream_floats(network) * sizeof(float);
    uint64_t resident = MIN(bytes, runtime->memory);
    return (Forecast){.memory = resident, .disk = bytes - resident};
}

Forecast forecast_forward(const Network *network, size_t count, size_t length,
                          const Runtime *runtime)
{
    uint64_t largest = 0, mixing = 0;
    for (size_t i = 0; i < network->block_count; i++) {
        const BlockShape *shape = &network->blocks[i].shape;
        largest = MAX(largest, network->blocks[i].weight_count);
        mixing += block_mixed_width(network, shape) *
                  (shape->recurrent ? RECURRENCE_PRODUCTS * shape->head_width : length);
    }
    uint64_t sequence_bytes = length * network->width * sizeof(float);
    size_t resident = streams_resident(count, length, network->width, runtime);
    Forecast carried = forecast_carried(network, count, length, runtime);
    return (Forecast){
        .operations = 2.0 * (double)(count * length) * (double)(network->block_weights + mixing),
        .memory = PROGRAM_BYTES + largest * sizeof(float) + resident * sequence_bytes +
                  carried.memory + MIN(runtime->batch, count) * length * batch_token_bytes(network),
        .disk = (count - resident) * sequence_bytes + carried.disk,
    };
}

/* Operations a second, with a tile for each thread. */
static bool probe(const Runtime *runtime, double *rate, GError **error)
{
    size_t rows = (size_t)PROBE_ROWS * MIN(runtime->threads, g_get_num_processors());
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

bool forecast_tell(const Forecast *forecast, const char *what, const Runtime *runtime,
                   GError **error)
{
    double rate;
    if (forecast->operations < SLIGHT_OPERATIONS)
        return true;
    if (runtime->brief)
        return status_cancel(error);
    if (!runtime->progress->tell)
        return true;
    if (!probe(runtime, &rate, error))
        return false;
    ShortText disk =
        forecast->disk ? text_short("%s of", text_bytes(forecast->disk).text) : text_short("no");
    g_autofree char *line =
        g_strdup_printf("%s takes about %s, with %s of memory and %s temporary files", what,
                        text_duration(PASS_SLOWNESS * forecast->operations / rate).text,
                        text_bytes(forecast->memory).text, disk.text);
    progress_tell(runtime->progress, line);
    return true;
}
