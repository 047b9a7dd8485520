/* The dialogs that are typed in: prompts, and the one that asks where to write a file. */
#include "tui/widgets/dialogs.h"

#include "base/path.h"
#include "tui/widgets/field.h"

enum { PROMPT_WIDTH = 72, NOTE_ROWS = 3 };

typedef struct {
    Dialog dialog;
    Prompt prompt;
    char *title, *standing_note;
    TextField field;
    char *note;
    bool refused;
} PromptDialog;

static char *typed_text(const PromptDialog *self)
{
    const char *text = self->field.text->str;
    return self->prompt.is_path ? path_expand_home(text) : g_strdup(text);
}

static void check(App *app, PromptDialog *self)
{
    g_autofree char *text = typed_text(self);
    g_autoptr(GError) error = NULL;
    g_free(self->note);
    self->note = *text && self->prompt.check
                     ? self->prompt.check(app, text, self->prompt.closure.data, &error)
                     : NULL;
    self->refused = error || !*text;
    if (!self->note)
        self->note = g_strdup(error ? error->message : self->standing_note);
}

static void draw_prompt(App *app G_GNUC_UNUSED, Dialog *dialog, Rect area)
{
    PromptDialog *self = (PromptDialog *)dialog;
    /* A refusal ends with the way out, so the box grows to hold it. */
    g_autoptr(GPtrArray) lines = draw_wrap(self->note, MIN(PROMPT_WIDTH, area.width - 4));
    int rows = MAX(NOTE_ROWS, (int)lines->len);
    Rect inside = draw_box(area, PROMPT_WIDTH, 2 + rows, self->title);
    Pen pen = pen_at(rect_take_top(&inside, 2), 0);
    pen_text(&pen, STYLE_KEY, "> ");
    field_draw(&self->field, &pen);
    draw_paragraph(inside, self->refused && self->field.text->len ? STYLE_WARNING : STYLE_DIM,
                   self->note);
}

static void handle_prompt(App *app, Dialog *dialog, Event event)
{
    PromptDialog *self = (PromptDialog *)dialog;
    if (field_edit(&self->field, event) || event.action == ACTION_ACCEPT)
        check(app, self);
    if (event.action == ACTION_COMPLETE) {
        g_autofree char *possible = field_complete_path(&self->field);
        check(app, self);
        app_say(app, STYLE_DIM, "%s", *possible ? possible : "No name starts that way");
    } else if (event.action == ACTION_CANCEL) {
        app_close_dialog(app, dialog);
    } else if (event.action == ACTION_ACCEPT && !self->refused) {
        g_autofree char *text = typed_text(self);
        app_close_dialog(app, dialog);
        self->prompt.accepted(app, text, self->prompt.closure.data);
    }
}

static void destroy_prompt(Dialog *dialog)
{
    PromptDialog *self = (PromptDialog *)dialog;
    closure_clear(&self->prompt.closure);
    field_clear(&self->field);
    g_free(self->title);
    g_free(self->standing_note);
    g_free(self->note);
    g_free(self);
}

void dialog_prompt(App *app, const Prompt *prompt)
{
    PromptDialog *self = g_new(PromptDialog, 1);
    *self = (PromptDialog){{prompt->is_path ? IN_PATH_PROMPT : IN_PROMPT, draw_prompt,
                            handle_prompt, destroy_prompt, NULL},
                           .prompt = *prompt,
                           .title = g_strdup(prompt->title),
                           .standing_note = g_strdup(prompt->note ? prompt->note : "")};
    field_start(&self->field, prompt->suggestion);
    check(app, self);
    app_open_dialog(app, &self->dialog);
}

typedef struct {
    Dialog dialog;
    ShortText label;
    TextField field;
    ChangeCallback *changed;
    void *data;
    bool finds;
} LiveDialog;

static void draw_live(App *app G_GNUC_UNUSED, Dialog *dialog, Rect area)
{
    LiveDialog *self = (LiveDialog *)dialog;
    Rect line = rect_padded(rect_take_bottom(&area, 1));
    Pen pen = pen_at(line, 0);
    pen_repeat(&pen, STYLE_PLAIN, " ", line.width);
    pen = pen_at(line, 0);
    if (!self->finds)
        pen_pieces_right(&pen, &(Piece){{" no match"}, .style = STYLE_WARNING}, 1);
    pen_format(&pen, STYLE_KEY, "%s: ", self->label.text);
    field_draw(&self->field, &pen);
}

static void handle_live(App *app, Dialog *dialog, Event event)
{
    LiveDialog *self = (LiveDialog *)dialog;
    if (field_edit(&self->field, event))
        self->finds = self->changed(app, self->field.text->str, self->data);
    if (event.action == ACTION_CANCEL)
        self->changed(app, NULL, self->data);
    if (event.action == ACTION_CANCEL || event.action == ACTION_ACCEPT)
        app_close_dialog(app, dialog);
}

static void destroy_live(Dialog *dialog)
{
    field_clear(&((LiveDialog *)dialog)->field);
    g_free(dialog);
}

void dialog_live_prompt(App *app, const char *label, const char *text, ChangeCallback *changed,
                        void *data)
{
    LiveDialog *self = g_new(LiveDialog, 1);
    *self = (LiveDialog){{IN_LIVE_PROMPT, draw_live, handle_live, destroy_live, NULL},
                         text_short("%s", label),
                         .changed = changed,
                         .data = data,
                         .finds = true};
    field_start(&self->field, text);
    app_open_dialog(app, &self->dialog);
}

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
