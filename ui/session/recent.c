#include "session/recent.h"

#include "base/input.h"
#include "base/path.h"

#include <limits.h>

enum { MAX_RECENT = 10 };

static char *recent_path(void)
{
    return g_build_filename(g_get_user_state_dir(), PACKAGE, "recent", NULL);
}

GStrv recent_manifests(void)
{
    g_autofree char *path = recent_path();
    g_autoptr(GBytes) contents = input_read_all(path, (uint64_t)MAX_RECENT * PATH_MAX, NULL);
    g_autoptr(GStrvBuilder) existing = g_strv_builder_new();
    g_auto(GStrv) lines = contents ? g_strsplit(g_bytes_get_data(contents, NULL), "\n", -1) : NULL;
    for (char **line = lines; line && *line; line++)
        if (g_file_test(*line, G_FILE_TEST_IS_REGULAR))
            g_strv_builder_add(existing, *line);
    return g_strv_builder_end(existing);
}

void recent_note(const char *path)
{
    g_autofree char *absolute = path_absolute(path);
    g_auto(GStrv) earlier = recent_manifests();
    g_autoptr(GString) text = g_string_new(absolute);
    for (size_t i = 0; i + 1 < MAX_RECENT && earlier[i]; i++)
        if (!g_str_equal(earlier[i], absolute))
            g_string_append_printf(text, "\n%s", earlier[i]);
    g_autofree char *list = recent_path();
    /* The list is a convenience, and not worth interrupting anyone for. */
    path_store(list, text->str, text->len, NULL);
}
