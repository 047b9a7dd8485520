/* The part of job_check_output that a run makes for its own site. */
#pragma once

#include "job/output/paths.h"

/* Refuses a site where a run would replace or remove one of its inputs. */
bool paths_check_inputs(const OutputPaths *paths, const char *manifest, GError **error);
/* That, and its name and room. */
bool paths_check(const OutputPaths *paths, const char *manifest, uint64_t *free_bytes,
                 GError **error);
