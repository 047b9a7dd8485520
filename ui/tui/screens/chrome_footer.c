/* The two lines below a screen: the status, and the keys. */
#include "tui/screens/chrome.h"

void chrome_draw_status(const App *app, Rect area)
{
    Pen pen = pen_at(rect_padded(area), 0);
    const Workspace *workspace = app->workspace;
    if (workspace->layout) {
        g_autoptr(GPtrArray) warnings = app_warnings(app);
        Piece pieces[] = {
            {text_short("  %zu marked", workspace->marked), STYLE_MARKED, 0, {ACTION_UNMARK, 0}},
            {text_short("  ! %u warning%s", warnings->len, text_plural(warnings->len)),
             workspace->failure ? STYLE_BAD : STYLE_WARNING,
             0,
             {ACTION_WARNINGS, 0}},
        };
        pen_pieces_right(&pen, &pieces[1], warnings->len > 0);
        pen_pieces_right(&pen, &pieces[0], workspace->marked > 0);
    }
    if (app->message)
        pen_text(&pen, app->message_style, app->message);
    else if (app->hint)
        pen_text(&pen, STYLE_DIM, app->hint);
}

static bool is_pointless(const Workspace *workspace, Action action)
{
    return (action == ACTION_UNDO && workspace->undo->len == 0) ||
           (action == ACTION_REDO && workspace->redo->len == 0);
}

void chrome_draw_keys(const Workspace *workspace, KeyContext context, Rect area)
{
    g_autoptr(GArray) pieces = g_array_new(FALSE, FALSE, sizeof(Piece));
    for (const Binding *binding = bindings; binding->action; binding++) {
        if (!(binding->contexts & context) || !binding->hint ||
            is_pointless(workspace, binding->action))
            continue;
        Event click = {binding->action, 0};
        Piece pair[] = {
            {text_short("%s%s", pieces->len ? "  " : "", keys_label(binding, false).text),
             STYLE_KEY, binding->rank, click},
            {text_short(" %s", binding->hint), STYLE_PLAIN, binding->rank, click},
        };
        g_array_append_vals(pieces, pair, G_N_ELEMENTS(pair));
    }
    /* The pen stops short of the last cell, where some terminals would scroll. */
    Pen pen = pen_at(rect_padded(area), 0);
    pen_pieces(&pen, (const Piece *)(void *)pieces->data, pieces->len);
}
