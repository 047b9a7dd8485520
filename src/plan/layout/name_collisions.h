/* A quantized layer is stored as parts that are named after it, and the source may hold a tensor of
 * such a name already. An export that renames tensors may also give two of them one name. */
#pragma once

#include "plan/layout/layout.h"

/* A new array of the indexes, as uint32_t, of the tensors that could meet in a name under some
 * plan. It is empty for nearly every model, which keeps the check out of a layout's time. */
GArray *name_collisions_find(const Export *export);

/* Refuses a layout in which two of them do meet. */
bool name_collisions_check(const Layout *layout, GError **error);
