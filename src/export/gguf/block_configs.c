#include "export/gguf/block_configs.h"

#include "export/gguf/layer_types.h"
#include "export/gguf/tensors/source_tensors.h"

#include <string.h>

#define OVERRIDES "per_layer_config"

/* llama.cpp's limit. */
enum { MAX_BLOCKS = 512 };

static const json_t *mtp_rules(const Architecture *architecture)
{
    return architecture_part(architecture, "multi_token_head");
}

static void refuse_block_count(const Architecture *architecture, const char *formula)
{
    settings_refuse(architecture->config, formula,
                    "llama.cpp loads at most %d blocks; check the value", MAX_BLOCKS);
}

uint32_t architecture_count_blocks(const Architecture *architecture, const char *formula)
{
    uint32_t count = settings_count(architecture->config, formula);
    if (count <= MAX_BLOCKS || !architecture->is_users)
        return count;
    refuse_block_count(architecture, formula);
    return 1;
}

uint32_t architecture_main_block_count(const Architecture *architecture)
{
    return architecture_count_blocks(architecture,
                                     member_text(architecture->description, "blocks"));
}

uint32_t architecture_block_count(const Architecture *architecture)
{
    return architecture->blocks ? (uint32_t)json_array_size(architecture->blocks)
                                : architecture_main_block_count(architecture);
}

void architecture_select_block(const Architecture *architecture, uint32_t block)
{
    if (!architecture->blocks)
        return;
    json_t *values =
        block == WHOLE_MODEL ? architecture->whole : json_array_get(architecture->blocks, block);
    json_decref(architecture->config->values);
    architecture->config->values = json_incref(values);
}

uint32_t architecture_select_next(const Architecture *architecture, uint32_t first,
                                  const char *condition)
{
    for (uint32_t block = first; block < json_array_size(architecture->blocks); block++) {
        architecture_select_block(architecture, block);
        if (settings_hold(architecture->config, condition))
            return block;
    }
    architecture_select_block(architecture, WHOLE_MODEL);
    return WHOLE_MODEL;
}

char *architecture_mtp_name(const Architecture *architecture, const char *name)
{
    const char *prefix;
    json_t *replacement;
    json_object_foreach (json_object_get(mtp_rules(architecture), "prefixes"), prefix, replacement)
        if (json_is_string(replacement) && g_str_has_prefix(name, prefix))
            return g_strdup_printf("layers.%u.%s%s", architecture_main_block_count(architecture),
                                   json_string_value(replacement), name + strlen(prefix));
    return NULL;
}

/* Whether the weights include a multi-token prediction (MTP) head. transformers does not load that
 * head, so a fine-tune loses the weights and keeps the config's key. */
static bool has_mtp_head(const Architecture *architecture, Export *export)
{
    const json_t *head = mtp_rules(architecture);
    const json_t *rule =
        json_object_get(architecture_part(architecture, "tensors"), "blk.N.nextn.eh_proj.weight");
    const char *key = member_text(head, "count"), *source = member_text(rule, "source");
    if (!key || !source)
        return false;
    g_autofree char *mark = name_in_block(source, architecture_main_block_count(architecture));
    bool stored = false;
    for (size_t i = 0; !stored && i < export->model->tensor_count; i++) {
        const char *name = export->model->tensors[i].name;
        g_autofree char *renamed = architecture_mtp_name(architecture, name);
        stored = g_str_has_suffix(renamed ? renamed : name, mark);
    }
    const json_t *stated = settings_get(architecture->config, key);
    if (!stated || (json_is_integer(stated) && json_integer_value(stated) == 0))
        return stored;
    if (!stored && !export->head_on_request)
        settings_warn(export->warnings, "no-multi-token-head", architecture->config, key,
                      "the weights have no multi-token head, so the file "
                      "has none");
    if (stored && settings_count(architecture->config, key) > 1)
        settings_refuse(architecture->config, key,
                        "llama.cpp runs a multi-token head of one block only; check the value");
    return stored;
}

/* The selected block's entry in a list of flags, which may be written as numbers or, given the one
 * entry that is `wanted`, as words or numbers. A multi-token head is like the last block. */
static bool is_listed_for_block(const Architecture *architecture, const char *key,
                                const json_t *wanted)
{
    const char *word = json_string_value(wanted);
    JsonSettings *config = architecture->config;
    uint32_t count = architecture_main_block_count(architecture);
    const json_t *entry =
        json_array_get(settings_get(config, key), MIN(settings_count(config, "block"), count) - 1);
    if (word ? !json_is_string(entry) : !json_is_number(entry) && !json_is_boolean(entry))
        settings_refuse(config, key, "it must have %s for each of the %u layers; correct it",
                        word ? "a kind" : "a number", count);
    if (word)
        return g_strcmp0(json_string_value(entry), word) == 0;
    if (wanted)
        return json_number_value(entry) == json_number_value(wanted);
    return json_is_true(entry) || json_number_value(entry) != 0;
}

/* Whether a list of the numbers of blocks, from 1, has that of the selected one. */
static bool is_among_blocks(const Architecture *architecture, const char *key)
{
    JsonSettings *config = architecture->config;
    uint32_t count = architecture_main_block_count(architecture);
    bool found = false;
    size_t i;
    json_t *entry;
    json_array_foreach (settings_get_typed(config, key, JSON_ARRAY), i, entry) {
        json_int_t number = json_integer_value(entry);
        if (number < 1 || number > count)
            settings_refuse(config, key, "it must list numbers of layers, from 1 to %u; correct it",
                            count);
        found |= number == settings_count(config, "block");
    }
    return found;
}

static void apply_block_settings(const Architecture *architecture)
{
    JsonSettings *config = architecture->config;
    size_t i;
    json_t *rule;
    json_array_foreach (architecture_part(architecture, "block_settings"), i, rule) {
        bool holds = settings_hold(config, member_text(rule, "when"));
        const char *formula = member_text(rule, "count"), *list = member_text(rule, "list");
        if (list && json_array_size(settings_get_typed(config, list, JSON_ARRAY)) > 0)
            holds = is_listed_for_block(architecture, list, json_object_get(rule, "entry"));
        if (member_text(rule, "among"))
            holds = is_among_blocks(architecture, member_text(rule, "among"));
        if (!formula || holds)
            json_object_set_new(config->values, member_text(rule, "key"),
                                formula ? json_integer(settings_count(config, formula))
                                        : json_boolean(holds));
    }
}

/* transformers 5 lists the settings in which single blocks differ, by block number. */
static void apply_overrides(const Architecture *architecture, uint32_t count)
{
    JsonSettings *config = architecture->config;
    const json_t *allowed =
        json_object_get(architecture_part(architecture, "layer_types"), "overridable");
    const char *number, *key;
    json_t *overrides, *value;
    json_object_foreach (settings_get_typed(config, OVERRIDES, JSON_OBJECT), number, overrides) {
        guint64 block;
        if (!json_is_object(overrides) ||
            !g_ascii_string_to_unsigned(number, 10, 0, count - 1, &block, NULL)) {
            settings_refuse(config, OVERRIDES,
                            "it must map the numbers of layers to objects; correct it");
            return;
        }
        json_object_foreach (overrides, key, value) {
            if (!list_has_text(allowed, key))
                settings_refuse(config, OVERRIDES,
                                "llama.cpp gives every layer the same %s; check the value", key);
            json_object_set(json_array_get(architecture->blocks, block), key, value);
        }
    }
}

/* Sets a flag for each kind of block that the architecture has, which says if it is `present`. */
static void set_kind_flags(json_t *values, const json_t *rule, const char *prefix,
                           const json_t *present)
{
    g_autoptr(json_t) known = layer_types_known(rule);
    for (size_t i = 0; i < json_array_size(known); i++) {
        const char *kind = json_string_value(json_array_get(known, i));
        g_autofree char *flag = g_strconcat(prefix, kind, NULL);
        json_object_set_new(values, flag, json_boolean(list_has_text(present, kind)));
    }
}

bool block_configs_build(Architecture *architecture, Export *export, GError **error)
{
    JsonSettings *config = architecture->config;
    const json_t *rule = architecture_part(architecture, "layer_types");
    if (!json_object_get(rule, "other") && !architecture_part(architecture, "block_settings") &&
        !mtp_rules(architecture))
        return true;
    size_t listed = json_object_get(rule, "sets_count") ? layer_types_count(config, rule) : 0;
    if (listed > 0)
        json_object_set_new(config->values, member_text(architecture->description, "blocks"),
                            json_integer((json_int_t)listed));
    uint32_t count = architecture_main_block_count(architecture);
    export->head_on_request = json_is_true(json_object_get(mtp_rules(architecture), "on_request"));
    bool head = has_mtp_head(architecture, export);
    if (count > MAX_BLOCKS - (uint32_t)head)
        refuse_block_count(architecture, member_text(architecture->description, "blocks"));
    if (!settings_ok(config, error))
        return false;

    json_object_set_new(config->values, "has_multi_token_head", json_boolean(head));
    json_object_set_new(config->values, "all_blocks", json_integer(count + head));
    g_autoptr(json_t) kinds = json_array();
    for (uint32_t block = 0; block < count + head; block++) {
        bool has_kind = json_object_get(rule, "other") && block < count;
        const char *kind = has_kind ? layer_type_of(config, rule, block, count) : FULL_ATTENTION;
        json_array_append_new(kinds, json_string(kind));
    }
    set_kind_flags(config->values, rule, "has_", kinds);
    architecture->whole = json_incref(config->values);
    architecture->blocks = json_array();
    for (uint32_t block = 0; block < count + head; block++) {
        json_t *values = json_copy(architecture->whole);
        json_object_update_new(values, json_pack("{sIsb}", "block", (json_int_t)block + 1,
                                                 "multi_token", block == count));
        g_autoptr(json_t) own_kind = list_of_values(json_array_get(kinds, block));
        set_kind_flags(values, rule, "", own_kind);
        json_array_append_new(architecture->blocks, values);
    }
    apply_overrides(architecture, count);
    for (uint32_t block = 0; block < count + head; block++) {
        architecture_select_block(architecture, block);
        apply_block_settings(architecture);
    }
    architecture_select_block(architecture, WHOLE_MODEL);
    return settings_ok(config, error);
}
