/* What keys do on every screen. */
#pragma once

#include "tui/app.h"

/* False if the event is the screen's own. */
bool actions_handle(App *app, Event event);

/* Opens a plan in place of the current one, and offers the model's autosave if it has one. */
bool actions_open(App *app, const Plan *plan, const char *manifest, const GPtrArray *warnings,
                  GError **error);

/* Each of these starts a dialog. */
void actions_upgrades(App *app);
void actions_pick_source(App *app, const Plan *flags); /* `flags` override the source; or NULL */
void actions_run(App *app);
void actions_write(App *app, void (*then)(App *app)); /* `then` follows success; or NULL */
/* Asks where to write the form that the Manifest screen shows. */
void actions_export(App *app);
void actions_edit_option(App *app, OptionId id, size_t index); /* past the end adds to a list */

/* Each starts a measurement, or cancels the one under way. */
void actions_measure_kld(App *app);
void actions_sensitivity(App *app);
/* Before each frame: takes in the measurements' results, and starts those that the plan needs. */
void actions_follow_kld(App *app);
void actions_follow_costs(App *app);
void actions_weight_errors(App *app);
/* The best costs at hand, if the plan waits for none. Otherwise starts measuring, says so and
 * returns NULL. */
const Costs *actions_need_costs(App *app);

/* Any of the budget's keys, or a click on its slider. */
void actions_budget(App *app, Event event);
