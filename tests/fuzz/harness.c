#include "fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const FuzzTarget fuzz_targets[] = {
    {"gguf", fuzz_gguf},
    {"safetensors", fuzz_safetensors},
    {"imatrix", fuzz_imatrix},
    {"sentencepiece", fuzz_sentencepiece},
    {"manifest", fuzz_manifest},
    {"pattern", fuzz_pattern},
    {"caches", fuzz_caches},
    {"journal", fuzz_journal},
    {"jinja", fuzz_jinja},
    {"dataset", fuzz_dataset},
    {"description", fuzz_description},
    {NULL, NULL},
};

static char *scratch;
static int first_folder;

static void remove_scratch(void)
{
    rmdir(scratch);
}

void fuzz_start(void)
{
    static const char *const homes[] = {"HOME",           "XDG_CACHE_HOME", "XDG_CONFIG_HOME",
                                        "XDG_STATE_HOME", "HF_HOME",        "HF_HUB_CACHE",
                                        "TMPDIR"};
    g_autofree char *made = g_dir_make_tmp("quantplan-fuzz-XXXXXX", NULL);
    first_folder = open(".", O_RDONLY | O_CLOEXEC);
    g_assert(made && first_folder >= 0);
    scratch = realpath(made, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(homes); i++)
        g_setenv(homes[i], scratch, TRUE);
    g_setenv("HF_HUB_OFFLINE", "1", TRUE);
    /* GLib's complaints about its arguments are mistakes of ours. */
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING);
    atexit(remove_scratch);
}

static int remove_entry(const char *path, const struct stat *status G_GNUC_UNUSED,
                        int kind G_GNUC_UNUSED, struct FTW *place)
{
    return place->level == 0 ? 0 : remove(path);
}

bool fuzz_run(const FuzzTarget *target, const void *data, size_t size)
{
    if (chdir(scratch) != 0)
        g_error("cannot enter %s", scratch);
    g_autoptr(GBytes) input = g_bytes_new_static(data, size);
    bool accepted = target->run(input);
    if (nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0 || fchdir(first_folder) != 0)
        g_error("cannot empty and leave %s", scratch);
    return accepted;
}

void fuzz_write(const char *path, const void *data, size_t size)
{
    if (!g_file_set_contents_full(path, size ? data : "", (gssize)size, G_FILE_SET_CONTENTS_NONE,
                                  0600, NULL))
        g_error("cannot write %s", path);
}

void fuzz_write_bytes(const char *path, GBytes *bytes)
{
    fuzz_write(path, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}
