#include "session/autosave.h"

#include "base/checksum.h"
#include "base/path.h"
#include "plan/config/manifest.h"

#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { DELAY_MS = 1000 };

/* An autosave's last line, a comment, has the checksum of the others. */
#define CHECKSUM_LEAD "# checksum: "

static char *checksum_line(const char *text, size_t size)
{
    Digest digest = digest_of(text, size);
    g_autofree char *digits = g_base64_encode(digest.bytes, sizeof digest.bytes);
    return g_strconcat(CHECKSUM_LEAD, digits, "\n", NULL);
}

/* A file without a checksum is accepted, since it may be all that a user has of a plan. */
static bool is_corrupt(const Input *file)
{
    g_autoptr(GBytes) contents = input_read_all(file->path, file->size, NULL);
    const char *text = contents ? g_bytes_get_data(contents, NULL) : "";
    const char *stated = g_strrstr(text, CHECKSUM_LEAD);
    g_autofree char *found = stated ? checksum_line(text, (size_t)(stated - text)) : NULL;
    return g_strcmp0(stated, found) != 0;
}

static char *autosave_folder(void)
{
    return g_build_filename(g_get_user_state_dir(), PACKAGE, "drafts", NULL);
}

static ShortText name_prefix(const Plan *plan)
{
    const char *model = plan_text(plan, OPTION_MODEL);
    g_autofree char *place =
        g_str_equal(model, MODEL_DEMO) ? g_strdup(model) : path_absolute(model);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_MD5, place, -1);
    return text_short("%.12s-", digest);
}

void autosave_release(Autosave *autosave)
{
    g_clear_pointer(&autosave->file, input_close);
    autosave->due = 0;
}

void autosave_discard(Autosave *autosave)
{
    if (autosave->file)
        unlink(autosave->file->path);
    autosave_release(autosave);
}

bool autosave_write(Autosave *autosave, const Workspace *workspace, GError **error)
{
    const Plan *plan = workspace_plan(workspace);

    g_autofree char *folder = autosave_folder();
    /* A new name each time, since replacing a file waits for the disk and keys would wait too. */
    g_autofree char *path =
        g_strdup_printf("%s/%s%08x.yaml", folder, name_prefix(plan).text, g_random_int());
    g_autofree char *manifest = manifest_text(plan, path, error);
    autosave->due = 0;
    if (!manifest)
        return false;
    g_autofree char *checksum = checksum_line(manifest, strlen(manifest));
    g_autofree char *text = g_strconcat(manifest, checksum, NULL);
    Input *file = path_store(path, text, strlen(text), error) ? input_open(path, error) : NULL;
    if (!file)
        return false;
    flock(file->descriptor, LOCK_SH | LOCK_NB);
    autosave_discard(autosave);
    autosave->file = file;
    return true;
}

bool autosave_follow(Autosave *autosave, const Workspace *workspace, int *wait, GError **error)
{
    gint64 now = g_get_monotonic_time() / 1000;
    if (!workspace_is_modified(workspace))
        autosave_discard(autosave);
    else if (autosave->plan_version != workspace->plan_version && !autosave->due)
        autosave->due = now + DELAY_MS;
    autosave->plan_version = workspace->plan_version;
    *wait = autosave->due > now ? (int)(autosave->due - now) : -1;
    return !autosave->due || autosave->due > now || autosave_write(autosave, workspace, error);
}

/* The intact autosaves whose process has ended, newest first. */
static GPtrArray *list_orphans(void)
{
    g_autofree char *folder = autosave_folder();
    GPtrArray *paths = path_list_newest_first(folder);
    for (guint i = paths->len; i-- > 0;) {
        g_autoptr(Input) file = input_open(paths->pdata[i], NULL);
        if (!file || !g_str_has_suffix(file->path, ".yaml") || is_corrupt(file) ||
            (flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK))
            g_ptr_array_remove_index(paths, i);
    }
    return paths;
}

char *autosave_find_orphan(const Plan *plan)
{
    ShortText prefix = name_prefix(plan);
    g_autoptr(GPtrArray) paths = list_orphans();
    for (guint i = 0; i < paths->len; i++)
        if (g_str_has_prefix(strrchr(paths->pdata[i], '/') + 1, prefix.text))
            return g_strdup(paths->pdata[i]);
    return NULL;
}

GPtrArray *autosave_orphaned_models(void)
{
    GPtrArray *models = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) paths = list_orphans();
    g_autoptr(GPtrArray) warnings = warnings_new();
    for (guint i = 0; i < paths->len; i++) {
        g_autoptr(Plan) plan = manifest_read(paths->pdata[i], warnings, NULL);
        const char *model = plan ? plan_text(plan, OPTION_MODEL) : NULL;
        if (model && !g_ptr_array_find_with_equal_func(models, model, g_str_equal, NULL))
            g_ptr_array_add(models, g_strdup(model));
    }
    return models;
}

Plan *autosave_read(const char *path, const Plan *plan, GError **error)
{
    g_autoptr(GPtrArray) warnings = warnings_new();
    g_autoptr(Plan) stored = manifest_read(path, warnings, error);
    if (!stored)
        return NULL;
    /* The file is about to go, so its values count as the planner's. */
    Plan *restored = plan_new();
    for (OptionId option = 0; option < OPTION_COUNT; option++)
        for (size_t i = 0; i < plan_count(stored, option); i++)
            plan_put(restored, option, plan_value(stored, option, i)->text, ORIGIN_PLANNER);
    const PlanValue *model = plan_value(plan, OPTION_MODEL, 0);
    plan_put(restored, OPTION_MODEL, model->text, model->origin);
    return restored;
}
