/* Runs every target on its corpus, without libFuzzer: each file whole, and cut short. */
#include "fuzz.h"

#include "base/path.h"

#include <stdio.h>
#include <stdlib.h>

static bool replay_file(const FuzzTarget *target, const char *path)
{
    g_autofree char *data = NULL;
    size_t size;
    if (!g_file_get_contents(path, &data, &size, NULL))
        g_error("cannot read %s", path);
    fprintf(stderr, "%s: ", path);
    /* A copy, so that a sanitizer sees a read past the cut. */
    g_autofree void *half = g_memdup2(data, size / 2);
    fuzz_run(target, half, size / 2);
    bool accepted = fuzz_run(target, data, size);
    fprintf(stderr, "%s\n", accepted ? "accepted" : "refused");
    return accepted;
}

int main(void)
{
    const char *top = g_getenv("srcdir");
    fuzz_start();
    for (const FuzzTarget *target = fuzz_targets; target->name; target++) {
        g_autofree char *folder =
            g_build_filename(top ? top : ".", "tests/fuzz/corpus", target->name, NULL);
        g_autoptr(GPtrArray) paths = path_list_newest_first(folder);
        size_t accepted = 0;
        for (guint i = 0; i < paths->len; i++)
            accepted += replay_file(target, paths->pdata[i]);
        if (accepted == 0) {
            fprintf(stderr, "%s: no file is accepted; run tests/fuzz/seeds.py again\n", folder);
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}
