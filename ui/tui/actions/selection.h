/* Edits of a set of tensors, which the Layers and MapScreen screens share. */
#pragma once

#include "tui/app.h"

typedef struct {
    const uint32_t *tensors;
    size_t count;
    const char *name;
} Selection;

/* Excludes, chooses a type or marks, if the event is one of those. Marked tensors, if there are
 * any, take the selection's place. */
void selection_handle(App *app, Selection selection, Event event);

/* Makes the change that an edit of these tensors led to, and clears the marks. */
void selection_apply(App *app, const GArray *tensors, const Plan *plan, const char *description);

/* A new array with an entry for each of the model's tensors. */
bool *selection_flags(const Workspace *workspace, const GArray *tensors);
