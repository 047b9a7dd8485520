#include "tui/planner.h"

bool planner_run(const Plan *plan G_GNUC_UNUSED, const char *manifest G_GNUC_UNUSED,
                 const GPtrArray *warnings G_GNUC_UNUSED, unsigned threads G_GNUC_UNUSED,
                 GError **error)
{
    return status_usage(error, "this build has no planner; use quantplan plan or quantplan run");
}
