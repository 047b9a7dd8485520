#include "formats/module_names.h"

#include "base/embedded.h"
#include "base/json_scan.h"

#include <string.h>

#define EXPERTS ".experts."
#define ANY_NUMBER "\x01" /* in place of an expert's */

enum { MAX_ENDING_PARTS = 16 };

typedef struct {
    const char *text;
    unsigned list;
    const char *exact; /* as the file has it, for experts the first one's; or NULL */
} ModuleName;

/* The lists of quantized modules in which a word or an ending occurs. */
typedef struct {
    unsigned list; /* one of them, or MODULES_FLOAT */
    bool in_several;
} ListUses;

struct ModuleNames {
    GArray *names; /* of ModuleName */
    GStringChunk *texts;
    GHashTable *known, *words, *endings; /* a set of texts, and two tables of Uses */
};

const char *module_expert_number(const char *module)
{
    const char *experts = strstr(module, EXPERTS);
    const char *number = experts ? experts + strlen(EXPERTS) : NULL;
    return number && g_ascii_isdigit(*number) ? number : NULL;
}

bool module_is_output(const char *module)
{
    const char *last = name_last_word(module);
    return strcmp(last, "lm_head") == 0 || strcmp(last, "embed_out") == 0;
}

/* Takes the key. */
static void note_use(GHashTable *table, char *key, unsigned list)
{
    ListUses *uses = g_hash_table_lookup(table, key);
    if (uses) {
        g_free(key);
    } else {
        uses = g_new0(ListUses, 1);
        g_hash_table_insert(table, key, uses);
    }
    if (list != MODULES_FLOAT) {
        uses->in_several |= uses->list != MODULES_FLOAT && uses->list != list;
        uses->list = list;
    }
}

static bool belongs_to(GHashTable *table, const char *key, unsigned list)
{
    const ListUses *uses = g_hash_table_lookup(table, key);
    return list == MODULES_FLOAT ? uses->list == MODULES_FLOAT : !uses->in_several;
}

/* The ending that is a part longer, or NULL. An ending of NULL is the empty one. */
static const char *longer_ending(const char *text, const char *ending)
{
    if (ending == text)
        return NULL;
    const char *start = ending ? ending - 1 : text + strlen(text);
    while (start > text && start[-1] != '.')
        start--;
    return start;
}

static void add_name(ModuleNames *names, const char *text, unsigned list, const char *exact)
{
    if (g_hash_table_contains(names->known, text))
        return;
    ModuleName name = {g_string_chunk_insert(names->texts, text), list,
                       exact ? g_string_chunk_insert(names->texts, exact) : NULL};
    g_hash_table_add(names->known, (char *)name.text);
    g_array_append_val(names->names, name);
    const char *ending = longer_ending(text, NULL);
    for (int i = 0; i < MAX_ENDING_PARTS && ending; i++, ending = longer_ending(text, ending)) {
        note_use(names->endings, g_strdup(ending), list);
        note_use(names->words, g_strndup(ending, strcspn(ending, ".")), list);
    }
}

static void add_module(ModuleNames *names, const char *module, unsigned list, GString *scratch)
{
    const char *number = module_expert_number(module);
    if (!number) {
        add_name(names, module, list, module);
        return;
    }
    g_string_truncate(scratch, 0);
    g_string_append_len(scratch, module, number - module);
    g_string_append(scratch, ANY_NUMBER);
    g_string_append(scratch, number + strspn(number, "0123456789"));
    add_name(names, scratch->str, list, module);
}

/* A renaming replaces whole parts, in the order that it lists them. The result lies in `scratch`,
 * and is NULL if nothing changed. */
static const char *renamed(const char *name, json_t *renaming, GString *scratch)
{
    g_string_printf(scratch, ".%s.", name);
    guint changes = 0;
    const char *from;
    json_t *to;
    json_object_foreach (renaming, from, to)
        changes += g_string_replace(scratch, from, json_string_value(to), 1);
    if (changes == 0 || scratch->len <= 2)
        return NULL;
    return g_string_truncate(scratch, scratch->len - 1)->str + 1;
}

static void add_renamed(ModuleNames *names, size_t count, json_t *renaming, GString *scratch)
{
    for (size_t i = 0; i < count; i++) {
        ModuleName name = g_array_index(names->names, ModuleName, i);
        const char *text = renamed(name.text, renaming, scratch);
        if (text)
            add_name(names, text, name.list, NULL);
    }
}

/* A new reference, or NULL. */
static json_t *vllm_renaming(const json_t *config)
{
    g_autoptr(json_t) knowledge = embedded_json("vllm.json");
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(knowledge, "aliases"), i, entry)
        if (format_lists_model(json_object_get(entry, "models"), config))
            return json_incref(json_object_get(entry, "renaming"));
    return NULL;
}

ModuleNames *module_names_new(const json_t *config, const HfModule *modules, const unsigned *lists,
                              size_t count)
{
    ModuleNames *names = g_new(ModuleNames, 1);
    *names = (ModuleNames){g_array_new(FALSE, FALSE, sizeof(ModuleName)),
                           g_string_chunk_new(1 << 12), g_hash_table_new(g_str_hash, g_str_equal),
                           g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                           g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    g_autoptr(GString) scratch = g_string_new(NULL);
    for (size_t i = 0; i < count; i++)
        add_module(names, modules[i].module, lists[i], scratch);

    g_autoptr(json_t) knowledge = embedded_json("module_names.json");
    size_t own = names->names->len, i, j;
    json_t *entry, *item;
    g_autoptr(GPtrArray) heads = g_ptr_array_new();
    json_array_foreach (json_object_get(knowledge, "known"), i, entry) {
        const json_t *models = json_object_get(entry, "models");
        if (models && !format_lists_model_within(models, config))
            continue;
        json_array_foreach (json_object_get(entry, "renamings"), j, item)
            add_renamed(names, own, item, scratch);
        json_array_foreach (json_object_get(entry, "heads"), j, item)
            if (!g_hash_table_contains(names->endings, json_string_value(item)))
                g_ptr_array_add(heads, (char *)json_string_value(item));
    }
    g_autoptr(json_t) in_vllm = vllm_renaming(config);
    add_renamed(names, own, in_vllm, scratch);
    for (i = 0; i < heads->len; i++)
        add_name(names, heads->pdata[i], MODULES_FLOAT, NULL);
    return names;
}

bool module_names_unknown(const json_t *config)
{
    g_autoptr(json_t) knowledge = embedded_json("module_names.json");
    return format_lists_model(json_object_get(knowledge, "unknown"), config);
}

bool module_names_renamed_by_vllm(const json_t *config)
{
    g_autoptr(json_t) knowledge = embedded_json("vllm.json");
    return format_lists_model(json_object_get(knowledge, "renames_modules"), config);
}

void module_names_add_vllm_aliases(const json_t *config, json_t *entries)
{
    g_autoptr(json_t) renaming = vllm_renaming(config);
    g_autoptr(GString) scratch = g_string_new(NULL);
    for (size_t i = 0, count = json_array_size(entries); i < count; i++) {
        const char *alias =
            renamed(json_string_value(json_array_get(entries, i)), renaming, scratch);
        if (alias)
            json_array_append_new(entries, json_string(alias));
    }
}

void module_names_free(ModuleNames *names)
{
    g_array_unref(names->names);
    g_string_chunk_free(names->texts);
    g_hash_table_unref(names->known);
    g_hash_table_unref(names->words);
    g_hash_table_unref(names->endings);
    g_free(names);
}

json_t *module_names_exact(const ModuleNames *names, unsigned list)
{
    json_t *exact = json_array();
    for (guint i = 0; i < names->names->len; i++) {
        const ModuleName *name = &g_array_index(names->names, ModuleName, i);
        if (name->list == list && name->exact)
            json_array_append_new(exact, json_string(name->exact));
    }
    return exact;
}

static char *escaped(const char *text, const char *before, const char *after)
{
    g_autofree char *plain = g_regex_escape_string(text, -1);
    GString *expression = g_string_new(plain);
    g_string_replace(expression, ANY_NUMBER, "\\d+", 0);
    return g_string_free(g_string_append(g_string_prepend(expression, before), after), FALSE);
}

/* The outermost part under which everything stays float, as a whole tower does; or NULL. */
static char *float_branch(const ModuleNames *names, const ModuleName *name)
{
    /* vLLM may rename the module that holds experts, and their layers, but keeps this word. */
    if (strstr(name->text, EXPERTS ANY_NUMBER) &&
        belongs_to(names->words, "experts", MODULES_FLOAT))
        return escaped("experts", "", "\\..*");
    g_autofree char *branch = NULL;
    const char *text = name->text, *ending = longer_ending(text, longer_ending(text, NULL));
    for (int i = 1; i < MAX_ENDING_PARTS && ending; i++, ending = longer_ending(text, ending)) {
        g_autofree char *word = g_strndup(ending, strcspn(ending, "."));
        /* Engines put "model" before any name. */
        if (g_ascii_isalpha(*word) && strcmp(word, "model") != 0 &&
            belongs_to(names->words, word, MODULES_FLOAT)) {
            g_free(branch);
            branch = g_steal_pointer(&word);
        }
    }
    return branch ? escaped(branch, "", "\\..*") : NULL;
}

static char *shortest_ending(const ModuleNames *names, const ModuleName *name)
{
    /* transformers knows the experts' scheme by that word in its targets. */
    const char *experts = strstr(name->text, EXPERTS ANY_NUMBER);
    const char *text = name->text, *ending = longer_ending(text, NULL);
    for (int i = 0; i < MAX_ENDING_PARTS && ending; i++, ending = longer_ending(text, ending))
        if ((!experts || ending <= experts + 1) && belongs_to(names->endings, ending, name->list))
            return escaped(ending, "", "");
    return escaped(name->text, "^", "");
}

char *module_names_expression(const ModuleNames *names, unsigned list, bool only_not_linear)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GString) choices = g_string_new(NULL);
    for (guint i = 0; i < names->names->len; i++) {
        const ModuleName *name = &g_array_index(names->names, ModuleName, i);
        bool is_linear = !strstr(name->text, EXPERTS ANY_NUMBER) && !module_is_output(name->text);
        if (name->list != list || (only_not_linear && is_linear))
            continue;
        char *choice = list == MODULES_FLOAT ? float_branch(names, name) : NULL;
        if (!choice)
            choice = shortest_ending(names, name);
        if (g_hash_table_add(seen, choice))
            g_string_append(g_string_append_c(choices, '|'), choice);
    }
    return choices->len ? g_strdup_printf("(.*\\.)?(%s)$", choices->str + 1) : NULL;
}
