/* The file picker. */
#include "base/path.h"
#include "plan/config/manifest.h"
#include "session/source_list.h"
#include "tui/actions/actions.h"
#include "tui/widgets/field.h"
#include "tui/widgets/list.h"

enum { PICKER_WIDTH = 100, PICKER_HEIGHT = 26, KIND_WIDTH = 19 };

typedef struct {
    Dialog dialog;
    Plan *flags;
    TextField field;
    GArray *found;
    List list;
} Picker;

static void search(Picker *picker)
{
    g_clear_pointer(&picker->found, g_array_unref);
    picker->found = sources_find(picker->field.text->str);
    picker->list = (List){.count = (int)picker->found->len};
}

static void open_source(App *app, Picker *picker, const char *typed)
{
    g_autofree char *source = path_expand_home(typed);
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan = manifest_or_model(source, ORIGIN_PLANNER, warnings, &error);
    if (plan)
        plan_override(plan, picker->flags);
    if (plan && actions_open(app, plan, manifest_is(source) ? source : NULL, warnings, &error))
        app_close_dialog(app, &picker->dialog);
    else
        app_fail(app, error);
}

static void draw_picker(App *app G_GNUC_UNUSED, Dialog *dialog, Rect area)
{
    Picker *picker = (Picker *)dialog;
    Rect inside = draw_box(area, PICKER_WIDTH, PICKER_HEIGHT, "Open a model or a plan");
    Pen pen = pen_at(rect_take_top(&inside, 2), 0);
    pen_text(&pen, STYLE_KEY, "> ");
    field_draw(&picker->field, &pen);
    if (picker->field.text->len == 0)
        pen_text(&pen, STYLE_DIM,
                 "type to search, or a path to a folder, .safetensors, .gguf or .yaml");
    if (picker->list.count == 0)
        draw_paragraph(inside, STYLE_DIM,
                       "Nothing here has that in its name. Enter tries the path as it is.");

    inside.x--;
    inside.width += 2;
    for (int end = list_show(&picker->list, inside), row = picker->list.top; row < end; row++) {
        const SourceEntry *found = &g_array_index(picker->found, SourceEntry, row);
        pen = list_pen(&picker->list, inside, row);
        pen_tail(&pen, found->opens ? STYLE_PLAIN : STYLE_DIM, pen_room(&pen) - KIND_WIDTH - 2,
                 found->label);
        pen_right(&pen, found->opens ? STYLE_ACCENT : STYLE_DIM, KIND_WIDTH, found->kind);
    }
}

static void handle_picker(App *app, Dialog *dialog, Event event)
{
    Picker *picker = (Picker *)dialog;
    if (field_edit(&picker->field, event)) {
        search(picker);
        return;
    }
    if (list_move(&picker->list, &event))
        return;

    const SourceEntry *found =
        picker->list.count ? &g_array_index(picker->found, SourceEntry, picker->list.cursor) : NULL;
    if (event.action == ACTION_CANCEL) {
        app_close_dialog(app, dialog);
        app->quitting = !app->workspace->layout;
    } else if (event.action == ACTION_ACCEPT && (!found || found->opens)) {
        open_source(app, picker, found ? found->path : picker->field.text->str);
    } else if (found && (event.action == ACTION_ACCEPT || event.action == ACTION_COMPLETE)) {
        field_set(&picker->field, found->path);
        search(picker);
    }
}

static void destroy_picker(Dialog *dialog)
{
    Picker *picker = (Picker *)dialog;
    plan_free(picker->flags);
    field_clear(&picker->field);
    g_array_unref(picker->found);
    g_free(picker);
}

void actions_pick_source(App *app, const Plan *flags)
{
    Picker *picker = g_new(Picker, 1);
    *picker = (Picker){{IN_PICKER, draw_picker, handle_picker, destroy_picker, NULL},
                       .flags = flags ? plan_copy(flags) : plan_new()};
    field_start(&picker->field, "");
    search(picker);
    app_open_dialog(app, &picker->dialog);
}
