/* The files that a plan reads, which nothing that it writes may replace. */
#pragma once

#include "model/model.h"
#include "plan/plan.h"

/* A new array of their paths. It leaves out --reuse, which may name the output that a run replaces.
 * `manifest` may be NULL. */
GPtrArray *inputs_list(const Model *model, const Plan *plan, const char *manifest);

/* Whether `path` is one of the files, by whatever name or link. */
bool inputs_have_file(const GPtrArray *inputs, const char *path);
/* Whether removing that name, or renaming another file to it, would change what an input's path
 * leads to. A further link to an input can go without harm. */
bool inputs_need_entry(const GPtrArray *inputs, const char *path);
/* The first that lies anywhere in the folder, or NULL. */
const char *inputs_find_within(const GPtrArray *inputs, const char *folder);

/* Always fails. */
bool inputs_refuse(const char *path, GError **error);
