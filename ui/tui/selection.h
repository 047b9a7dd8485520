/* Edits of a set of tensors, which the Layers and Map screens share. */
#pragma once

#include "tui/app.h"

typedef struct {
    const uint32_t *tensors;
    size_t count;
    const char *name;
} Selection;

/* Excludes, chooses a type or marks, and says whether the event was one of those. Marked tensors,
 * if there are any, take the selection's place. */
bool selection_handle(App *app, Selection selection, Event event);

/* Takes the tensors, none of which is of the kind that is never quantized. */
void selection_choose_type(App *app, GArray *selected, const char *name);

/* Makes the change that an edit of these tensors led to, and clears the marks. */
void selection_apply(App *app, const GArray *tensors, const Plan *plan, const char *description);

/* A new array with an entry for each of the model's tensors. */
bool *selection_flags(const Workspace *workspace, const GArray *tensors);
