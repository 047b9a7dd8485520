/* Writing the plan as a manifest. */
#include "job/job.h"
#include "job/output.h"
#include "tui/actions.h"
#include "tui/destination.h"
#include "tui/recent.h"

static void save(App *app, const Destination *destination, const char *path, bool replace)
{
    g_autoptr(GError) error = NULL;
    if (!job_save_manifest(app->workspace->layout, path, replace, &error)) {
        app_fail(app, error);
        return;
    }
    workspace_note_saved(app->workspace, path);
    recent_note(path);
    g_autofree char *command = job_manifest_command(path);
    g_free(app->farewell);
    app->farewell = g_strconcat("Saved the plan. Convert with: ", command, NULL);
    app_say(app, STYLE_GOOD, "%s", app->farewell);
    if (destination->then)
        destination->then(app);
}

static char *check_path(App *app, const char *path, GError **error)
{
    if (!job_check_manifest(app->workspace->layout, path, error) ||
        !output_check(path, 0, true, NULL, error))
        return NULL;
    return g_strdup("A short YAML file that reproduces this plan exactly.");
}

void actions_write(App *app, void (*then)(App *app))
{
    const Workspace *workspace = app->workspace;
    g_autofree char *path = workspace_manifest_path(workspace);
    destination_ask(
        app,
        &(Destination){.title = "Write the manifest to",
                       .check = check_path,
                       .write = save,
                       .then = then,
                       .suggestion_is_ours = workspace->manifest && !workspace->restored},
        path);
}
