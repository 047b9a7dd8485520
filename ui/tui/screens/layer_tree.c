#include "tui/screens/layer_tree.h"

#include "formats/module_names.h"

#include <stdlib.h>
#include <string.h>

size_t tree_group_limit(const LayerTree *tree)
{
    const TensorTree *tensor_tree = tree->workspace->tensor_tree;
    return MAX(tensor_tree->blocks->len, tensor_tree->roles->len);
}

void tree_start(LayerTree *tree, const Workspace *workspace)
{
    *tree = (LayerTree){
        .workspace = workspace,
        .rows = g_array_new(FALSE, FALSE, sizeof(TreeRow)),
        .tops = g_array_new(FALSE, FALSE, sizeof(TreeRow)),
        .members = g_new(uint32_t, workspace->catalog->count),
        .runs = g_new(uint32_t, workspace->catalog->count),
    };
    tree->unfolded = g_new0(bool, tree_group_limit(tree));
    /* One open block shows what the others hold. */
    tree->unfolded[0] = true;
    tree_rebuild(tree);
}

void tree_clear(LayerTree *tree)
{
    g_free(tree->filter);
    g_free(tree->unfolded);
    g_free(tree->members);
    g_free(tree->runs);
    g_array_unref(tree->rows);
    g_array_unref(tree->tops);
}

void tree_fold_all(LayerTree *tree, bool folded)
{
    memset(tree->unfolded, !folded, tree_group_limit(tree) * sizeof(bool));
}

static int32_t group_of(const LayerTree *tree, uint32_t tensor)
{
    const TreePosition *place = &tree->workspace->tensor_tree->places[tensor];
    if (tree->grouping == GROUP_NOT || place->block == TENSOR_TREE_NO_BLOCK)
        return NO_GROUP;
    return tree->grouping == GROUP_BY_BLOCK ? place->block : (int32_t)place->role;
}

static bool name_holds(const LayerTree *tree, uint32_t tensor, const char *text)
{
    const ExportTensor *source = &tree->workspace->catalog->tensors[tensor];
    return strcasestr(source->source_name, text) ||
           (source->name != source->source_name && strcasestr(source->name, text));
}

static bool passes(const LayerTree *tree, uint32_t tensor)
{
    const Layout *layout = tree->workspace->layout;
    return !tree->filter || name_holds(tree, tensor, tree->filter) ||
           g_ascii_strcasecmp(layout->tensors[tensor].type->name, tree->filter) == 0 ||
           g_ascii_strcasecmp(layout_reason(layout, tensor), tree->filter) == 0;
}

static bool row_holds(const LayerTree *tree, const TreeRow *row, const char *text)
{
    for (uint32_t i = 0; i < row->count; i++)
        if (name_holds(tree, row->tensors[i], text))
            return true;
    return false;
}

/* A block's numbered experts share one row for each role, whose first tensor is their leader.
 * Returns a new array of each tensor's leader, which for all others is the tensor itself. */
static uint32_t *find_leaders(const LayerTree *tree, const uint32_t *top_of_tensor)
{
    const TensorTree *tensor_tree = tree->workspace->tensor_tree;
    size_t count = tree->workspace->catalog->count;
    uint32_t *leaders = g_new0(uint32_t, count);
    g_autofree uint32_t *latest = g_new0(uint32_t, tensor_tree->roles->len); /* plus one */
    g_autofree bool *folds = g_new0(bool, tensor_tree->roles->len);
    for (guint role = 0; role < tensor_tree->roles->len; role++)
        folds[role] = strstr(tensor_tree_role(tensor_tree, role)->label, "experts.*.") != NULL;
    for (uint32_t tensor = 0; tensor < count; tensor++) {
        const TreePosition *place = &tensor_tree->places[tensor];
        uint32_t *leader = &latest[place->role];
        if (!top_of_tensor[tensor])
            continue;
        if (!folds[place->role] || !*leader || group_of(tree, tensor) == NO_GROUP ||
            tensor_tree->places[*leader - 1].block != place->block)
            *leader = tensor + 1;
        leaders[tensor] = *leader - 1;
    }
    return leaders;
}

/* Fills `members` by a counting sort, so that the tensors of a row lie side by side. Each top has
 * its start in `members` already, and a count of 0. */
static void place_members(LayerTree *tree, const uint32_t *top_of_tensor)
{
    size_t count = tree->workspace->catalog->count;
    g_autofree uint32_t *leaders = find_leaders(tree, top_of_tensor);
    /* By leader: how many share its row, and once it is placed, the next one's place. */
    g_autofree uint32_t *next = g_new0(uint32_t, count);
    for (uint32_t tensor = 0; tensor < count; tensor++)
        next[leaders[tensor]] += top_of_tensor[tensor] > 0;
    for (uint32_t tensor = 0; tensor < count; tensor++) {
        if (!top_of_tensor[tensor])
            continue;
        if (leaders[tensor] == tensor) {
            TreeRow *top = &g_array_index(tree->tops, TreeRow, top_of_tensor[tensor] - 1);
            uint32_t start = (uint32_t)(top->tensors - tree->members) + top->count;
            tree->runs[start] = next[tensor];
            top->count += next[tensor];
            next[tensor] = start;
        }
        tree->members[next[leaders[tensor]]++] = tensor;
    }
}

/* Makes the top-level rows in the model's order, from the tensors that pass the filter. */
static void gather(LayerTree *tree)
{
    size_t count = tree->workspace->catalog->count;
    g_autofree uint32_t *top_of_group = g_new0(uint32_t, tree_group_limit(tree)); /* plus one */
    g_autofree uint32_t *top_of_tensor = g_new0(uint32_t, count);                 /* likewise */
    g_array_set_size(tree->tops, 0);
    for (uint32_t tensor = 0; tensor < count; tensor++) {
        if (!passes(tree, tensor))
            continue;
        int32_t group = group_of(tree, tensor);
        uint32_t top = group == NO_GROUP ? 0 : top_of_group[group];
        if (!top) {
            TreeRow row = {NULL, 0, group, group != NO_GROUP};
            top = g_array_append_val(tree->tops, row)->len;
            if (row.is_group)
                top_of_group[group] = top;
        }
        top_of_tensor[tensor] = top;
        g_array_index(tree->tops, TreeRow, top - 1).count++;
    }

    tree->shown = 0;
    for (guint i = 0; i < tree->tops->len; i++) {
        TreeRow *top = &g_array_index(tree->tops, TreeRow, i);
        top->tensors = tree->members + tree->shown;
        tree->shown += top->count;
        top->count = 0;
    }
    place_members(tree, top_of_tensor);
}

typedef struct {
    double number;    /* the largest first */
    const char *text; /* or, if there is any, this */
    uint32_t position;
} SortKey;

static const char *group_label(const LayerTree *tree, int32_t group)
{
    const TensorTree *tensor_tree = tree->workspace->tensor_tree;
    return tree->grouping == GROUP_BY_BLOCK ? tensor_tree->blocks->pdata[group]
                                            : tensor_tree_role(tensor_tree, (size_t)group)->label;
}

static SortKey key_of(const LayerTree *tree, const TreeRow *row, uint32_t position)
{
    SortKey key = {.position = position};
    if (tree->order == BY_NAME) {
        key.text = row->is_group
                       ? group_label(tree, row->group)
                       : tensor_tree_without_prefix(
                             tree->workspace->catalog->tensors[row->tensors[0]].source_name);
        return key;
    }
    GroupTotals total = workspace_total(tree->workspace, row->tensors, row->count);
    if (tree->order == BY_REASON)
        key.text = g_intern_string(workspace_reason(tree->workspace, row->tensors, &total).text);
    else if (tree->order == BY_ERROR)
        key.number = total.error.certainty == CERTAINTY_FAILED ? G_MAXDOUBLE : total.error.nmse;
    else if (tree->order == BY_KLD)
        key.number = total.kld > 0 ? total.kld : 0;
    else if (tree->order == BY_TYPE)
        key.number = (double)total.bytes / (double)MAX(total.weights, 1);
    else
        key.number = (double)(tree->order == BY_SIZE ? total.bytes : total.weights);
    return key;
}

static int compare_keys(const void *left, const void *right)
{
    const SortKey *a = left, *b = right;
    int order = a->text ? text_compare_naturally(a->text, b->text)
                        : (a->number < b->number) - (a->number > b->number);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

static void sort_rows(const LayerTree *tree, TreeRow *rows, uint32_t count)
{
    if (count < 2 || (tree->order == BY_MODEL && !tree->inverted))
        return;
    g_autofree TreeRow *unsorted = g_memdup2(rows, count * sizeof(TreeRow));
    g_autofree SortKey *keys = g_new(SortKey, count);
    for (uint32_t i = 0; i < count; i++)
        keys[i] = tree->order == BY_MODEL ? (SortKey){.position = i} : key_of(tree, &rows[i], i);
    qsort(keys, count, sizeof(SortKey), compare_keys);
    for (uint32_t i = 0; i < count; i++)
        rows[i] = unsorted[keys[tree->inverted ? count - 1 - i : i].position];
}

static void append_members(const LayerTree *tree, const TreeRow *group, GArray *rows)
{
    guint start = rows->len;
    const uint32_t *runs = tree->runs + (group->tensors - tree->members);
    for (uint32_t i = 0; i < group->count; i += runs[i]) {
        TreeRow row = {group->tensors + i, runs[i], group->group, false};
        g_array_append_val(rows, row);
    }
    sort_rows(tree, &g_array_index(rows, TreeRow, start), rows->len - start);
}

void tree_rebuild(LayerTree *tree)
{
    gather(tree);
    sort_rows(tree, (TreeRow *)(void *)tree->tops->data, tree->tops->len);
    g_array_set_size(tree->rows, 0);
    for (guint i = 0; i < tree->tops->len; i++) {
        const TreeRow *top = &g_array_index(tree->tops, TreeRow, i);
        g_array_append_vals(tree->rows, top, 1);
        if (top->is_group && tree->unfolded[top->group])
            append_members(tree, top, tree->rows);
    }
}

static bool row_has(const TreeRow *row, uint32_t tensor)
{
    for (uint32_t i = 0; i < row->count; i++)
        if (row->tensors[i] == tensor)
            return true;
    return false;
}

int tree_find(const LayerTree *tree, uint32_t tensor, bool as_group)
{
    int32_t group = group_of(tree, tensor);
    int group_row = -1;
    for (int i = 0; i < (int)tree->rows->len; i++) {
        const TreeRow *row = tree_row(tree, i);
        if (row->is_group && row->group == group)
            group_row = i;
        else if (!row->is_group && row_has(row, tensor) && !(as_group && group_row >= 0))
            return i;
    }
    return group_row;
}

/* Among the members of a folded group, the first that matches in the direction of the search. */
static const uint32_t *search_folded(const LayerTree *tree, const TreeRow *group, const char *text,
                                     int step)
{
    g_autoptr(GArray) members = g_array_new(FALSE, FALSE, sizeof(TreeRow));
    append_members(tree, group, members);
    for (guint i = 0; i < members->len; i++) {
        const TreeRow *row = &g_array_index(members, TreeRow, step < 0 ? members->len - 1 - i : i);
        if (row_holds(tree, row, text))
            return row->tensors;
    }
    return NULL;
}

int tree_search(LayerTree *tree, const char *text, int from, int step)
{
    int count = (int)tree->rows->len;
    for (int i = 0; i < count; i++) {
        int at = step < 0 ? (from - 1 - i + 2 * count) % count : (from + step + i) % count;
        const TreeRow *row = tree_row(tree, at);
        if (!row->is_group && row_holds(tree, row, text))
            return at;
        const uint32_t *found = row->is_group && !tree->unfolded[row->group]
                                    ? search_folded(tree, row, text, step)
                                    : NULL;
        if (found) {
            uint32_t tensor = *found;
            tree->unfolded[row->group] = true;
            tree_rebuild(tree);
            return tree_find(tree, tensor, false);
        }
    }
    return -1;
}

/* The first expert's name in full, with * for its number. */
static char *experts_name(const LayerTree *tree, const TreeRow *row)
{
    g_autofree char *name = tensor_tree_name(tree->workspace->tensor_tree, row->tensors[0]);
    const char *number = module_expert_number(name);
    return number ? g_strdup_printf("%.*s*%s", (int)(number - name), name,
                                    number + strspn(number, "0123456789"))
                  : g_steal_pointer(&name);
}

static char *experts_label(const LayerTree *tree, const TreeRow *row)
{
    const TensorTree *tensor_tree = tree->workspace->tensor_tree;
    const TreePosition *place = &tensor_tree->places[row->tensors[0]];
    return g_strdup_printf("%s ×%u",
                           tree->grouping == GROUP_BY_BLOCK
                               ? tensor_tree_role(tensor_tree, place->role)->label
                               : (char *)tensor_tree->blocks->pdata[place->block],
                           row->count);
}

char *tree_label(const LayerTree *tree, const TreeRow *row)
{
    if (row->is_group)
        return g_strdup(group_label(tree, row->group));
    if (row->count > 1)
        return experts_label(tree, row);
    if (row->group != NO_GROUP && tree->grouping == GROUP_BY_BLOCK)
        return tensor_tree_name_in_block(tree->workspace->tensor_tree, row->tensors[0]);
    const TensorTree *tensor_tree = tree->workspace->tensor_tree;
    const TreePosition *place = &tensor_tree->places[row->tensors[0]];
    /* Under its role, a tensor needs only its block, unless the block has several of them. */
    if (row->group != NO_GROUP && !strchr(tensor_tree_role(tensor_tree, place->role)->label, '*'))
        return g_strdup(tensor_tree->blocks->pdata[place->block]);
    return tensor_tree_name(tensor_tree, row->tensors[0]);
}

char *tree_name(const LayerTree *tree, const TreeRow *row)
{
    if (!row->is_group)
        return row->count > 1 ? experts_name(tree, row)
                              : tensor_tree_name(tree->workspace->tensor_tree, row->tensors[0]);
    const char *label = group_label(tree, row->group);
    if (tree->filter)
        return g_strconcat(label, " (as filtered)", NULL);
    return g_strconcat(tree->grouping == GROUP_BY_ROLE ? "every " : "", label, NULL);
}
