#include "tui/destination.h"

#include "tui/dialogs.h"

typedef struct {
    Destination destination;
    char *path;
} Asking;

static void asking_free(void *asking)
{
    g_free(((Asking *)asking)->path);
    g_free(asking);
}

static Closure asking_new(const Destination *destination, const char *path)
{
    Asking *asking = g_new(Asking, 1);
    *asking = (Asking){*destination, g_strdup(path)};
    return (Closure){asking, asking_free};
}

static char *find_taken(App *app, const Destination *destination, const char *path)
{
    if (destination->taken)
        return destination->taken(app, path);
    return g_file_test(path, G_FILE_TEST_EXISTS) ? g_strdup(path) : NULL;
}

static char *check_path(App *app, const char *path, void *data, GError **error)
{
    const Destination *destination = &((const Asking *)data)->destination;
    g_autofree char *note = destination->check(app, path, error);
    g_autofree char *taken = note ? find_taken(app, destination, path) : NULL;
    return note ? g_strconcat(note, taken ? " It exists already." : "", NULL) : NULL;
}

static void answer_replace(App *app, Action answer, void *data)
{
    Asking *asking = data;
    asking->destination.suggestion_is_ours = false;
    if (answer == ACTION_ACCEPT)
        asking->destination.write(app, &asking->destination, asking->path, true);
    else
        destination_ask(app, &asking->destination, asking->path);
}

static void accept_path(App *app, const char *path, void *data)
{
    const Asking *asking = data;
    const Destination *destination = &asking->destination;
    bool ours = destination->suggestion_is_ours && g_str_equal(path, asking->path);
    g_autofree char *taken = find_taken(app, destination, path);
    if (ours || !taken) {
        destination->write(app, destination, path, ours);
        return;
    }
    g_autofree char *question = g_strdup_printf("Replace %s?", taken);
    dialog_question(app, IN_QUESTION,
                    g_file_test(taken, G_FILE_TEST_IS_DIR) ? "The folder exists"
                                                           : "The file exists",
                    question, answer_replace, asking_new(destination, path));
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
