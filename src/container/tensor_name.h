/* What a tensor's name says of it, in any model. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The length of the name up to the dot after its last number: "layers.3." of
 * "layers.3.mlp.up.weight". 0 for a name with no number for a component. */
size_t name_block_length(const char *name);

/* Whether it names something trained, and not a buffer such as a mask or a bound. A "bias" that is
 * not a vector is a mask, as in GPT-2's attention. A tensor with no name counts as trained. */
bool name_is_parameter(const char *name, unsigned rank);
