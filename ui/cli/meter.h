/* Shows a batch command's progress on standard error, and stops it cleanly on a signal. */
#pragma once

#include "base/progress.h"
#include "cli/arguments.h"

/* One at a time. The result stays valid until meter_finish. */
Progress *meter_start(const Arguments *arguments, const char *activity);

/* Shows the downloads that making a plan may need. */
void meter_watch_hub(const Arguments *arguments);

/* Makes way for a message. */
void meter_erase(void);

/* Returns the seconds that passed. If a signal stopped the work, it ends the process instead. */
double meter_finish(void);
