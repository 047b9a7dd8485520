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
} Sorter;

typedef struct {
    size_t first, count;
    size_t length; /* of the names' common start, with its dot */
    json_int_t place;
} Branch;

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
    const Branch *a = left, *b = right;
    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return a->first < b->first ? -1 : 1;
}

static Branch branch_at(const Sorter *sorter, const Branch *node, size_t first, bool in_block)
{
    const char *word = sorter->unsorted[first].name + node->length;
    size_t length = strcspn(word, ".");
    const json_t *place = json_object_getn(sorter->places[in_block], word, length);
    if (!place)
        place = json_object_get(sorter->places[in_block], "*");
    Branch branch = {first, 1, node->length + length + 1, json_integer_value(place)};
    while (word[length] && first + branch.count < node->first + node->count &&
           strncmp(sorter->unsorted[first + branch.count].name + node->length, word, length + 1) ==
               0)
        branch.count++;
    return branch;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST
static void add_sorted(Sorter *sorter, const Branch *node, bool in_block, unsigned depth)
{
    if (node->count == 1 || depth == DEEPEST) {
        memcpy(sorter->next, sorter->unsorted + node->first, node->count * sizeof *sorter->next);
        sorter->next += node->count;
        return;
    }
    g_autofree Branch *branches = g_new(Branch, node->count);
    size_t count = 0;
    for (size_t i = node->first; i < node->first + node->count; i += branches[count++].count)
        branches[count] = branch_at(sorter, node, i, in_block);
    qsort(branches, count, sizeof *branches, compare_branches);
    for (size_t i = 0; i < count; i++) {
        bool numbered = g_ascii_isdigit(sorter->unsorted[branches[i].first].name[node->length]);
        add_sorted(sorter, &branches[i], in_block || numbered, depth + 1);
    }
}

void layer_order_sort(ExportTensor *tensors, size_t count, const json_t *knowledge)
{
    g_autofree ExportTensor *unsorted = g_memdup2(tensors, count * sizeof *tensors);
    g_autoptr(json_t) outside = places_of(json_object_get(knowledge, "order_outside_blocks"));
    g_autoptr(json_t) within = places_of(json_object_get(knowledge, "order_in_blocks"));
    Sorter sorter = {{outside, within}, unsorted, tensors};
    add_sorted(&sorter, &(Branch){.count = count}, false, 0);
}
