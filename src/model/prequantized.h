/* Recognises safetensors models that another tool has quantized. Their tensors are codes that mean
 * nothing without scales stored elsewhere, so they must not pass for weights. */
#pragma once

#include "format/header.h"

#include <jansson.h>

/* Each fails, naming the scheme, where it finds a sign of one. */
bool prequantized_check_config(const char *path, const json_t *config, GError **error);
bool prequantized_check_tensors(const Header *header, GError **error);
