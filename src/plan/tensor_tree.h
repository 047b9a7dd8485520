/* A model's blocks and roles, read from its tensors' names alone.
 *
 * In model.layers.3.mlp.down_proj.weight the first number names the block, layers.3, and the name
 * without its numbers is the role, which that tensor shares with its kind in every other block. */
#pragma once

#include "export/export.h"

enum { TENSOR_TREE_MAX_NUMBERS = 3, TENSOR_TREE_NO_BLOCK = -1 };

typedef struct {
    char **parts; /* of the name, with NULL in place of each number */
    unsigned part_count;
    char *label; /* "mlp.down_proj" */
} TreeRole;

typedef struct {
    uint32_t role;
    int32_t block;
    uint16_t numbers[TENSOR_TREE_MAX_NUMBERS];
} TreePosition;

typedef struct {
    const Export *export;
    TreePosition *places; /* one for each tensor */
    GArray *roles;        /* of TreeRole, in order of first appearance */
    GPtrArray *blocks;    /* their labels, likewise */
    unsigned largest_number;
} TensorTree;

TensorTree *tensor_tree_new(const Export *export);
void tensor_tree_free(TensorTree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TensorTree, tensor_tree_free)

static inline const TreeRole *tensor_tree_role(const TensorTree *tree, size_t role)
{
    return &g_array_index(tree->roles, TreeRole, role);
}

/* Whether a whole part of the name is a number, which "fc1" is not. */
bool tensor_tree_is_in_block(const char *name);

/* The name from its first telling part: "model." and the like are passed over. */
const char *tensor_tree_without_prefix(const char *name);

/* New strings: the tensor's name without what all names share, and that without its block. */
char *tensor_tree_name(const TensorTree *tree, size_t tensor);
char *tensor_tree_name_in_block(const TensorTree *tree, size_t tensor);
