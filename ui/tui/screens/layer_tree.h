/* The rows of the Layers screen: tensors grouped, filtered, sorted and folded. */
#pragma once

#include "session/workspace.h"

typedef enum { GROUP_BY_BLOCK, GROUP_BY_ROLE, GROUP_NOT, GROUPING_COUNT } Grouping;
typedef enum {
    BY_MODEL,
    BY_NAME,
    BY_SHAPE,
    BY_TYPE,
    BY_SIZE,
    BY_ERROR,
    BY_REASON,
    BY_KLD, /* last, since it needs the sensitivity */
    ORDER_COUNT
} SortOrder;
enum { NO_GROUP = -1 };

/* A group, one tensor, or the same matrix of each of a block's numbered experts. */
typedef struct {
    const uint32_t *tensors;
    uint32_t count;
    int32_t group; /* the row's own or its parent's; or NO_GROUP */
    bool is_group;
} TreeRow;

typedef struct {
    const Workspace *workspace;
    /* Call tree_rebuild after changing any of these. */
    Grouping grouping;
    SortOrder order;
    bool inverted;
    char *filter;   /* or NULL */
    bool *unfolded; /* for each group */

    GArray *rows;
    GArray *tops;      /* the rows that are in no group, folded or not */
    uint32_t *members; /* of all the tops */
    uint32_t *runs;    /* for each member that starts a row, the tensors in that row */
    size_t shown;      /* tensors that pass the filter */
} LayerTree;

void tree_start(LayerTree *tree, const Workspace *workspace);
void tree_clear(LayerTree *tree);
void tree_rebuild(LayerTree *tree);

/* The length of `unfolded`. */
size_t tree_group_limit(const LayerTree *tree);
void tree_fold_all(LayerTree *tree, bool folded);

static inline const TreeRow *tree_row(const LayerTree *tree, int row)
{
    return &g_array_index(tree->rows, TreeRow, row);
}

/* The row of the tensor or, if it is folded away or `as_group`, of its group; else -1. */
int tree_find(const LayerTree *tree, uint32_t tensor, bool as_group);

/* The row of the next tensor from `from` that has the text in a name, unfolding its group; or -1.
 * `step` is 1 or -1, or 0 to go forwards but count `from` itself. */
int tree_search(LayerTree *tree, const char *text, int from, int step);

/* New strings: as the row shows it, and in full. */
char *tree_label(const LayerTree *tree, const TreeRow *row);
char *tree_name(const LayerTree *tree, const TreeRow *row);
