#include "tui/app.h"

#include "tui/widgets/dialogs.h"

const Screen *const screens[SCREEN_COUNT] = {&screen_layers, &screen_tradeoffs, &screen_map,
                                             &screen_settings, &screen_manifest};

void app_say(App *app, Style style, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_free(app->message);
    app->message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    app->message_style = style;
}

void app_hint(App *app, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_free(app->hint);
    app->hint = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

void app_fail(App *app, const GError *error)
{
    Page *page = page_new();
    page_add(page, STYLE_PLAIN, "%s", error->message);
    dialog_page(app, "That did not work", page);
}

static bool shows_rtn_errors(const Workspace *workspace)
{
    const Layout *layout = workspace->layout;
    return layout_calibrates(layout) && !layout_calibrates_briefly(layout) &&
           *workspace->now->method.text;
}

bool app_change(App *app, const Plan *plan, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *description = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    Workspace *workspace = app->workspace;
    bool calibrated = shows_rtn_errors(workspace);
    unsigned version = workspace->plan_version;
    g_autoptr(GPtrArray) known = app_warnings(app);
    bool gains_imatrix = plan_imatrix(plan) && !workspace->imatrix;
    g_autoptr(GError) error = NULL;
    if (!workspace_change(workspace, plan, description, &error)) {
        app_fail(app, error);
        return false;
    }
    if (workspace->plan_version == version)
        app_say(app, STYLE_DIM, "The plan is that way already");
    else if (gains_imatrix)
        app_say(app, STYLE_PLAIN,
                "The error shown will rise, as it moves to where it matters least");
    else if (shows_rtn_errors(workspace) && !calibrated)
        app_say(app, STYLE_PLAIN,
                "Calibration runs on converting; the errors shown are for round-to-nearest");
    else
        app_say(app, STYLE_PLAIN, "%s", description);
    g_autoptr(GPtrArray) warnings = app_warnings(app);
    for (guint i = 0; i < warnings->len; i++)
        if (!warnings_contain(known, warning_at(warnings, i)->text))
            app_say(app, STYLE_WARNING, "%s", warning_at(warnings, i)->text);
    return true;
}

Dialog *app_top_dialog(const App *app)
{
    return app->dialogs->len ? app->dialogs->pdata[app->dialogs->len - 1] : NULL;
}

void app_open_dialog(App *app, Dialog *dialog)
{
    g_ptr_array_add(app->dialogs, dialog);
}

void app_close_dialog(App *app, Dialog *dialog)
{
    guint index;
    if (g_ptr_array_find(app->dialogs, dialog, &index))
        g_ptr_array_add(app->closed, g_ptr_array_steal_index(app->dialogs, index));
}

void app_request(App *app, Priority priority, size_t tensor, TypeSlot slot)
{
    if (!app->requests[priority])
        app->requests[priority] = g_array_new(FALSE, FALSE, sizeof(MeasureRequest));
    MeasureRequest request = {(uint32_t)tensor, slot};
    g_array_append_val(app->requests[priority], request);
}

void app_request_all(App *app, Priority priority, GArray *requests)
{
    g_clear_pointer(&app->requests[priority], g_array_unref);
    app->requests[priority] = g_array_ref(requests);
}

void app_frame_within(App *app, int milliseconds)
{
    if (app->next_frame_ms < 0 || milliseconds < app->next_frame_ms)
        app->next_frame_ms = milliseconds;
}

GPtrArray *app_warnings(const App *app)
{
    const Workspace *workspace = app->workspace;
    GPtrArray *warnings = warnings_new();
    if (workspace->failure)
        warnings_add(warnings, "plan-refused", "%s", workspace->failure);
    if (preview_outage(workspace->preview))
        warnings_add(warnings, "hub-unreachable", "%s", preview_outage(workspace->preview));
    if (preview_has_gaps(workspace->preview))
        warnings_add(warnings, "needs-download",
                     "Some tensors have no estimate until the model is downloaded, since "
                     "sampling them would fetch too much of it");
    warnings_copy(warnings, app->source_warnings);
    warnings_copy(warnings, workspace->catalog->model->warnings);
    warnings_copy(warnings, workspace->catalog->export->warnings);
    warnings_copy(warnings, workspace->layout->warnings);
    return warnings;
}
