#include "base/embedded.h"

#include <glib.h>
#include <string.h>

json_t *embedded_json(const char *name)
{
    const EmbeddedFile *file = embedded_files;
    while (file->name && strcmp(file->name, name) != 0)
        file++;
    g_assert(file->name);

    json_error_t problem;
    json_t *document = json_loads(file->text, JSON_REJECT_DUPLICATES, &problem);
    if (!document)
        g_error("data/%s:%d: %s", name, problem.line, problem.text);
    return document;
}
