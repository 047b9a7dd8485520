#include "tui/state.h"

#include "base/path.h"
#include "plan/manifest.h"

#include <string.h>

enum { MOST_RECENT = 10 };

static char *recent_path(void)
{
    return g_build_filename(g_get_user_state_dir(), PACKAGE, "recent", NULL);
}

GStrv state_recent_manifests(void)
{
    g_autofree char *path = recent_path();
    g_autofree char *contents = NULL;
    g_autoptr(GStrvBuilder) existing = g_strv_builder_new();
    g_auto(GStrv) lines =
        g_file_get_contents(path, &contents, NULL, NULL) ? g_strsplit(contents, "\n", -1) : NULL;
    for (char **line = lines; line && *line; line++)
        if (g_file_test(*line, G_FILE_TEST_IS_REGULAR))
            g_strv_builder_add(existing, *line);
    return g_strv_builder_end(existing);
}

void state_note_manifest(const char *path)
{
    g_autofree char *absolute = path_absolute(path);
    g_auto(GStrv) earlier = state_recent_manifests();
    g_autoptr(GString) text = g_string_new(absolute);
    for (size_t i = 0; i + 1 < MOST_RECENT && earlier[i]; i++)
        if (!g_str_equal(earlier[i], absolute))
            g_string_append_printf(text, "\n%s", earlier[i]);
    g_autofree char *list = recent_path();
    /* The list is a convenience, and not worth interrupting anyone for. */
    path_store(list, text->str, text->len, NULL);
}

char *state_draft_path(const Plan *plan)
{
    const char *model = plan_text(plan, OPTION_MODEL);
    g_autofree char *place =
        g_str_equal(model, MODEL_DEMO) ? g_strdup(model) : path_absolute(model);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_MD5, place, -1);
    return g_build_filename(g_get_user_state_dir(), PACKAGE, "drafts",
                            text_short("%.12s.yaml", digest).text, NULL);
}

bool state_write_draft(const Plan *plan, const char *path, GError **error)
{
    g_autofree char *text = manifest_text(plan, path, error);
    return text && path_store(path, text, strlen(text), error);
}
