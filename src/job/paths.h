/* The part of job_check_output that a run makes for its own site. */
#pragma once

#include "job/site.h"

bool paths_check_site(const Site *site, const char *manifest, uint64_t *free_bytes, GError **error);
