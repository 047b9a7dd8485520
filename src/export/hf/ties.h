/* The embedding of tokens and the output layer, which may be one matrix. */
#pragma once

#include "export/export.h"
#include "model/layer_roles.h"

/* The main model's embedding of tokens, or NULL. */
ExportTensor *layer_ties_embedding(const Export *export, LayerRoles *roles);

/* Marks a tied embedding, and leaves out a second copy of it. A head that is no copy is untied. */
bool layer_ties_resolve(Export *export, LayerRoles *roles, GError **error);
