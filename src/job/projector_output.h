/* The projectors among a job's outputs. */
#pragma once

#include "job/job.h"

/* Adds an output for the projector of each output that is written. They come last and together, so
 * that they share a pass. Of several parts, the first writes them. */
void projector_outputs_add(Job *job);

/* Takes out the projectors of --mmproj auto whose files exist and may not be replaced. Scripts make
 * such a file with other tools, and their conversions must not fail on it. */
void projector_outputs_spare_existing(Job *job);
void projector_outputs_warn_of_spared(const Job *job);

/* After job_run: whether it wrote the projector of a text model's layout; and whether it would
 * have, but for a file of that name. */
bool job_writes_projector(const Job *job, const Layout *layout);
bool job_spares_projector(const Job *job, const Layout *layout);
