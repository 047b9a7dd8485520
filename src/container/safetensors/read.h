/* Reads the header of one safetensors file: a 64-bit length, then a JSON object that gives each
 * tensor's dtype, shape and range of bytes. */
#pragma once

#include "container/header.h"

/* For a file that identify_container calls safetensors. The input must outlive the result. */
Header *safetensors_read(const Input *input, GError **error);
