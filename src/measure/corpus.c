/* Placeholder */
#include "measure/corpus.h"

Sequences *corpus_read(const Export *export G_GNUC_UNUSED, const char *path G_GNUC_UNUSED,
                       size_t most G_GNUC_UNUSED, GPtrArray *warnings G_GNUC_UNUSED, GError **error)
{
    status_set(error, STATUS_FAILED, "text cannot be read yet; use --calibration self");
    return NULL;
}
