/* Placeholder. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <stdlib.h>
#include "model/lora/lora.h"
bool lora_merge(Model *model, const char *path, double strength, GError **error) { abort(); }
