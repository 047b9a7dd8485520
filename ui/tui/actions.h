/* What keys do on every screen. */
#pragma once

#include "tui/app.h"

/* False if the event is the screen's own. */
bool actions_handle(App *app, Event event);

/* Opens a plan in place of the current one, and offers the model's draft if it has one. */
bool actions_open(App *app, const Plan *plan, const char *manifest, const GPtrArray *warnings,
                  GError **error);

/* Each of these starts a dialog. */
void actions_help(App *app);
void actions_pick_source(App *app, const Plan *flags); /* which are laid over it; may be NULL */
void actions_run(App *app);
void actions_write(App *app, void (*then)(App *app));
/* Asks where to write the form that the Manifest screen shows. */
void actions_export(App *app); /* optional, and only once it is written */
void actions_edit_option(App *app, OptionId id, size_t index); /* past the end adds to a list */

/* Starts or cancels a measurement of KL divergence; and, before each frame, takes in its news. */
void actions_gauge(App *app);
void actions_follow_gauge(App *app);
void actions_weigh(App *app);
