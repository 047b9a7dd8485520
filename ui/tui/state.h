/* What the planner remembers between runs, under $XDG_STATE_HOME: recent manifests, and a draft of
 * each model's unsaved plan, which outlives a hang-up or a crash. */
#pragma once

#include "plan/plan.h"

/* Newest first, and only those that still exist. */
GStrv state_recent_manifests(void);
void state_note_manifest(const char *path);

/* Where the draft for a model's plan lies, as a new string. A draft is an ordinary manifest. */
char *state_draft_path(const Plan *plan);
bool state_write_draft(const Plan *plan, const char *path, GError **error);
