#include "job/output/inputs.h"

#include "base/path.h"
#include "calib/data/data_file.h"
#include "job/output/model_files.h"
#include "model/companion.h"

#include <stdlib.h>

enum { MAX_LINKS = 40 }; /* as Linux follows */

/* Also those that merely look like companions, since the model's own code may read them. */
static void add_companions(GPtrArray *inputs, const char *folder)
{
    g_autoptr(GDir) entries = g_dir_open(folder, 0, NULL);
    for (const char *name; entries && (name = g_dir_read_name(entries));)
        if (g_regex_match_simple(COMPANION_FILES, name, G_REGEX_RAW, 0))
            g_ptr_array_add(inputs, g_build_filename(folder, name, NULL));
    g_ptr_array_add(inputs, g_build_filename(folder, "README.md", NULL));
    g_autoptr(GPtrArray) names = model_files_companions(folder);
    for (guint i = 0; i < names->len; i++)
        g_ptr_array_add(inputs, g_build_filename(folder, names->pdata[i], NULL));
}

GPtrArray *inputs_list(const Model *model, const Plan *plan, const char *manifest)
{
    GPtrArray *inputs = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < model->inputs->len; i++)
        g_ptr_array_add(inputs, g_strdup(((const Input *)model->inputs->pdata[i])->path));
    /* A folder of weights with no config.json still has an index. */
    const char *folder = model->folder ? model->folder : model->path;
    if (g_file_test(folder, G_FILE_TEST_IS_DIR))
        add_companions(inputs, folder);
    if (manifest)
        g_ptr_array_add(inputs, g_strdup(manifest));

    for (OptionId option = 0; option < OPTION_COUNT; option++) {
        if (option == OPTION_OUTPUT || option == OPTION_REUSE)
            continue;
        for (size_t i = 0; i < plan_count(plan, option); i++) {
            const char *text = plan_value(plan, option, i)->text;
            if (option == OPTION_LORA) {
                g_autofree char *adapter = lora_path(text, &(double){0});
                if (g_file_test(adapter, G_FILE_TEST_IS_DIR))
                    add_companions(inputs, adapter);
            } else if (option == OPTION_CALIBRATION && g_str_equal(text, "-")) {
                g_ptr_array_add(inputs, g_strdup("/dev/stdin"));
            } else if (option_is_path(option, text)) {
                g_ptr_array_add(inputs, g_strdup(text));
                GPtrArray *data =
                    option == OPTION_CALIBRATION ? data_folder_list(text, NULL) : NULL;
                if (data)
                    g_ptr_array_extend_and_steal(inputs, data);
            }
        }
    }
    return inputs;
}

bool inputs_have_file(const GPtrArray *inputs, const char *path)
{
    if (!g_file_test(path, G_FILE_TEST_IS_REGULAR))
        return false;
    for (guint i = 0; i < inputs->len; i++)
        if (path_is_same(inputs->pdata[i], path))
            return true;
    return false;
}

static bool is_same_entry(const char *one, const char *other)
{
    struct stat first, second;
    if (lstat(one, &first) != 0 || lstat(other, &second) != 0 || first.st_dev != second.st_dev ||
        first.st_ino != second.st_ino)
        return false;
    g_autofree char *one_folder = g_path_get_dirname(one);
    g_autofree char *other_folder = g_path_get_dirname(other);
    return path_is_same(one_folder, other_folder);
}

/* A new path for where a link leads; NULL for anything else. */
static char *follow_link(const char *path)
{
    g_autofree char *target = g_file_read_link(path, NULL);
    if (!target || g_path_is_absolute(target))
        return g_steal_pointer(&target);
    g_autofree char *folder = g_path_get_dirname(path);
    return g_build_filename(folder, target, NULL);
}

bool inputs_need_entry(const GPtrArray *inputs, const char *path)
{
    for (guint i = 0; i < inputs->len; i++) {
        g_autofree char *step = g_strdup(inputs->pdata[i]);
        for (int links = 0; step && links < MAX_LINKS; links++) {
            if (is_same_entry(step, path))
                return true;
            g_autofree char *link = step;
            step = follow_link(link);
        }
    }
    return false;
}

const char *inputs_find_within(const GPtrArray *inputs, const char *folder)
{
    g_autofree char *real_folder = realpath(folder, NULL);
    if (!real_folder)
        return NULL;
    g_autofree char *prefix = g_strconcat(real_folder, "/", NULL);
    for (guint i = 0; i < inputs->len; i++) {
        g_autofree char *named = path_absolute(inputs->pdata[i]);
        g_autofree char *real = realpath(inputs->pdata[i], NULL);
        if (real && (g_str_has_prefix(real, prefix) || g_str_has_prefix(named, prefix)))
            return inputs->pdata[i];
    }
    return NULL;
}

bool inputs_refuse(const char *path, GError **error)
{
    return status_fail(
        error, "%s: is one of the inputs, which are never replaced; name another output", path);
}
