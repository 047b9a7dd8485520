/* A model's blocks and roles, read from its tensors' names alone.
 *
 * In model.layers.3.mlp.down_proj.weight the first number names the block, layers.3, and the name
 * without its numbers is the role, which that tensor shares with its kind in every other block. */
#pragma once

#include "export/export.h"

enum { OUTLINE_MAX_NUMBERS = 3, OUTLINE_NO_BLOCK = -1 };

typedef struct {
    char **parts; /* of the name, with NULL in place of each number */
    unsigned part_count;
    char *label; /* "mlp.down_proj" */
} Role;

typedef struct {
    uint32_t role;
    int32_t block;
    uint16_t numbers[OUTLINE_MAX_NUMBERS];
} Place;

typedef struct {
    const Export *export;
    Place *places;     /* one for each tensor */
    GArray *roles;     /* of Role, in order of first appearance */
    GPtrArray *blocks; /* their labels, likewise */
    unsigned largest_number;
} Outline;

Outline *outline_new(const Export *export);
void outline_free(Outline *outline);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Outline, outline_free)

static inline const Role *outline_role(const Outline *outline, size_t role)
{
    return &g_array_index(outline->roles, Role, role);
}

/* Whether a whole part of the name is a number, which "fc1" is not. */
bool outline_is_in_block(const char *name);

/* The name from its first telling part: "model." and the like are passed over. */
const char *outline_without_prefix(const char *name);

/* New strings: the tensor's name without what all names share, and that without its block. */
char *outline_name(const Outline *outline, size_t tensor);
char *outline_name_in_block(const Outline *outline, size_t tensor);
