/* Serves one pass over a repository's weights straight from the hub, with nothing written to disk.
 *
 * Each file is cut into pieces where its tensors start, since a job reads tensors in another order
 * than the file's. Fetcher threads request runs of pieces ahead of the readers, and each piece goes
 *
 *     ABSENT -> REQUESTED -> UNREAD -> CONSUMED -> ABSENT
 *
 * A consumed piece stays while there is room, for work that reads a tensor twice. Every piece also
 * passes, in file order, through the file's checksum. */
#pragma once

#include "base/progress.h"
#include "hub/repository.h"

enum { STREAM_DEFAULT_MEMORY = 256 << 20 };

typedef struct HubStream HubStream;

/* Until the stream is closed, any thread's reads of the remote `inputs` go through it. It holds
 * about `memory` bytes at most. Waits obey `progress`, and report to it on the calling thread. */
HubStream *hub_stream_open(const HubRepository *hub, const GPtrArray *inputs, uint64_t memory,
                           Progress *progress, GPtrArray *warnings, GError **error);
/* Finishes the checksum of each file that was read, fetching the pieces that the job skipped. A
 * wrong checksum is STATUS_STALE, here or in the read that completes it. `stream` may be NULL. */
bool hub_stream_verify(HubStream *stream, GError **error);
/* Warns if the memory was too small to fetch the weights only once. */
void hub_stream_close(HubStream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HubStream, hub_stream_close)
