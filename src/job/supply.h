/* Gets a job its weights where they are on the hub: by a download, or as a stream. */
#pragma once

#include "hub/stream.h"
#include "job/job.h"

/* `stream` stays NULL unless the plan streams. The caller closes it once the weights are read. */
bool supply_weights(const Job *job, const Layout *layout, HubStream **stream, GError **error);
