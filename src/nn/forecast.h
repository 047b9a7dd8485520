/* What running a model will cost, to be said before it starts. */
#pragma once

#include "base/text.h"
#include "nn/network.h"
#include "nn/runtime.h"

typedef struct {
    double operations; /* multiplications and additions in matrix products */
    uint64_t memory;
    uint64_t disk;   /* in TMPDIR */
    uint64_t staged; /* beside the output, for resuming: checkpoints, and the codes so far */
} Forecast;

/* Of forward_run. A caller adds its own work to it. */
Forecast forecast_forward(const Network *network, size_t count, size_t length,
                          const Runtime *runtime);
/* Adds the memory and the disk of one more set of Activations. */
void forecast_add_activations(Forecast *forecast, size_t count, size_t length, size_t width,
                              const Runtime *runtime);

/* Times a product to tell how long the work takes; 0 for work of a few seconds at most. */
bool forecast_seconds(const Forecast *forecast, const Runtime *runtime, double *seconds,
                      GError **error);
/* "about 12 min", for the result of forecast_seconds. */
ShortText forecast_duration(double seconds);
/* "WHAT takes about ...", with the memory and the disk, as a new string. */
char *forecast_text(const Forecast *forecast, const char *what, double seconds);

/* Refuses work that this machine's memory or TMPDIR cannot hold. */
bool forecast_check(const Forecast *forecast, const char *what, GError **error);

/* Checks the forecast, and tells it to the progress unless the work is slight or the runtime is
 * `announced`. A brief runtime fails instead of telling. */
bool forecast_tell(const Forecast *forecast, const char *what, const Runtime *runtime,
                   GError **error);
