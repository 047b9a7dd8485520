/* What running a model will cost, to be said before it starts. */
#pragma once

#include "runtime/network.h"
#include "runtime/runtime.h"

typedef struct {
    double operations; /* multiplications and additions in matrix products */
    uint64_t memory, disk;
} Forecast;

/* Of forward_run. A caller adds its own work to it. */
Forecast forecast_forward(const Network *network, size_t count, size_t length,
                          const Runtime *runtime);
/* Its part for what passes between blocks besides the residual. */
Forecast forecast_carried(const Network *network, size_t count, size_t length,
                          const Runtime *runtime);

/* Unless the work is slight, times a product, and tells the progress "WHAT takes about ...".
 * A brief runtime fails instead. */
bool forecast_tell(const Forecast *forecast, const char *what, const Runtime *runtime,
                   GError **error);
