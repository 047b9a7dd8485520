/* Which matrices the mixed ratio keeps at the higher type. The choice is that of the ComfyUI
 * Quantization Toolkit: priority matrices first, spread evenly through the model, in an order that
 * does not depend on the ratio, so that raising it only adds matrices. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* How many of `count` matrices a ratio from 0 to 1 selects. */
size_t mix_count(size_t count, double ratio);

/* Fills `ranking` with the positions 0 to count - 1, in the order that they are selected. */
void mix_rank(const bool *priority, size_t count, size_t *ranking);
