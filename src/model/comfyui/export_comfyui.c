/* Placeholder. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <stdlib.h>
#include "model/export/export.h"
Export *export_comfyui(const Model *model, const char *family, GError **error) { abort(); }
const char *const *export_families(void) { static const char *const names[] = {"auto", "none", NULL}; return names; }
