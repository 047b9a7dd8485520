/* Edits of a set of tensors, which the Layers and Map screens share. */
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
