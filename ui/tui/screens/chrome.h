/* What is always in view. Above a screen: the model, the plan's size and error, the sliders and
 * the tabs. Below it: the status line and the key bar. */
#pragma once

#include "tui/app.h"

/* `all` is the whole terminal. */
int chrome_header_height(const Workspace *workspace, Rect all);
void chrome_draw_header(App *app, Rect area);
void chrome_draw_status(const App *app, Rect area);
void chrome_draw_keys(const Workspace *workspace, KeyContext context, Rect area);
