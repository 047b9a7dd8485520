/* What a matrix is in a Hugging Face model, from its name and data/layers.json.
 * Each name is classified once, whatever its numbers. */
#pragma once

#include "formats/format.h"

enum { LAYER_UNFUSED = -1 };

typedef struct {
    LayerKind kind;
    const char *reason;  /* a static word or two for the kind */
    const char *section; /* "vision", "audio" or "multi-token"; NULL in the main model */
    int fused_set;       /* siblings with the same number are one matrix in vLLM */
} LayerRole;

typedef struct LayerRoles LayerRoles;

/* `config` may be NULL. */
LayerRoles *layer_roles_new(const json_t *config, const Format *format);
void layer_roles_free(LayerRoles *roles);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LayerRoles, layer_roles_free)

const json_t *layer_roles_data(const LayerRoles *roles);

/* The role of the tensor NAME.weight, which lasts as long as the roles. */
const LayerRole *layer_role(LayerRoles *roles, const char *tensor_name);
