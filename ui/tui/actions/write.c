/* Writing the plan as a manifest, or in another tool's form. */
#include "job/output/atomic_file.h"
#include "session/conversion_task.h"
#include "session/source_list.h"
#include "tui/actions/actions.h"
#include "tui/widgets/dialogs.h"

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
    g_free(app->exit_message);
    app->exit_message = g_strconcat("Saved the plan. Convert with: ", command, NULL);
    app_say(app, STYLE_GOOD, "%s", app->exit_message);
    if (destination->then)
        destination->then(app);
}

static bool check_file(const char *path, GPtrArray *taken, GError **error)
{
    if (g_file_test(path, G_FILE_TEST_EXISTS))
        g_ptr_array_add(taken, g_strdup(path));
    return output_check(path, 0, true, NULL, error);
}

static char *check_path(App *app, const char *path, GPtrArray *taken, GError **error)
{
    if (!job_check_manifest(app->workspace->layout, path, error) || !check_file(path, taken, error))
        return NULL;
    return g_strdup("A short YAML file that reproduces this plan exactly.");
}

void actions_write(App *app, void (*then)(App *app))
{
    const Workspace *workspace = app->workspace;
    /* Only types that do not go together keep the plan from being saved. */
    g_autoptr(GError) error = NULL;
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_auto(Job) job = {0};
    if (!conversion_job(&job, workspace, NULL, warnings, &error) &&
        status_is(error, STATUS_USAGE)) {
        app_fail(app, error);
        return;
    }
    g_autofree char *path = workspace_manifest_path(workspace);
    Destination destination = {
        .title = "Write the manifest to", .check = check_path, .write = save, .then = then};
    destination.suggestion_is_ours =
        workspace->manifest && !workspace->imported && !workspace->restored;
    destination_ask(app, &destination, path);
}

static void save_translation(App *app, const Destination *destination G_GNUC_UNUSED,
                             const char *path, bool replace)
{
    const Workspace *workspace = app->workspace;
    g_autoptr(GError) error = NULL;
    g_autoptr(Translation) translation = translation_new(workspace->layout, app->dialect, &error);
    if (translation && job_save_translation(workspace->layout, workspace->manifest,
                                            translation->text, path, replace, &error))
        app_say(app, STYLE_GOOD, "Saved the plan for %s in %s", app->dialect->name, path);
    else
        app_fail(app, error);
}

static char *check_translation_path(App *app, const char *path, GPtrArray *taken, GError **error)
{
    if (!job_check_translation(app->workspace->layout, app->workspace->manifest, path, error) ||
        !check_file(path, taken, error))
        return NULL;
    return g_strdup_printf("The plan for %s, with comments on what that cannot carry.",
                           app->dialect->name);
}

void actions_export(App *app)
{
    const Layout *layout = app->workspace->layout;
    g_autoptr(GError) error = NULL;
    g_autoptr(Translation) translation = translation_new(layout, app->dialect, &error);
    g_autofree char *path = layout_file_name(layout, app->dialect->suffix);
    Destination destination = {
        .title = "Export the plan to", .check = check_translation_path, .write = save_translation};
    if (translation)
        destination_ask(app, &destination, path);
    else
        app_fail(app, error);
}
