/* The part of a layout that gives each tensor its type. */
#pragma once

#include "plan/layout.h"

/* Fills the layout's tensors but for their offsets, its choices and the mixed ratio's figures. */
bool choose_types(Layout *layout, GError **error);

/* What --mix-priority is when unstated, ended by NULL. */
const char *const *choose_default_priority(void);
