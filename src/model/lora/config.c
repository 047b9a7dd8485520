#include "model/lora/config.h"

#include "base/json.h"
#include "base/json_scan.h"
#include "model/companion.h"
#include "model/lora/lora.h"
#include "quant/codec.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define METADATA_KEY "lora_adapter_metadata"

enum {
    PEFT_DEFAULT_ALPHA = 8,
    MAX_PATTERN_TRIALS = 1 << 25 /* patterns times keys, since each is tried on each */
};

struct LoraConfig {
    const LoraAdapter *adapter;
    char *path;     /* of the settings */
    json_t *values; /* or NULL. Diffusers' keys start with their component: "unet.lora_alpha" */
    GHashTable *regexes; /* from a pattern to its GRegex */
};

void lora_config_free(LoraConfig *config)
{
    g_hash_table_unref(config->regexes);
    json_decref(config->values);
    g_free(config->path);
    g_free(config);
}

static bool refuse(const LoraConfig *config, const char *key, const char *reason, GError **error)
{
    return status_fail(error, "%s: %s %s", config->path, key, reason);
}

static bool is_set(const json_t *value)
{
    return !json_is_null(value) && !json_is_false(value) &&
           !(json_is_array(value) && json_array_size(value) == 0);
}

static bool check_setting(const LoraConfig *config, const char *key, const json_t *value,
                          GError **error)
{
    const char *name = strchr(key, '.') ? strchr(key, '.') + 1 : key;
    const char *text = json_string_value(value);
    if (json_is_null(value))
        return true;
    if (strcmp(name, "peft_type") == 0 && text && g_ascii_strcasecmp(text, "LORA") != 0 &&
        g_ascii_strcasecmp(text, "TRAINABLE_TOKENS") != 0)
        return status_fail(error, "%s: %s is %s, and only LORA can be merged here; %s",
                           config->path, key, text, LORA_MERGE_ELSEWHERE);
    const json_t *rules = config->adapter->key_rules;
    g_autofree char *lower = g_ascii_strdown(text ? text : "", -1);
    if (strcmp(name, "init_lora_weights") == 0 && text &&
        list_has_pattern_for(json_object_get(rules, "inits_that_change_the_base"), lower))
        return status_fail(error,
                           "%s: %s is %s, so the adapter fits a changed copy of the model; merge "
                           "it with PEFT, or set this to true if the source is that copy",
                           config->path, key, text);
    if (is_set(value) && list_has_text(json_object_get(rules, "unsupported_settings"), name))
        return refuse(config, key, "is set, which cannot be merged here; " LORA_MERGE_ELSEWHERE,
                      error);
    if ((strcmp(name, "use_rslora") == 0 || strcmp(name, "fan_in_fan_out") == 0) &&
        !json_is_boolean(value))
        return refuse(config, key, "must be true or false; correct it", error);
    if (strcmp(name, "rank_pattern") != 0 && strcmp(name, "alpha_pattern") != 0)
        return true;
    if (!json_is_object(value))
        return refuse(config, key, "must be an object; correct it", error);
    return json_object_size(value) * config->adapter->header->tensors->len <= MAX_PATTERN_TRIALS ||
           refuse(config, key, "has too many patterns to try on so many keys; join or drop some",
                  error);
}

static bool read_metadata(LoraConfig *config, const char *text, GError **error)
{
    config->path = g_strconcat(config->adapter->path, ": " METADATA_KEY, NULL);
    config->values = json_load_limited(text, strlen(text), 0, NULL);
    return json_is_object(config->values) ||
           header_corrupt(config->adapter->header->input, error, "its %s is not a JSON object",
                          METADATA_KEY);
}

/* Whether adapter_config.json can be this file's. Another trainer's file may merely share a folder
 * with a PEFT adapter. */
static bool may_be_peft(const LoraAdapter *adapter)
{
    bool may = adapter->has_peft_name;
    for (guint i = 0; i < adapter->header->tensors->len && !may; i++) {
        const char *key = header_tensor(adapter->header, i)->name;
        may = strstr(key, ".lora_A") || strstr(key, ".lora_embedding_A");
    }
    return may;
}

static bool read_file(LoraConfig *config, Model *model, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(config->adapter->path);
    config->path = g_build_filename(folder, LORA_CONFIG_FILE, NULL);
    if (!companion_read_json(NULL, folder, LORA_CONFIG_FILE, &config->values, error))
        return false;
    if (!config->values)
        return true;
    Input *input = input_open(config->path, error);
    if (input)
        g_ptr_array_add(model->inputs, input);
    return input != NULL;
}

LoraConfig *lora_config_read(Model *model, const LoraAdapter *adapter, GError **error)
{
    g_autoptr(LoraConfig) config = g_new0(LoraConfig, 1);
    config->adapter = adapter;
    config->regexes =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_regex_unref);
    const char *metadata = member_text(adapter->header->notes, METADATA_KEY);
    if (metadata ? !read_metadata(config, metadata, error)
                 : may_be_peft(adapter) && !read_file(config, model, error))
        return NULL;
    const char *key;
    json_t *value;
    json_object_foreach (config->values, key, value)
        if (!check_setting(config, key, value, error))
            return NULL;
    return g_steal_pointer(&config);
}

const json_t *lora_config_get(const LoraConfig *config, const char *key)
{
    return json_object_get(config->values, key);
}

bool lora_config_is_file(const LoraConfig *config)
{
    return config->values && g_str_has_suffix(config->path, LORA_CONFIG_FILE);
}

const json_t *lora_config_token_indices(const LoraConfig *config, const LoraModule *module)
{
    json_t *indices = json_object_get(config->values, "trainable_token_indices");
    if (!json_is_array(indices) && !json_is_object(indices))
        return json_object_get(config->values, "token_indices");
    const char *layer;
    json_t *list;
    json_object_foreach (indices, layer, list)
        if (g_str_has_suffix(module->name, layer))
            return list;
    /* An output layer that is tied to the one listed embedding shares its rows. */
    if (json_object_size(indices) == 1)
        return json_object_iter_value(json_object_iter(indices));
    return indices;
}

bool lora_config_flag(const LoraConfig *config, const char *key)
{
    return json_is_true(json_object_get(config->values, key));
}

bool lora_config_trains_whole(const LoraConfig *config, const LoraModule *module)
{
    if (!config->values)
        return module->keys[KEY_SAVED] && !module->keys[KEY_DOWN];
    const json_t *names = json_object_get(config->values, "modules_to_save");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && g_str_has_suffix(module->name, name))
            return true;
    }
    return false;
}

/* The settings that govern a module, and its name as they know it. */
typedef struct {
    const LoraConfig *config;
    char *prefix;
    const char *module;
} ConfigSection;

static json_t *section_get(const ConfigSection *section, const char *name)
{
    g_autofree char *key = g_strconcat(section->prefix, name, NULL);
    json_t *value = json_object_get(section->config->values, key);
    return json_is_null(value) ? NULL : value;
}

static bool section_exists(const ConfigSection *section)
{
    return section_get(section, "r") || section_get(section, "lora_alpha");
}

/* Matches a regular expression against the last parts of a module's name, as PEFT does. Most
 * patterns are plain names, perhaps one for every module, so those are compared without compiling
 * them. */
static bool pattern_matches(const LoraConfig *config, const char *pattern, const char *module,
                            bool *matches, GError **error)
{
    size_t length = strlen(pattern), whole = strlen(module);
    if (strspn(pattern, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.") == length) {
        *matches = g_str_has_suffix(module, pattern) &&
                   (length == whole || module[whole - length - 1] == '.');
        return true;
    }
    g_autoptr(GError) problem = NULL;
    GRegex *regex = g_hash_table_lookup(config->regexes, pattern);
    if (!regex) {
        g_autofree char *anchored = g_strdup_printf("^(.*\\.)?(%s)$", pattern);
        regex = g_regex_new(anchored, 0, 0, &problem);
        if (regex)
            g_hash_table_insert(config->regexes, (char *)pattern, regex);
    }
    *matches = regex && g_regex_match_full(regex, module, -1, 0, 0, NULL, &problem);
    return !problem ||
           refuse(config, pattern, "is not a usable regular expression; correct it", error);
}

/* A module's value of a setting: from the first of `patterns_key` that matches, or else from `key`.
 * `number` is left as it is if neither gives one. */
static bool number_for(const ConfigSection *section, const char *key, const char *patterns_key,
                       double *number, GError **error)
{
    const json_t *found = section_get(section, key);
    json_t *patterns = section_get(section, patterns_key);
    const char *pattern;
    json_t *value;
    json_object_foreach (patterns, pattern, value) {
        bool matches;
        if (!pattern_matches(section->config, pattern, section->module, &matches, error))
            return false;
        if (matches) {
            found = value;
            key = patterns_key;
            break;
        }
    }
    if (found && !json_is_number(found))
        return refuse(section->config, key, "must give a number; correct it", error);
    *number = found ? json_number_value(found) : *number;
    return true;
}

static bool scale_from_section(const ConfigSection *section, const LoraModule *module,
                               uint64_t rank, double *scale, GError **error)
{
    double alpha = PEFT_DEFAULT_ALPHA, stated = (double)rank;
    if (!number_for(section, "lora_alpha", "alpha_pattern", &alpha, error) ||
        !number_for(section, "r", "rank_pattern", &stated, error))
        return false;
    if (stated != (double)rank)
        return status_fail(error,
                           "%s: gives %s the rank %g, but it has %" PRIu64
                           "; use the settings that came with the adapter",
                           section->config->path, module->name, stated, rank);
    *scale = alpha / (json_is_true(section_get(section, "use_rslora")) ? sqrt(stated) : stated);
    return true;
}

static bool read_alpha(const LoraAdapter *adapter, const StoredTensor *key, double *alpha,
                       GError **error)
{
    union {
        int64_t wide;
        int32_t narrow;
    } bytes = {0};
    bool wide = strcmp(key->type->name, "I64") == 0, narrow = strcmp(key->type->name, "I32") == 0;
    const Input *input = adapter->header->input;
    if (shape_elements(&key->shape) != 1 || !(wide || narrow || type_can_decode(key->type)))
        return header_corrupt(input, error, "%s is not a number", key->name);
    if (!input_read(input, key->offset, &bytes, key->type->block_bytes, error))
        return false;
    float real = wide ? (float)bytes.wide : (float)bytes.narrow;
    if (!wide && !narrow)
        codec_decode(key->type, &bytes, 1, &real);
    *alpha = real;
    return isfinite(real) || header_corrupt(input, error, "%s is NaN or infinite", key->name);
}

bool lora_config_scale(const LoraConfig *config, const LoraModule *module, uint64_t rank,
                       double *scale, bool *assumed, GError **error)
{
    *assumed = false;
    if (module->keys[KEY_ALPHA]) {
        if (!read_alpha(config->adapter, module->keys[KEY_ALPHA], scale, error))
            return false;
        *scale /= (double)rank;
        return true;
    }
    const char *dot = strchr(module->name, '.');
    size_t length = dot ? (size_t)(dot + 1 - module->name) : 0;
    g_autofree char *prefix = g_strndup(module->name, length);
    ConfigSection section = {config, prefix, module->name + length};
    if (!section_exists(&section))
        section = (ConfigSection){config, "", module->name};
    if (section_exists(&section))
        return scale_from_section(&section, module, rank, scale, error);
    *scale = 1;
    *assumed = true;
    return true;
}
