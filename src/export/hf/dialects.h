/* The last step of an export for mlx-lm or for AWQ's readers; see model/dialects.h. */
#pragma once

#include "export/export.h"
#include "model/layer_roles.h"

bool layer_finish_mlx(Export *export, LayerRoles *roles, GError **error);
bool layer_finish_awq(Export *export, LayerRoles *roles, GError **error);
