/* Arranges a codebook for the search in nearest.h. */
#pragma once

#include "quant/ggml/codebook/codebook.h"

/* Fills the families and their partners from the first `count` patterns, which rise. */
void families_find(Codebook *book, size_t count);
