/* Writing the plan as a manifest. */
#include "job/job.h"
#include "job/output.h"
#include "tui/actions.h"
#include "tui/dialogs.h"
#include "tui/state.h"

typedef struct {
    void (*then)(App *app);
    char *path;
} Writing;

static void writing_free(void *writing)
{
    g_free(((Writing *)writing)->path);
    g_free(writing);
}

static Closure writing_new(void (*then)(App *app), const char *path)
{
    return (Closure){g_memdup2(&(Writing){then, g_strdup(path)}, sizeof(Writing)), writing_free};
}

static void save(App *app, const char *path, bool replace, void (*then)(App *app))
{
    g_autoptr(GError) error = NULL;
    if (!job_save_manifest(app->workspace->layout, path, replace, &error)) {
        app_fail(app, error);
        return;
    }
    workspace_note_saved(app->workspace, path);
    state_note_manifest(path);
    g_autofree char *word = text_shell_word(path);
    g_free(app->farewell);
    app->farewell = g_strdup_printf("Saved the plan. Convert with: quantplan run %s", word);
    app_say(app, STYLE_GOOD, "%s", app->farewell);
    if (then)
        then(app);
}

static void answer_replace(App *app, Action answer, void *data)
{
    const Writing *writing = data;
    if (answer == ACTION_ACCEPT)
        save(app, writing->path, true, writing->then);
    else
        actions_write(app, writing->then);
}

static char *check_path(App *app, const char *path, void *data G_GNUC_UNUSED, GError **error)
{
    if (!job_spares_inputs(app->workspace->layout, path, error) ||
        !output_check(path, 0, true, NULL, error))
        return NULL;
    return g_strdup(
        g_file_test(path, G_FILE_TEST_EXISTS)
            ? "This file exists, and would be replaced."
            : "A short YAML file that reproduces this plan exactly, in the planner or in batch.");
}

static void accept_path(App *app, const char *path, void *data)
{
    const Writing *writing = data;
    bool own_file = g_strcmp0(path, app->workspace->manifest) == 0;
    if (own_file || !g_file_test(path, G_FILE_TEST_EXISTS)) {
        save(app, path, own_file, writing->then);
        return;
    }
    g_autofree char *question = g_strdup_printf("Replace %s?", path);
    dialog_question(app, IN_QUESTION, "The file exists", question, answer_replace,
                    writing_new(writing->then, path));
}

void actions_write(App *app, void (*then)(App *app))
{
    g_autofree char *path = workspace_manifest_path(app->workspace);
    dialog_prompt(app, &(Prompt){.title = "Write the manifest to",
                                 .suggestion = path,
                                 .is_path = true,
                                 .check = check_path,
                                 .accepted = accept_path,
                                 .closure = writing_new(then, NULL)});
}
