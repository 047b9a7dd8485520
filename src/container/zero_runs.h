/* Notices the zeros that an unfinished download or copy leaves in a file of full size.
 *
 * Models have zeros too: unused rows of an embedding, biases, pruned or zero-initialised layers.
 * Those follow the tensors' rows and columns, while a download stops at any byte. */
#pragma once

#include "container/header.h"

/* From now on, a read of the header's tensors that comes upon such zeros fails. It adds no reads
 * until it meets zeros. */
void zero_runs_watch(Input *input, const Header *header);

/* For a file whose header could not be read: adds to the error if zeros run from the file's middle
 * to its end, since a long header is itself cut by an unfinished download. */
void zero_runs_explain(const Input *input, GError **error);

/* Reads the end of each of a model's files, where most such zeros are, so that a long job does not
 * start. Also refuses a shard that has nothing but its header. */
bool zero_runs_check_ends(const GPtrArray *inputs, GError **error);
