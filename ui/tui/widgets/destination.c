#include "tui/widgets/destination.h"

#include "tui/widgets/dialogs.h"

typedef struct {
    Destination destination;
    char *path;
    GPtrArray *taken; /* as the latest check found */
} DestinationDialog;

static void asking_free(void *asking)
{
    g_free(((DestinationDialog *)asking)->path);
    g_ptr_array_unref(((DestinationDialog *)asking)->taken);
    g_free(asking);
}

static Closure asking_new(const Destination *destination, const char *path)
{
    DestinationDialog *asking = g_new(DestinationDialog, 1);
    *asking =
        (DestinationDialog){*destination, g_strdup(path), g_ptr_array_new_with_free_func(g_free)};
    return (Closure){asking, asking_free};
}

static char *check_path(App *app, const char *path, void *data, GError **error)
{
    DestinationDialog *asking = data;
    g_ptr_array_set_size(asking->taken, 0);
    g_autofree char *note = asking->destination.check(app, path, asking->taken, error);
    return note ? g_strconcat(note, asking->taken->len ? " It exists already." : "", NULL) : NULL;
}

static void answer_replace(App *app, Action answer, void *data)
{
    DestinationDialog *asking = data;
    asking->destination.suggestion_is_ours = false;
    if (answer == ACTION_ACCEPT)
        asking->destination.write(app, &asking->destination, asking->path, true);
    else
        destination_ask(app, &asking->destination, asking->path);
}

static void accept_path(App *app, const char *path, void *data)
{
    const DestinationDialog *asking = data;
    const Destination *destination = &asking->destination;
    bool ours = destination->suggestion_is_ours && g_str_equal(path, asking->path);
    const GPtrArray *taken = asking->taken;
    if (ours || taken->len == 0) {
        destination->write(app, destination, path, ours);
        return;
    }
    g_autoptr(GString) question = g_string_new("Replace ");
    if (taken->len > 1)
        g_string_append_printf(question, "these %u: ", taken->len);
    for (guint i = 0; i < taken->len; i++)
        g_string_append_printf(question, "%s%s", (char *)taken->pdata[i],
                               i + 1 < taken->len ? ", " : "?");
    dialog_question(app, IN_QUESTION,
                    g_file_test(taken->pdata[0], G_FILE_TEST_IS_DIR) ? "The folder exists"
                                                                     : "The file exists",
                    question->str, answer_replace, asking_new(destination, path));
}

void destination_ask(App *app, const Destination *destination, const char *suggestion)
{
    dialog_prompt(app, &(Prompt){.title = destination->title,
                                 .suggestion = suggestion,
                                 .is_path = true,
                                 .check = check_path,
                                 .accepted = accept_path,
                                 .closure = asking_new(destination, suggestion)});
}
