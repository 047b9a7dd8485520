#include "tui/widgets/destination.h"

#include "tui/widgets/dialogs.h"

typedef struct {
    Destination destination;
    char *path;
    GPtrArray *taken; /* as the latest check found */
} DestinationDialog;

static void destination_free(void *self)
{
    g_free(((DestinationDialog *)self)->path);
    g_ptr_array_unref(((DestinationDialog *)self)->taken);
    g_free(self);
}

static Closure destination_closure(const Destination *destination, const char *path)
{
    DestinationDialog *self = g_new(DestinationDialog, 1);
    *self =
        (DestinationDialog){*destination, g_strdup(path), g_ptr_array_new_with_free_func(g_free)};
    return (Closure){self, destination_free};
}

static char *check_path(App *app, const char *path, void *data, GError **error)
{
    DestinationDialog *self = data;
    g_ptr_array_set_size(self->taken, 0);
    g_autofree char *note = self->destination.check(app, path, self->taken, error);
    if (note && self->taken->len > 0)
        return g_strconcat(note, " It exists already.", NULL);
    return g_steal_pointer(&note);
}

static void answer_replace(App *app, Action answer, void *data)
{
    DestinationDialog *self = data;
    self->destination.suggestion_is_ours = false;
    if (answer == ACTION_ACCEPT)
        self->destination.write(app, &self->destination, self->path, true);
    else
        destination_ask(app, &self->destination, self->path);
}

static void accept_path(App *app, const char *path, void *data)
{
    const DestinationDialog *self = data;
    const Destination *destination = &self->destination;
    bool ours = destination->suggestion_is_ours && g_str_equal(path, self->path);
    const GPtrArray *taken = self->taken;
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
                    question->str, answer_replace, destination_closure(destination, path));
}

void destination_ask(App *app, const Destination *destination, const char *suggestion)
{
    dialog_prompt(app, &(Prompt){.title = destination->title,
                                 .suggestion = suggestion,
                                 .is_path = true,
                                 .check = check_path,
                                 .accepted = accept_path,
                                 .closure = destination_closure(destination, suggestion)});
}
