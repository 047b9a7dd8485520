/* What other files need of safetensors' header; container_safetensors has the rest. */
#pragma once

#include <glib.h>

/* The key of a header that no tensor can have. */
#define SAFETENSORS_NOTES "__metadata__"

/* As a JSON string. */
void safetensors_append_name(GString *out, const char *name);
