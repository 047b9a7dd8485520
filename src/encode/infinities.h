/* Infinities are meant in a buffer, such as an attention mask, and are corruption in a weight. */
#pragma once

#include "encode/slices.h"

/* The greatest magnitude among some of a tensor's values, leaving out a buffer's infinities. It is
 * not finite if the values are corrupt. */
float infinities_peak(const char *name, const View *view, const float *values, size_t count);

/* Zeroes a buffer's infinities that scratch->weights and scratch->decoded share, so that the two
 * can be measured. */
void infinities_hide(const char *name, const View *view, Scratch *scratch, size_t count);
