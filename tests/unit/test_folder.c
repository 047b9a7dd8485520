/* What happens to an output folder while it is being filled. */
#include "scratch.h"

#include "job/folder.h"

#include <sys/stat.h>
#include <unistd.h>

#define WEIGHTS "out/model.safetensors"

static Folder *fill_empty_folder(void)
{
    assert_int_equal(mkdir("out", 0777), 0);
    Folder *folder = folder_open("out", 1, false, NULL);
    g_autofree char *path = folder_file(folder, "model.safetensors", NULL);
    scratch_write_text(path, "ours");
    return folder;
}

/* Also empties the scratch folder. */
static void assert_only_weights_are(const char *expected)
{
    g_autofree char *text = NULL;
    assert_true(g_file_get_contents(WEIGHTS, &text, NULL, NULL));
    assert_string_equal(text, expected);
    assert_int_equal(unlink(WEIGHTS), 0);
    assert_int_equal(rmdir("out"), 0);
}

static void an_empty_folder_is_filled(void **state G_GNUC_UNUSED)
{
    Folder *folder = fill_empty_folder();
    assert_true(folder_commit(folder, NULL));
    folder_free(folder);
    assert_only_weights_are("ours");
}

static void files_that_appear_meanwhile_stay(void **state G_GNUC_UNUSED)
{
    Folder *folder = fill_empty_folder();
    scratch_write_text(WEIGHTS, "theirs");
    GError *error = NULL;
    assert_false(folder_commit(folder, &error));
    assert_error_says(&error, "--force");
    folder_free(folder);
    assert_only_weights_are("theirs");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(an_empty_folder_is_filled),
        scratch_test(files_that_appear_meanwhile_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
