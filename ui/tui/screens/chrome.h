/* What is always in view: the plan's figures above a screen, and the status and keys below it. */
#pragma once

#include "tui/app.h"

/* In a terminal of that size. */
int chrome_header_height(const Workspace *workspace, Rect all);
void chrome_draw_header(App *app, Rect area);
void chrome_draw_status(const App *app, Rect area);
void chrome_draw_keys(const Workspace *workspace, KeyContext context, Rect area);
