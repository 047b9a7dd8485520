/* The list of types that fit a selection, each with its size and measured error. */
#pragma once

#include "tui/app.h"

/* Takes the tensors, none of which is of the kind that is never quantized. */
void type_menu_open(App *app, GArray *selected, const char *name);
