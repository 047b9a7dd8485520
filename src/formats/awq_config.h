/* modules_to_not_convert, which each reader of AWQ's folders matches in its own way: transformers
 * by a name's start or end, vLLM by any part of it, and AutoAWQ by any part of a name within a
 * block. */
#pragma once

#include "formats/format.h"

/* A new list of the modules that stay float, for all three. */
json_t *awq_float_modules(const json_t *config, const HfModule *modules, size_t count);

/* False where a layer is float in some blocks and quantized in others, which AutoAWQ cannot be
 * told. */
bool awq_suits_autoawq(const HfModule *modules, size_t count);
