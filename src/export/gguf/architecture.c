#include "export/gguf/architecture.h"

#include "export/gguf/layer_types.h"
#include "export/gguf/nearest_family.h"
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

static uint32_t main_block_count(const Architecture *architecture)
{
    return architecture_count_blocks(architecture,
                                     member_text(architecture->description, "blocks"));
}

uint32_t architecture_block_count(const Architecture *architecture)
{
    return architecture->blocks ? (uint32_t)json_array_size(architecture->blocks)
                                : main_block_count(architecture);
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
            return g_strdup_printf("layers.%u.%s%s", main_block_count(architecture),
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
    g_autofree char *mark = name_in_block(source, main_block_count(architecture));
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
    uint32_t count = main_block_count(architecture);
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
    uint32_t count = main_block_count(architecture);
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

/* Gives each block a copy of the config with its own values, if the description says that blocks
 * differ. */
static bool build_block_configs(Architecture *architecture, Export *export, GError **error)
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
    uint32_t count = main_block_count(architecture);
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

/* Sets the keys whose value is the number of rows of a tensor, where transformers works that out by
 * more than a formula can say. */
static void measure_sizes(const Model *model, const json_t *description, json_t *values)
{
    const char *key;
    json_t *ending;
    json_object_foreach (json_object_get(description, "measured"), key, ending)
        for (const Tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
             tensor++)
            if (json_is_string(ending) && g_str_has_suffix(tensor->name, json_string_value(ending)))
                json_object_set_new(values, key, json_integer((json_int_t)tensor->view->rows));
}

/* The config as transformers sees it: the description's defaults, then config.json, then the nested
 * config of a multimodal model's text part. */
static JsonSettings *read_config(const Model *model, const json_t *description)
{
    json_t *values = json_copy(json_object_get(description, "defaults"));
    json_object_update(values, model->config);
    JsonSettings *config = settings_new(model, "config.json", values);
    config->derived = json_object_get(description, "derived");

    const char *nested_key = member_text(description, "nested_config");
    g_autoptr(json_t) nested =
        nested_key ? json_incref(settings_get_typed(config, nested_key, JSON_OBJECT)) : NULL;
    if (nested) {
        json_object_update(values, nested);
        /* Whichever level says so, a tied checkpoint may lack its output layer. */
        if (json_is_true(json_object_get(model->config, "tie_word_embeddings")))
            json_object_set_new(values, "tie_word_embeddings", json_true());
    }

    measure_sizes(model, description, values);
    const char *older;
    json_t *key;
    json_object_foreach (json_object_get(description, "renamed_keys"), older, key)
        if (settings_get(config, older))
            json_object_set(values, json_string_value(key), settings_get(config, older));

    size_t i;
    json_array_foreach (json_object_get(description, "unread_keys"), i, key)
        json_object_del(values, json_string_value(key));
    json_array_foreach (json_object_get(description, "zero_is_none"), i, key) {
        const json_t *value = json_object_get(values, json_string_value(key));
        if (json_is_integer(value) && json_integer_value(value) == 0)
            json_object_del(values, json_string_value(key));
    }
    return config;
}

/* Flags for what only the weights tell: each says whether some tensor's name fits a pattern. */
static void set_stored_flags(const Architecture *architecture, const Model *model)
{
    const char *flag;
    json_t *pattern;
    json_object_foreach (architecture_part(architecture, "stored_flags"), flag, pattern) {
        bool stored = false;
        for (size_t i = 0; !stored && i < model->tensor_count; i++)
            stored = g_pattern_match_simple(json_string_value(pattern), model->tensors[i].name);
        json_object_set_new(architecture->config->values, flag, json_boolean(stored));
    }
}

/* llama.cpp has other names for some models of a family, such as those with experts. */
static void choose_variant(Architecture *architecture)
{
    const char *name;
    json_t *condition;
    json_object_foreach (architecture_part(architecture, "variants"), name, condition) {
        if (settings_hold(architecture->config, json_string_value(condition))) {
            architecture->name = name;
            return;
        }
    }
}

Architecture *architecture_open(Export *export, GError **error)
{
    const Model *model = export->model;
    g_autofree char *path = model_file_path(model, "config.json");
    if (!model->architecture) {
        status_fail(error, "%s: model_type must be a string; correct it", path);
        return NULL;
    }
    json_t *description = architecture_describe_folder(model);
    if (!description) {
        g_autofree char *message = error ? nearest_family_message(model, false) : NULL;
        status_fail(error, "%s", message ? message : "");
        return NULL;
    }

    g_autoptr(Architecture) architecture = g_new0(Architecture, 1);
    architecture->name = member_text(description, "architecture");
    architecture->description = description;
    architecture->is_users = model->description != NULL;
    architecture->config = read_config(model, description);
    set_stored_flags(architecture, model);
    if (!build_block_configs(architecture, export, error))
        return NULL;
    choose_variant(architecture);
    return g_steal_pointer(&architecture);
}

/* A multimodal model_type may wrap any text model, and a description limits those that it serves.
 */
static bool serves_text_model(const json_t *description, const json_t *config)
{
    const char *type = member_text(json_object_get(config, "text_config"), "model_type");
    const json_t *limits =
        json_object_get(json_object_get(description, "limits"), "text_config.model_type");
    const json_t *served = json_object_get(json_array_get(limits, 0), "unless_one_of");
    return !type || !served || list_has_text(served, type);
}

bool export_gguf_knows(const Model *model)
{
    g_autoptr(json_t) description = architecture_describe_folder(model);
    return description && serves_text_model(description, model->config);
}

void architecture_free(Architecture *architecture)
{
    if (!architecture)
        return;
    settings_free(architecture->config);
    json_decref(architecture->description);
    json_decref(architecture->whole);
    json_decref(architecture->blocks);
    g_free(architecture);
}
