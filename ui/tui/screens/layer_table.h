/* Draws the tree of layers as a table with bars. */
#pragma once

#include "tui/app.h"
#include "tui/screens/layer_tree.h"
#include "tui/widgets/list.h"

/* Also requests the errors of the rows in view. */
void layer_table_draw(App *app, const LayerTree *tree, List *list, Rect area);
