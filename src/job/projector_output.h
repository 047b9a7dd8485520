/* The projectors among a job's outputs. */
#pragma once

#include "job/job.h"

/* Adds an output for the projector of each output that is written. They come last and together, so
 * that they share a pass. Of several parts, the first writes them. */
void projector_outputs_add(Job *job);

/* Takes out, with a warning, the projectors of --mmproj auto whose files exist and may not be
 * replaced. Scripts make such a file with other tools, and their conversions must not fail on it.
 */
void projector_outputs_spare_existing(Job *job);
