/* Judges each built-in description by the model's tensors, and between equals by its config:
 *
 *     likeness = kinds of tensor that both have / kinds that either needs
 *
 * A kind is a name with its numbers left out. Names are compared by their ends, since a family's
 * prefix says nothing of its blocks. */
#include "export/gguf/nearest_family.h"

#include "container/tensor_name.h"
#include "model/architecture.h"
#include "model/layer_roles.h"
#include "model/user_description.h"

#include <string.h>

/* Below this likeness, naming a family would mislead. */
#define MIN_LIKENESS 0.4
/* How much a kind counts that only some models of the family need. Such a bias does not count,
 * and experts count in full. */
#define OPTIONAL_SHARE 0.25

typedef struct {
    const char *model_type;
    size_t shared; /* kinds of tensor that both have */
    double likeness;
    int keys;          /* of the config that the description reads, less those that it misses */
    size_t same_start; /* of the two model_types, unless it is a few letters by chance */
    size_t length;     /* of the description: the plainer of two is nearer */
} FamilyMatch;

/* A new string: "layers.N.mlp.experts.E.up_proj.weight" and its tensors all give
 * ".layers.#.mlp.experts.#.up_proj.weight". */
static char *kind_of(const char *name)
{
    g_auto(GStrv) parts = g_strsplit(name, ".", -1);
    GString *kind = g_string_new(NULL);
    for (char **part = parts; *part; part++) {
        bool is_number = **part && (*part)[strspn(*part, "0123456789")] == '\0';
        bool is_mark = g_str_equal(*part, "N") || g_str_equal(*part, "E");
        g_string_append_printf(kind, ".%s", is_number || is_mark ? "#" : *part);
    }
    return g_string_free(kind, FALSE);
}

/* The set of the language model's kinds of tensor. Towers and extra heads do not count. */
static GHashTable *list_kinds(const Model *model)
{
    enum { MAX_KINDS = 1024 };
    g_autoptr(LayerRoles) roles = layer_roles_new(model->config, &format_gguf);
    GHashTable *kinds = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < model->tensor_count && g_hash_table_size(kinds) < MAX_KINDS; i++) {
        const char *name = model->tensors[i].name;
        g_autofree char *kind = kind_of(name);
        if (g_hash_table_contains(kinds, kind) || g_str_has_suffix(name, "inv_freq"))
            continue;
        g_autofree char *weight =
            g_str_has_suffix(name, ".weight") ? g_strdup(name) : g_strconcat(name, ".weight", NULL);
        if (!layer_role(roles, weight)->section)
            g_hash_table_add(kinds, g_steal_pointer(&kind));
    }
    return kinds;
}

/* Adds the model's kinds that end in a rule's source name to `found`. True if there are any. */
static bool find_source(GHashTable *kinds, const char *source, GHashTable *found)
{
    g_autofree char *ending = kind_of(source);
    /* A fused stack of experts is stored without the name of its half. */
    if (g_str_has_suffix(ending, ".gate") || g_str_has_suffix(ending, ".up"))
        *strrchr(ending, '.') = '\0';
    bool in_block = strchr(ending, '#'), any = false;
    GHashTableIter each;
    g_hash_table_iter_init(&each, kinds);
    for (void *kind; g_hash_table_iter_next(&each, &kind, NULL);) {
        if (g_str_has_suffix(kind, ending) && (in_block || !strchr(kind, '#'))) {
            g_hash_table_add(found, kind);
            any = true;
        }
    }
    return any;
}

static void compare_tensors(FamilyMatch *match, const json_t *description, GHashTable *kinds)
{
    g_autoptr(GHashTable) found = g_hash_table_new(NULL, NULL);
    double either = g_hash_table_size(kinds);
    const char *target;
    json_t *rule;
    json_object_foreach (json_object_get(description, "tensors"), target, rule) {
        json_t *spellings = json_object_get(rule, "spellings");
        g_autoptr(json_t) sources =
            list_of_values(spellings ? spellings : json_object_get(rule, "source"));
        bool has = json_array_size(sources) == 0;
        for (size_t i = 0; i < json_array_size(sources); i++)
            has |= find_source(kinds, json_string_value(json_array_get(sources, i)), found);
        /* Any model may tie its output layer. */
        if (has || g_str_equal(target, GGUF_OUTPUT))
            continue;
        if (!json_object_get(rule, "when") || name_is_expert_stack(target))
            either += 1;
        else if (!g_str_has_suffix(target, "bias"))
            either += OPTIONAL_SHARE;
    }
    match->shared = g_hash_table_size(found);
    match->likeness = (double)match->shared / MAX(either, 1);
}

/* A description reads the keys that occur in its rules as words, and expects those that it has
 * defaults for. */
static void compare_config(FamilyMatch *match, const json_t *description, json_t *config)
{
    g_autoptr(json_t) rules = json_copy((json_t *)description);
    json_object_del(rules, "defaults");
    char *text = json_dumps(rules, JSON_COMPACT);
    match->length = strlen(text);
    g_auto(GStrv) words = g_strsplit_set(text, "\" ", -1);
    free(text);
    g_autoptr(GHashTable) read = g_hash_table_new(g_str_hash, g_str_equal);
    for (char **word = words; *word; word++)
        g_hash_table_add(read, *word);
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value)
        match->keys += g_hash_table_contains(read, key);
    json_object_foreach (json_object_get(description, "defaults"), key, value)
        match->keys -= !json_object_get(config, key);
    /* A family that wraps its text model is no match for a plain one. */
    const char *nested = member_text(description, "nested_config");
    match->keys -= nested && !json_object_get(config, nested);
}

static bool is_nearer(const FamilyMatch *a, const FamilyMatch *b)
{
    if (a->likeness != b->likeness)
        return a->likeness > b->likeness;
    if (a->keys != b->keys)
        return a->keys > b->keys;
    if (a->same_start != b->same_start)
        return a->same_start > b->same_start;
    return a->length < b->length;
}

static size_t same_start(const char *a, const char *b)
{
    enum { SHORTEST_NAME = 3 };
    size_t length = 0;
    while (a[length] && a[length] == b[length])
        length++;
    return length < SHORTEST_NAME ? 0 : length;
}

/* A new clause on the nearest family. */
static char *describe_nearest(const Model *model)
{
    g_autoptr(GHashTable) kinds = list_kinds(model);
    g_autoptr(json_t) config = json_copy(model->config);
    json_object_update(config, json_object_get(model->config, "text_config"));
    g_auto(GStrv) model_types = architecture_model_types();
    FamilyMatch best = {0};
    for (char **model_type = model_types; *model_type; model_type++) {
        g_autofree char *file = description_file(*model_type);
        g_autoptr(json_t) description = description_load(file, true);
        FamilyMatch match = {.model_type = *model_type};
        compare_tensors(&match, description, kinds);
        if (match.likeness < MAX(best.likeness, MIN_LIKENESS))
            continue;
        compare_config(&match, description, config);
        match.same_start = same_start(*model_type, model->architecture);
        if (is_nearer(&match, &best))
            best = match;
    }
    if (!best.model_type)
        return g_strdup("no family that does has tensors like these");
    if (best.shared == g_hash_table_size(kinds))
        return g_strdup_printf("the nearest is '%s', which has all its tensors", best.model_type);
    return g_strdup_printf("the nearest is '%s', which has %zu of its %u kinds of tensor",
                           best.model_type, best.shared, g_hash_table_size(kinds));
}

char *nearest_family_message(const Model *model, bool in_planner)
{
    g_autofree char *config = model_file_path(model, "config.json");
    g_autofree char *nearest = describe_nearest(model);
    g_autofree char *path = user_description_path(model->architecture);
    if (in_planner)
        return g_strdup_printf("model_type '%s' does not convert to GGUF; %s. For GGUF, start from "
                               "llama.cpp's convert_hf_to_gguf.py, or describe it in %s",
                               model->architecture, nearest, path);
    return g_strdup_printf("%s: model_type '%s' does not convert to GGUF; %s" NEAREST_FAMILY_BREAK
                           "use --type int4, start from llama.cpp's convert_hf_to_gguf.py, or "
                           "describe it in %s",
                           config, model->architecture, nearest, path);
}
