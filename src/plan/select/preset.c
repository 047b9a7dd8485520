#include "plan/select/preset.h"

#include "base/embedded.h"
#include "base/json.h"

#include <pthread.h>
#include <string.h>

typedef struct {
    PresetRole role;
    const Type *type;
    unsigned required, forbidden; /* of PresetCondition */
} PresetRule;

static const char *const role_names[] = {
    "",          "output", "attn_k",   "attn_v", "attn_output", "ffn_down",
    "embedding", "attn_q", "ffn_gate", "ffn_up", NULL};
/* In the order of PresetCondition's bits. */
static const char *const condition_names[] = {
    "first_two", "first_four",  "first_sixteenth",   "first_eighth", "favoured",
    "grouped",   "70b",         "eight_experts",     "falcon",       "imatrix",
    "misfit",    "last_eighth", "first_eighth_seen", "four_experts", NULL};

/* Loaded once, and kept for the life of the process. */
static struct {
    json_t *document;
    Preset *presets;
    size_t count;
    const char **names;
    const Type *fallbacks[TYPE_NAMED_COUNT];
    bool need_importance[TYPE_ENCODED_COUNT];
} table;

static unsigned position_in(const char *const *names, const char *name)
{
    unsigned position = 0;
    while (names[position] && strcmp(names[position], name) != 0)
        position++;
    g_assert(names[position]);
    return position;
}

static const char *word_at(const json_t *array, size_t index)
{
    return json_string_value(json_array_get(array, index));
}

static void load_rules(GArray *rules, const json_t *list)
{
    size_t index;
    const json_t *words;
    json_array_foreach (list, index, words) {
        PresetRule rule = {position_in(role_names, word_at(words, 0)),
                           type_named(word_at(words, 1)), 0, 0};
        for (size_t i = 2; i < json_array_size(words); i++) {
            const char *condition = word_at(words, i);
            bool negated = *condition == '!';
            *(negated ? &rule.forbidden : &rule.required) |=
                1U << position_in(condition_names, condition + negated);
        }
        g_array_append_val(rules, rule);
    }
}

static Preset load_preset(const json_t *row)
{
    const json_t *aliases = json_object_get(row, "aliases");
    const char **alias_names = g_new0(const char *, json_array_size(aliases) + 1);
    for (size_t i = 0; i < json_array_size(aliases); i++)
        alias_names[i] = word_at(aliases, i);

    const char *format = member_text(row, "format"), *dense = member_text(row, "dense");
    Preset preset = {
        .name = member_text(row, "name"),
        .aliases = alias_names,
        .suits = member_text(row, "suits"),
        .base = type_named(member_text(row, "base")),
        .dense = dense ? type_named(dense) : NULL,
        .ours_alone = json_is_true(json_object_get(row, "ours_alone")),
        .format = format_named(format ? format : "gguf"),
        .mix_ratio = json_number_value(json_object_get(row, "mix_ratio")),
        .copies = json_is_true(json_object_get(row, "copies")),
        .base_needs_importance = json_is_true(json_object_get(row, "base_needs_importance")),
        .file_type = (uint32_t)json_integer_value(json_object_get(row, "file_type")),
        .nominal_bits = json_number_value(json_object_get(row, "nominal_bits")),
        .quality = (int)json_integer_value(json_object_get(row, "quality")),
        .rules = g_array_new(FALSE, FALSE, sizeof(PresetRule)),
    };
    if (preset.base->kind == TYPE_KIND_QUANTIZED) {
        const char *before = member_text(row, "before");
        load_rules(preset.rules, json_object_get(table.document, before ? before : "before"));
        load_rules(preset.rules, json_object_get(row, "rules"));
        load_rules(preset.rules, json_object_get(table.document, "after"));
    }
    return preset;
}

static void load_table(void)
{
    table.document = embedded_json("presets.json");
    const json_t *rows = json_object_get(table.document, "presets");
    table.count = json_array_size(rows);
    table.presets = g_new(Preset, table.count);
    table.names = g_new0(const char *, table.count + 1);
    for (size_t i = 0; i < table.count; i++) {
        table.presets[i] = load_preset(json_array_get(rows, i));
        table.names[i] = table.presets[i].name;
    }
    const char *name;
    json_t *substitute;
    json_object_foreach (json_object_get(table.document, "fallbacks"), name, substitute)
        table.fallbacks[type_index(type_named(name))] = type_named(json_string_value(substitute));
    const json_t *needy = json_object_get(table.document, "need_importance");
    for (size_t i = 0; i < json_array_size(needy); i++)
        table.need_importance[type_index(type_named(word_at(needy, i)))] = true;
}

static void ensure_loaded(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_table);
}

const Preset *presets(size_t *count)
{
    ensure_loaded();
    *count = table.count - 1; /* the last one copies */
    return table.presets;
}

const char *const *preset_names(void)
{
    ensure_loaded();
    return table.names;
}

const Preset *preset_named(const char *name)
{
    ensure_loaded();
    for (size_t i = 0; i < table.count; i++)
        if (strcmp(name, table.presets[i].name) == 0)
            return &table.presets[i];
    for (const Preset *preset = table.presets; preset < table.presets + table.count; preset++) {
        if (text_same_word(name, preset->name))
            return preset;
        for (const char *const *alias = preset->aliases; *alias; alias++)
            if (text_same_word(name, *alias))
                return preset;
    }
    return NULL;
}

const Preset *preset_of_type(const Type *type)
{
    const Preset *named = preset_named(type->name);
    if (named && named->base == type)
        return named;
    for (const Preset *preset = table.presets; preset < table.presets + table.count; preset++)
        if (preset->base == type)
            return preset;
    return NULL;
}

const Type *preset_type(const Preset *preset, const PresetFacts *facts, bool has_imatrix)
{
    if (preset->dense)
        return facts->stacked ? preset->base : preset->dense;
    if (facts->role == PRESET_ROLE_NONE)
        return preset->base;
    if (facts->role == PRESET_ROLE_EIGHT_BITS)
        return preset->base->kind == TYPE_KIND_QUANTIZED ? type_get(TYPE_Q8_0) : preset->base;
    unsigned conditions = facts->conditions | (has_imatrix ? WHEN_IMATRIX : 0);
    if (!type_fits(preset->base, facts->columns))
        conditions |= WHEN_MISFIT;
    for (guint i = 0; i < preset->rules->len; i++) {
        const PresetRule *rule = &g_array_index(preset->rules, PresetRule, i);
        if (rule->role == facts->role && (conditions & rule->required) == rule->required &&
            !(conditions & rule->forbidden))
            return rule->type;
    }
    return preset->base;
}

bool preset_counts_role(const Preset *preset, PresetRole role)
{
    for (guint i = 0; i < preset->rules->len; i++) {
        const PresetRule *rule = &g_array_index(preset->rules, PresetRule, i);
        if (rule->role == role && (rule->required | rule->forbidden) & WHEN_FIRST_EIGHTH)
            return true;
    }
    return role == PRESET_ROLE_ATTN_V || role == PRESET_ROLE_FFN_DOWN;
}

bool preset_needs_importance(const Preset *preset, const PresetFacts *facts, const Type *type)
{
    if (facts->role == PRESET_ROLE_OUTPUT || facts->role == PRESET_ROLE_EMBEDDING)
        return false;
    return (type_can_encode(type) && table.need_importance[type_index(type)]) ||
           (preset->base_needs_importance && type == preset->base);
}

const Type *preset_fallback(const Type *type)
{
    ensure_loaded();
    return table.fallbacks[type_index(type)];
}
