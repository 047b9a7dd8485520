/* Reads the header of one GGUF file, of version 2 or 3. */
#pragma once

#include "container/header.h"

/* For a file that identify_container calls GGUF. The input must outlive the result. */
Header *gguf_read(const Input *input, GError **error);
