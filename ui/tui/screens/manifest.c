/* Screen 5: the manifest that would be written and the batch command that does the same, or the
 * plan in another tool's form. */
#include "plan/config/manifest.h"
#include "tui/app.h"
#include "tui/widgets/page.h"

#include <string.h>

typedef struct {
    int top, height;
} ManifestScreen;

static void *create(App *app G_GNUC_UNUSED)
{
    return g_new0(ManifestScreen, 1);
}

/* `text` is NULL if there is an error. */
static void add_text(Page *page, char *text, const GError *error)
{
    if (!text) {
        page_add(page, STYLE_WARNING, "%s", error->message);
        return;
    }
    g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", -1);
    for (char **line = lines; *line; line++) {
        size_t lead = g_ascii_isalpha(**line) ? strcspn(*line, " ") : strspn(*line, " ");
        g_autofree char *key = g_strndup(*line, lead);
        page_add_led(page, key, **line == '#' ? STYLE_WARNING : STYLE_PLAIN, *line + lead);
    }
}

/* Adds a quoted word that is wider than the screen, in pieces that a shell joins again. */
static void add_long_word(Page *page, GString *line, const char *word, int width)
{
    enum { ROOM_TO_BREAK = 8 }; /* for an escape, a closing quote and a backslash */
    const char *quote = NULL;   /* how the open quotation began */
    for (const char *at = word, *next; *at; at = next) {
        if (draw_width(line->str) + ROOM_TO_BREAK > width) {
            page_add(page, STYLE_PLAIN, "%s%s\\", line->str, quote ? "'" : "");
            g_string_assign(line, quote ? quote : "");
        }
        next = g_utf8_next_char(at);
        if (!quote && g_str_has_prefix(at, "$'")) {
            quote = "$'";
            next = at + strlen(quote);
        } else if (*at == '\\' && g_strcmp0(quote, "'") != 0) {
            next = at + strlen(quote ? "\\000" : "\\'");
        } else if (*at == '\'') {
            quote = quote ? NULL : "'";
        }
        g_string_append_len(line, at, next - at);
    }
}

/* Broken with backslashes, so that it can be copied as it stands. */
static void add_command(Page *page, const Plan *plan, int width)
{
    g_autoptr(GPtrArray) words = manifest_command(plan);
    g_autoptr(GString) line = g_string_new(words->pdata[0]);
    for (guint i = 1; i < words->len; i++) {
        const char *word = words->pdata[i];
        int needed = draw_width(word) + draw_width("  \\");
        if (draw_width(line->str) + needed > width) {
            page_add(page, STYLE_PLAIN, "%s \\", line->str);
            g_string_assign(line, " ");
        }
        g_string_append_c(line, ' ');
        if (draw_width(line->str) + needed <= width + 1)
            g_string_append(line, word);
        else
            add_long_word(page, line, word, width);
    }
    page_add(page, STYLE_PLAIN, "%s", line->str);
}

static void add_manifest(Page *page, const Workspace *workspace, int width)
{
    const Plan *plan = workspace_plan(workspace);
    g_autofree char *path = workspace_manifest_path(workspace);
    g_autoptr(GError) error = NULL;
    g_autofree char *text = manifest_text(plan, path, &error);
    page_add(page, STYLE_DIM, "# %s", path);
    add_text(page, text, error);
    page_add(page, STYLE_PLAIN, "%s", "");
    page_add(page, STYLE_DIM, "# The same in batch:");
    add_command(page, plan, width);
}

static void add_translation(Page *page, const Layout *layout, const Dialect *dialect)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Translation) translation = translation_new(layout, dialect, &error);
    page_add(page, STYLE_DIM, "# For %s", dialect->name);
    add_text(page, translation ? translation->text : NULL, error);
}

static void draw(App *app, void *state, Rect area)
{
    ManifestScreen *self = state;
    g_autoptr(Page) page = page_new();
    /* There is no margin and no scroll bar, which would be copied with the command. */
    if (app->dialect)
        add_translation(page, app->workspace->layout, app->dialect);
    else
        add_manifest(page, app->workspace, area.width);
    self->height = area.height;
    bool has_more = page_draw(page, area, &self->top) > self->top + area.height;
    app_hint(app, "%s Hold Shift to select text with the mouse.",
             has_more ? "↓ There is more below." : "w writes this file.");
}

static void handle(App *app, void *state, Event event)
{
    ManifestScreen *self = state;
    if (page_scroll(&self->top, event, self->height) || event.action != ACTION_VIEW)
        return;
    const Dialect *next = app->dialect ? app->dialect + 1 : dialects;
    app->dialect = next < dialects + DIALECT_COUNT ? next : NULL;
    self->top = 0;
}

const Screen screen_manifest = {"Manifest", IN_MANIFEST, create, g_free, draw, handle};
