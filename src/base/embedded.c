#include "base/embedded.h"

#include <glib.h>
#include <string.h>

const char *embedded_text(const char *name)
{
    const EmbeddedFile *file = embedded_files;
    while (file->name && strcmp(file->name, name) != 0)
        file++;
    g_assert(file->name);
    return file->text;
}

json_t *embedded_json(const char *name)
{
    json_error_t problem;
    json_t *document = json_loads(embedded_text(name), JSON_REJECT_DUPLICATES, &problem);
    if (!document)
        g_error("data/%s:%d: %s", name, problem.line, problem.text);
    return document;
}
