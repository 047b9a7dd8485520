/* Names form a tree of dot-separated parts, and natural order keeps each branch together. So only
 * the branches of each node need sorting, by the place of their word in a list. */
#include "export/hf/order.h"

#include "base/json_scan.h"

#include <string.h>

enum { DEEPEST = 32 };

typedef struct {
    json_t *places[2]; /* of words outside blocks, and within them */
    const ExportTensor *unsorted;
    ExportTensor *next;
} NameSorter;

typedef struct {
    size_t first, count;
    size_t length; /* of the names' common start, with its dot */
    json_int_t place;
} NameBranch;

static json_t *places_of(const json_t *words)
{
    json_t *places = json_object();
    for (size_t i = 0; i < json_array_size(words); i++)
        json_object_set_new(places, json_string_value(json_array_get(words, i)),
                            json_integer((json_int_t)i));
    return places;
}

static int compare_branches(const void *left, const void *right)
{
    const NameBranch *a = left, *b = right;
    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return a->first < b->first ? -1 : 1;
}

static NameBranch branch_at(const NameSorter *sorter, const NameBranch *node, size_t first,
                            bool in_block)
{
    const char *word = sorter->unsorted[first].name + node->length;
    size_t length = strcspn(word, ".");
    const json_t *place = json_object_getn(sorter->places[in_block], word, length);
    if (!place)
        place = json_object_get(sorter->places[in_block], "*");
    NameBranch branch = {first, 1, node->length + length + 1, json_integer_value(place)};
    while (word[length] && first + branch.count < node->first + node->count &&
           strncmp(sorter->unsorted[first + branch.count].name + node->length, word, length + 1) ==
               0)
        branch.count++;
    return branch;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST
static void add_sorted(NameSorter *sorter, const NameBranch *node, bool in_block, unsigned depth)
{
    if (node->count == 1 || depth == DEEPEST) {
        memcpy(sorter->next, sorter->unsorted + node->first, node->count * sizeof *sorter->next);
        sorter->next += node->count;
        return;
    }
    g_autofree NameBranch *branches = g_new(NameBranch, node->count);
    size_t count = 0;
    for (size_t i = node->first; i < node->first + node->count; i += branches[count++].count)
        branches[count] = branch_at(sorter, node, i, in_block);
    qsort(branches, count, sizeof *branches, compare_branches);
    for (size_t i = 0; i < count; i++) {
        bool numbered = g_ascii_isdigit(sorter->unsorted[branches[i].first].name[node->length]);
        add_sorted(sorter, &branches[i], in_block || numbered, depth + 1);
    }
}

void sort_by_computation_order(ExportTensor *tensors, size_t count, const json_t *data)
{
    g_autofree ExportTensor *unsorted = g_memdup2(tensors, count * sizeof *tensors);
    g_autoptr(json_t) outside = places_of(json_object_get(data, "order_outside_blocks"));
    g_autoptr(json_t) within = places_of(json_object_get(data, "order_in_blocks"));
    NameSorter sorter = {{outside, within}, unsorted, tensors};
    add_sorted(&sorter, &(NameBranch){.count = count}, false, 0);
}
