#include "plan/select/pattern_inference.h"

#include <string.h>

typedef struct {
    const Catalog *catalog;
    const TensorTree *tree;
    bool *wanted;
    const bool *allowed;
    size_t seed; /* a wanted tensor that the next pattern must match */
} PatternSearch;

/* The first parts of the seed's name. Of the numbers in them, the one at `varied` is any of a set;
 * those before it are the seed's, and those after it are anything. */
typedef struct {
    unsigned parts;
    unsigned varied;
    size_t gain;      /* wanted tensors that it matches */
    GString *numbers; /* the set, as a part of a pattern */
} NameGroup;

static bool shares_parts(const TreeRole *a, const TreeRole *b, unsigned parts)
{
    for (unsigned i = 0; i < parts; i++)
        if (i >= b->part_count || g_strcmp0(a->parts[i], b->parts[i]) != 0)
            return false;
    return true;
}

static void write_numbers(GString *out, const int32_t *gains, unsigned count)
{
    unsigned members = 0;
    g_string_truncate(out, 0);
    for (unsigned first = 0; first < count; first++) {
        if (gains[first] <= 0)
            continue;
        unsigned last = first;
        while (last + 1 < count && gains[last + 1] > 0)
            last++;
        g_string_append_printf(out, "%s%u", members ? "," : "", first);
        if (last > first)
            g_string_append_printf(out, "%c%u", last > first + 1 ? '-' : ',', last);
        members += last - first + 1;
        first = last;
    }
    if (members > 1)
        g_string_append_c(g_string_prepend_c(out, '['), ']');
}

/* Replaces `best` if this group gains more. */
static void try_group(const PatternSearch *search, const bool *roles, unsigned parts,
                      unsigned varied, bool has_numbers, NameGroup *best)
{
    const TreePosition *places = search->tree->places, *seed = &places[search->seed];
    unsigned count = search->tree->largest_number + 1;
    /* For each value of the varied number: its wanted tensors, or -1 once one is not allowed. */
    g_autofree int32_t *gains = g_new0(int32_t, count);
    const int32_t *seed_gain = &gains[has_numbers ? seed->numbers[varied] : 0];
    bool any_barred = false;
    for (size_t i = 0; i < search->catalog->count && *seed_gain >= 0; i++) {
        bool member = roles[places[i].role];
        for (unsigned n = 0; n < varied; n++)
            member &= places[i].numbers[n] == seed->numbers[n];
        if (!member)
            continue;
        int32_t *gain = &gains[has_numbers ? places[i].numbers[varied] : 0];
        *gain = search->allowed[i] && *gain >= 0 ? *gain + search->wanted[i] : -1;
        any_barred |= *gain < 0;
    }

    size_t total = 0;
    for (unsigned number = 0; number < count; number++)
        total += (size_t)MAX(gains[number], 0);
    if (*seed_gain < 0 || total <= best->gain)
        return;
    *best = (NameGroup){parts, varied, total, best->numbers};
    if (any_barred)
        write_numbers(best->numbers, gains, count);
    else
        g_string_assign(best->numbers, "*");
}

static void find_group(const PatternSearch *search, const TreeRole *role, NameGroup *best)
{
    const TensorTree *tree = search->tree;
    g_autofree bool *roles = g_new0(bool, tree->roles->len);
    size_t previous = 0;
    unsigned numbers = 0;
    for (unsigned parts = 0; parts <= role->part_count; parts++) {
        bool ends_in_number = parts > 0 && !role->parts[parts - 1];
        size_t sharing = 0;
        for (guint other = 0; other < tree->roles->len; other++) {
            roles[other] = shares_parts(role, tensor_tree_role(tree, other), parts);
            sharing += roles[other];
        }
        numbers += ends_in_number;
        for (unsigned varied = 0; varied < MAX(numbers, 1); varied++)
            if (sharing != previous || (ends_in_number && varied + 1 == numbers))
                try_group(search, roles, parts, varied, numbers > 0, best);
        previous = sharing;
    }
}

/* A group goes by the source's names alone, from their start. A pattern also matches the target's
 * names, and anywhere in them, so it has to be checked. */
static bool is_safe(const PatternSearch *search, const char *pattern)
{
    g_autofree char *stripped = g_strstrip(g_strdup(pattern));
    if (!*pattern || !g_str_equal(stripped, pattern) || g_str_has_prefix(pattern, "re:"))
        return false;
    const Matches *matches = catalog_match(search->catalog, pattern);
    bool has_seed = false;
    for (size_t i = 0; i < matches->count; i++) {
        if (!search->allowed[matches->tensors[i]])
            return false;
        has_seed |= matches->tensors[i] == search->seed;
    }
    return has_seed;
}

/* The shortest ending of the group's parts that means the same; NULL if none does. */
static char *spell_group(const PatternSearch *search, const TreeRole *role, const NameGroup *group)
{
    if (group->parts == 0)
        return g_strdup("*");
    g_auto(GStrv) parts = g_new0(char *, group->parts + 1);
    unsigned latest_start = group->parts - 1;
    for (unsigned i = 0, number = 0; i < group->parts; i++) {
        if (role->parts[i]) {
            parts[i] = g_strdup(role->parts[i]);
            continue;
        }
        if (number < group->varied)
            parts[i] = g_strdup_printf("%u", search->tree->places[search->seed].numbers[number]);
        else
            parts[i] = g_strdup(number == group->varied ? group->numbers->str : "*");
        number++;
        /* A number means little without the word before it. */
        if (parts[i][0] != '*')
            latest_start = MIN(latest_start, i > 0 ? i - 1 : 0);
    }
    for (unsigned start = latest_start + 1; start-- > 0;) {
        if (start > 0 && (!role->parts[start] || g_str_equal(parts[start], "weight")))
            continue;
        g_autofree char *pattern = g_strjoinv(".", parts + start);
        if (is_safe(search, pattern))
            return g_steal_pointer(&pattern);
    }
    return NULL;
}

static char *next_pattern(const PatternSearch *search)
{
    const TreeRole *role = tensor_tree_role(search->tree, search->tree->places[search->seed].role);
    g_autoptr(GString) numbers = g_string_new(NULL);
    NameGroup best = {.numbers = numbers};
    find_group(search, role, &best);
    char *pattern = best.gain > 0 ? spell_group(search, role, &best) : NULL;
    if (pattern)
        return pattern;
    g_autofree char *escaped =
        g_regex_escape_string(search->catalog->tensors[search->seed].source_name, -1);
    return g_strconcat("re:^", escaped, "$", NULL);
}

GPtrArray *infer_patterns(const Catalog *catalog, const TensorTree *tree, bool *wanted,
                          const bool *allowed)
{
    GPtrArray *patterns = g_ptr_array_new_with_free_func(g_free);
    for (PatternSearch search = {catalog, tree, wanted, allowed, 0}; search.seed < catalog->count;
         search.seed++) {
        if (!wanted[search.seed])
            continue;
        char *pattern = next_pattern(&search);
        const Matches *matches = catalog_match(catalog, pattern);
        for (size_t i = 0; i < matches->count; i++)
            wanted[matches->tensors[i]] = false;
        g_ptr_array_add(patterns, pattern);
    }
    return patterns;
}
