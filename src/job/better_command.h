/* The command that would make a better file of the same size than the method auto does. */
#pragma once

#include "plan/layout/layout.h"

/* A new string, quoted for a shell, and the forecast_seconds of its calibration. NULL where the
 * plan names its method, or `--method best` would gain little, is refused or does not fit. */
char *better_command(const Layout *layout, unsigned threads, double *seconds);
