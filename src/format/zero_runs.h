/* Notices the zeros that an unfinished download or copy leaves in a file of full size.
 *
 * Models have zeros too: unused rows of an embedding, biases, pruned or zero-initialised layers.
 * Those follow the tensors' rows and columns, while a download stops at any byte. */
#pragma once

#include "format/header.h"

/* From now on, a read of the header's tensors that comes upon such zeros fails. It adds no reads
 * until it meets zeros. */
void zero_runs_watch(Input *input, const Header *header);

/* Reads the end of each of a model's files, where most such zeros are, so that a long job does not
 * start. Also refuses a shard that has nothing but its header. */
bool zero_runs_check_ends(const GPtrArray *inputs, GError **error);
