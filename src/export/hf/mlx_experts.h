/* mlx-lm holds the like layers of a block's experts as one tensor. */
#pragma once

#include "export/export.h"

/* Where it stacks them as it loads: makes each such set a ring, to be planned alike. */
void layer_experts_link(Export *export);

/* Where it would stack the codes and leave the scales: puts the stack in each set's place. */
bool layer_experts_stack(Export *export, const char *stack_word, GError **error);
