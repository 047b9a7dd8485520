/* Writes a plan to a file, as a manifest or in another tool's form. */
#include "base/path.h"
#include "job/job.h"
#include "job/output/atomic_file.h"
#include "job/output/inputs.h"
#include "plan/config/manifest.h"

#include <string.h>

bool job_spares_inputs(const Model *model, const Plan *plan, const char *manifest, const char *path,
                       GError **error)
{
    g_autoptr(GPtrArray) inputs = inputs_list(model, plan, manifest);
    const char *reused = plan_text(plan, OPTION_REUSE);
    if (reused) {
        g_ptr_array_add(inputs, g_strdup(reused));
        g_ptr_array_extend_and_steal(inputs, path_list(reused));
    }
    g_autofree char *direct = path_skip_detours(path);
    return !inputs_have_file(inputs, direct) || inputs_refuse(path, error);
}

bool job_check_translation(const Layout *layout, const char *manifest, const char *path,
                           GError **error)
{
    if (!*path || g_str_equal(path, "-") ||
        g_regex_match_simple("\\.(gguf|safetensors)$", path, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        return status_usage(error,
                            "a plan is saved as a manifest, such as plan.yaml, not as '%s'; to "
                            "convert, use quantplan run",
                            path);
    return job_spares_inputs(layout->catalog->model, layout->plan, manifest, path, error);
}

bool job_check_manifest(const Layout *layout, const char *path, GError **error)
{
    const char *tool = manifest_foreign_tool(path);
    if (tool)
        return status_fail(
            error,
            "%s: is a configuration of %s's, which a manifest never replaces; name another file",
            path, tool);
    return job_check_translation(layout, NULL, path, error);
}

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
    /* The default type may follow from the source. */
    g_autoptr(Plan) plan = plan_copy(layout->plan);
    if (!plan_text(plan, OPTION_TYPE) && plan_budget(plan) == OPTION_COUNT)
        plan_put(plan, OPTION_TYPE, layout->preset->name, ORIGIN_PLANNER);
    g_autofree char *text = manifest_text(plan, path, error);
    return text && job_check_manifest(layout, path, error) && save_text(text, path, replace, error);
}

bool job_save_translation(const Layout *layout, const char *manifest, const char *text,
                          const char *path, bool replace, GError **error)
{
    return job_check_translation(layout, manifest, path, error) &&
           save_text(text, path, replace, error);
}
