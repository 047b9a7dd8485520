/* Serves one pass over a model's weights straight from the hub, in large requests that run ahead
 * of the readers. Nothing goes to the disk.
 *
 * Files are cut where their tensors start, since a job takes tensors in another order than theirs.
 * What has been read stays while there is room, for whatever goes over a tensor twice. */
#pragma once

#include "base/progress.h"
#include "model/model.h"

enum { STREAM_USUAL_MEMORY = 256 << 20 };

typedef struct HubStream HubStream;

/* Until it is closed, the model's remote files are read through it, by any thread. It holds about
 * `memory` bytes at most. Waits obey `progress`, and report to it on the calling thread. */
HubStream *hub_stream_open(const Model *model, uint64_t memory, Progress *progress,
                           GPtrArray *warnings, GError **error);
/* Finishes the checksum of each file that was read from, fetching whatever of it the job left out.
 * A wrong one is STATUS_STALE, here or in the read that completes it. `stream` may be NULL. */
bool hub_stream_verify(HubStream *stream, GError **error);
/* Warns if the memory was too little to fetch the weights only once. */
void hub_stream_close(HubStream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HubStream, hub_stream_close)
