/* Placeholder. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <stdlib.h>
#include "model/export/export.h"
Export *export_layers(const Model *model, const Format *format, GError **error) { abort(); }
