/* Answers the questions that plans ask about names. */
#include "plan/catalog.h"

#include "export/gguf/tensor_table.h"
#include "plan/options/pattern.h"

#include <string.h>

/* Keeps a suggestion quick on the largest models, whose names repeat anyway. */
enum { NAMES_TRIED_FOR_NEAREST = 2000 };

typedef struct {
    Matches matches;
    const char *nearest;
} NameQuery;

static void query_free(void *pointer)
{
    NameQuery *query = pointer;
    g_free(query->matches.tensors);
    g_free(query);
}

static void add_name(GString *names, const char *name)
{
    g_string_append_len(names, name, (gssize)strlen(name) + 1);
}

void catalog_index_names(Catalog *catalog)
{
    catalog->answers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, query_free);
    catalog->names = g_string_new(NULL);
    catalog->name_ends = g_new(size_t, catalog->count);
    for (size_t i = 0; i < catalog->count; i++) {
        const ExportTensor *tensor = &catalog->tensors[i];
        add_name(catalog->names, tensor->source_name);
        /* After pruning, a GGUF name could mean two tensors; it stays the source's. */
        bool is_ambiguous = g_str_has_prefix(tensor->source_name, GGUF_BLOCK);
        if (!is_ambiguous && !g_str_equal(tensor->name, tensor->source_name))
            add_name(catalog->names, tensor->name);
        if (tensor->tied) {
            add_name(catalog->names, "lm_head.weight");
            add_name(catalog->names, "output.weight");
        }
        catalog->name_ends[i] = catalog->names->len;
    }
}

static const char *names_of(const Catalog *catalog, size_t tensor)
{
    return catalog->names->str + (tensor > 0 ? catalog->name_ends[tensor - 1] : 0);
}

static bool tensor_matches(const Catalog *catalog, size_t tensor, const Pattern *pattern)
{
    for (const char *name = names_of(catalog, tensor); name < names_of(catalog, tensor + 1);
         name += strlen(name) + 1)
        if (pattern_matches(pattern, name))
            return true;
    return false;
}

/* The tensors that have the needle in a name and, unless it is NULL, match the pattern. */
static Matches search(const Catalog *catalog, const char *needle, const Pattern *pattern)
{
    uint32_t *found = g_new(uint32_t, catalog->count);
    size_t count = 0, length = strlen(needle);
    const char *end = names_of(catalog, catalog->count);
    for (uint32_t i = 0; i < catalog->count; i++) {
        const char *start = names_of(catalog, i),
                   *hit = memmem(start, (size_t)(end - start), needle, length);
        if (!hit)
            break;
        while (names_of(catalog, i + 1) <= hit)
            i++;
        if (!pattern || tensor_matches(catalog, i, pattern))
            found[count++] = i;
    }
    return (Matches){g_renew(uint32_t, found, count), count};
}

static NameQuery *query_for(const Catalog *catalog, const char *text, bool is_pattern)
{
    g_autofree char *key = g_strconcat(is_pattern ? "match " : "contain ", text, NULL);
    NameQuery *query = g_hash_table_lookup(catalog->answers, key);
    if (query)
        return query;

    g_autoptr(Pattern) pattern = is_pattern ? pattern_new(text, NULL) : NULL;
    g_assert(pattern || !is_pattern);
    query = g_new0(NameQuery, 1);
    query->matches = search(catalog, pattern ? pattern_needle(pattern) : text, pattern);
    g_hash_table_insert(catalog->answers, g_steal_pointer(&key), query);
    return query;
}

const Matches *catalog_match(const Catalog *catalog, const char *pattern)
{
    return &query_for(catalog, pattern, true)->matches;
}

const Matches *catalog_containing(const Catalog *catalog, const char *text)
{
    return &query_for(catalog, text, false)->matches;
}

/* The fewest edits from the pattern to a run of as many parts of the name. */
static size_t distance_to_parts(const char *pattern, size_t dots, const char *name)
{
    size_t least = text_distance(pattern, name);
    for (const char *start = name; *start; start += *start == '.') {
        const char *end = start + strcspn(start, ".");
        for (size_t i = 0; i < dots && *end; i++)
            end += 1 + strcspn(end + 1, ".");
        g_autofree char *run = g_strndup(start, (size_t)(end - start));
        size_t distance = text_distance(pattern, run);
        /* Half of a part, such as "down", means that part more surely than a short look-alike. */
        if (strstr(run, pattern))
            distance = 1;
        least = MIN(least, distance);
        start += strcspn(start, ".");
    }
    return least;
}

const char *catalog_nearest(const Catalog *catalog, const char *pattern)
{
    NameQuery *query = query_for(catalog, pattern, false);
    if (query->nearest)
        return query->nearest;
    g_autofree char *typed = g_strndup(pattern + (g_str_has_prefix(pattern, "re:") ? 3 : 0), 128);
    size_t dots = 0, least = SIZE_MAX;
    for (const char *at = typed; *at; at++)
        dots += *at == '.';

    for (size_t i = 0; i < catalog->count; i++) {
        if (i >= NAMES_TRIED_FOR_NEAREST / 2 && catalog->count - i > NAMES_TRIED_FOR_NEAREST / 2)
            continue;
        for (const char *name = names_of(catalog, i); name < names_of(catalog, i + 1);
             name += strlen(name) + 1) {
            size_t distance = distance_to_parts(typed, dots, name);
            if (distance < least) {
                least = distance;
                query->nearest = name;
            }
        }
    }
    return query->nearest;
}
