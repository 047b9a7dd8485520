/* Writes a plan to a file, as a manifest or in another tool's form. */
#include "job/job.h"
#include "job/output/atomic_file.h"
#include "plan/config/manifest.h"

#include <string.h>

static bool save_text(const char *text, const char *path, bool replace, GError **error)
{
    size_t size = strlen(text);
    g_autoptr(GBytes) existing = input_read_all(path, size, NULL);
    if (existing && g_str_equal(g_bytes_get_data(existing, NULL), text))
        return true;
    return output_store(path, text, size, replace, error);
}

bool job_save_manifest(const Layout *layout, const char *path, bool replace, GError **error)
{
    g_autofree char *text = manifest_text(layout->plan, path, error);
    return text && job_check_manifest(layout, path, error) && save_text(text, path, replace, error);
}

bool job_save_translation(const Layout *layout, const char *manifest, const char *text,
                          const char *path, bool replace, GError **error)
{
    return job_check_translation(layout, manifest, path, error) &&
           save_text(text, path, replace, error);
}
