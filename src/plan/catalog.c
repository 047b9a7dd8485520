#include "plan/catalog.h"

#include "plan/pattern.h"

#include <string.h>

/* Keeps a suggestion quick on the largest models, whose names repeat anyway. */
enum { NAMES_TRIED_FOR_NEAREST = 2000 };

typedef struct {
    Matches matches;
    const char *nearest;
} Answer;

static void answer_free(void *pointer)
{
    Answer *answer = pointer;
    g_free(answer->matches.tensors);
    g_free(answer);
}

Catalog *catalog_open(const char *path, GError **error)
{
    g_autoptr(Model) model = model_open(path, error);
    Export *export = model ? export_gguf(model, error) : NULL;
    if (!export)
        return NULL;
    Catalog *catalog = g_new(Catalog, 1);
    *catalog = (Catalog){
        .model = g_steal_pointer(&model),
        .export = export,
        .tensors = export->tensors,
        .count = export->tensor_count,
        .facts = preset_facts(export),
        .answers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, answer_free),
    };
    return catalog;
}

void catalog_free(Catalog *catalog)
{
    if (!catalog)
        return;
    g_hash_table_unref(catalog->answers);
    g_free(catalog->facts);
    export_free(catalog->export);
    model_free(catalog->model);
    g_free(catalog);
}

static bool tensor_matches(const ExportTensor *tensor, const Pattern *pattern)
{
    return pattern_matches(pattern, tensor->source_name) ||
           (tensor->name != tensor->source_name && pattern_matches(pattern, tensor->name)) ||
           (tensor->tied && (pattern_matches(pattern, "lm_head.weight") ||
                             pattern_matches(pattern, "output.weight")));
}

static Answer *answer_for(const Catalog *catalog, const char *text, bool is_pattern)
{
    g_autofree char *question = g_strconcat(is_pattern ? "match " : "contain ", text, NULL);
    Answer *answer = g_hash_table_lookup(catalog->answers, question);
    if (answer)
        return answer;

    g_autoptr(Pattern) pattern = is_pattern ? pattern_new(text, NULL) : NULL;
    uint32_t *found = g_new(uint32_t, catalog->count);
    size_t count = 0;
    for (uint32_t i = 0; i < catalog->count; i++) {
        const ExportTensor *tensor = &catalog->tensors[i];
        if (pattern ? tensor_matches(tensor, pattern)
                    : strstr(tensor->source_name, text) || strstr(tensor->name, text))
            found[count++] = i;
    }
    answer = g_new0(Answer, 1);
    answer->matches = (Matches){g_renew(uint32_t, found, count), count};
    g_hash_table_insert(catalog->answers, g_steal_pointer(&question), answer);
    return answer;
}

const Matches *catalog_match(const Catalog *catalog, const char *pattern)
{
    return &answer_for(catalog, pattern, true)->matches;
}

const Matches *catalog_containing(const Catalog *catalog, const char *text)
{
    return &answer_for(catalog, text, false)->matches;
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
    Answer *answer = answer_for(catalog, pattern, false);
    if (answer->nearest)
        return answer->nearest;
    g_autofree char *typed = g_strndup(pattern + (g_str_has_prefix(pattern, "re:") ? 3 : 0), 128);
    size_t dots = 0, least = SIZE_MAX;
    for (const char *at = typed; *at; at++)
        dots += *at == '.';

    for (size_t i = 0; i < catalog->count; i++) {
        if (i >= NAMES_TRIED_FOR_NEAREST / 2 && catalog->count - i > NAMES_TRIED_FOR_NEAREST / 2)
            continue;
        const ExportTensor *tensor = &catalog->tensors[i];
        const char *names[] = {tensor->source_name, tensor->name,
                               tensor->tied ? "lm_head.weight" : NULL, NULL};
        for (const char **name = names; *name; name++) {
            size_t distance = distance_to_parts(typed, dots, *name);
            if (distance < least) {
                least = distance;
                answer->nearest = *name;
            }
        }
    }
    return answer->nearest;
}
