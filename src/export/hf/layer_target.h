/* What each format's readers can decode, and what else they need of an export. */
#pragma once

#include "export/export.h"
#include "model/layer_roles.h"

typedef struct {
    unsigned engines; /* of Engine */
    unsigned decodes; /* a bit for each LayerKind that can be quantized */
    bool any_matrix;  /* whatever its name, and as it is stored */
    /* transformers merges numbered experts into one parameter, and cannot from this format. */
    bool refuses_experts;
    /* Runs last, and may be NULL. */
    bool (*finish)(Export *export, LayerRoles *roles, GError **error);
} LayerTarget;

const LayerTarget *layer_target(const Format *format);

static inline bool layer_target_decodes(const LayerTarget *target, LayerKind kind)
{
    return target->any_matrix || target->decodes & 1U << kind;
}
