/* A plan as a YAML file, and as the command that would carry it out. man/quantplan.5 describes the
 * format. */
#pragma once

#include "plan/plan.h"

#define MANIFEST_VERSION_KEY "quantplan"
enum { MANIFEST_VERSION = 1 };

/* Whether a source is a manifest rather than a model. */
bool manifest_is(const char *path);

/* The other tool whose configuration the file is, or NULL. Such a file holds more than a plan, so
 * a manifest never replaces it. */
const char *manifest_foreign_tool(const char *path);

/* Whether the value of an option that takes a path names something on the hub instead. */
bool manifest_is_hub_id(OptionId option, const char *text);

/* Reads our own form, entrenar's or oumi's. Paths in the result are usable from the current folder.
 * Mistakes read FILE:LINE:COLUMN. */
Plan *manifest_read(const char *path, GPtrArray *warnings, GError **error);

/* The plan that a source stands for: a manifest's, or an empty one for that model. */
Plan *manifest_or_model(const char *source, const char *origin, GPtrArray *warnings,
                        GError **error);

/* Lays flags over the plan of a source. Where another tool's file implies a format, that gives way
 * to another type, or to an output named .gguf. */
void manifest_override(Plan *plan, const char *source, const Plan *flags);

/* The text of a manifest that will lie at `path`, as a new string. */
char *manifest_text(const Plan *stated, const char *path, GError **error);

/* The words of `quantplan run` for this plan, quoted for a shell, each flag with its value. */
GPtrArray *manifest_command(const Plan *stated);
