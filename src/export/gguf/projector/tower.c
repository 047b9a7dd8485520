#include "export/gguf/projector/tower.h"

#include "export/gguf/tensors/source_tensors.h"

#include <math.h>
#include <string.h>

/* Several times the deepest published encoder. */
enum { MAX_TOWER_BLOCKS = 256 };
enum { CHANNELS = 3 };

/* The description's defaults, then the tower's object in config.json, then the keys that the
 * wrapper has for it. "text_config" holds the text model's values. */
static JsonSettings *read_config(const Model *model, const json_t *description,
                                 const Architecture *text)
{
    const char *nested_key = member_text(description, "nested_config");
    json_t *values = json_copy(json_object_get(description, "defaults"));
    json_object_update(values, json_object_get(model->config, nested_key));
    size_t i;
    json_t *key;
    json_array_foreach (json_object_get(description, "outer_keys"), i, key) {
        json_t *value = json_object_get(model->config, json_string_value(key));
        if (value)
            json_object_set(values, json_string_value(key), value);
    }
    json_object_set(values, "text_config", text->config->values);

    g_autofree char *name = g_strdup_printf("config.json (%s)", nested_key);
    JsonSettings *config = settings_new(model, name, values);
    config->derived = json_object_get(description, "derived");
    return config;
}

static void add_square_roots(const Architecture *tower)
{
    const char *key;
    json_t *square;
    json_object_foreach (architecture_part(tower, "square_roots"), key, square) {
        uint32_t area = settings_count(tower->config, json_string_value(square));
        json_int_t side = llround(sqrt(area));
        if (side * side != area)
            settings_refuse(tower->config, json_string_value(square),
                            "llama.cpp needs a square number; check the value");
        json_object_set_new(tower->config->values, key, json_integer(side));
    }
}

/* Gives keys the rows of tokens in the embedding, counted from 1. */
static bool add_token_rows(const Architecture *tower, const Export *text_export, GError **error)
{
    const char *key;
    json_t *token;
    json_object_foreach (architecture_part(tower, "token_rows"), key, token) {
        g_autoptr(GArray) tokens = gguf_get_strings(text_export->metadata, "tokenizer.ggml.tokens");
        GgufString wanted = {json_string_value(token), json_string_length(token)};
        guint id = 0;
        while (id < tokens->len &&
               !gguf_string_equal(&g_array_index(tokens, GgufString, id), &wanted))
            id++;
        if (id == tokens->len)
            return status_fail(error,
                               "%s: its tokenizer has no %s token, which the projector needs; use "
                               "the tokenizer that came with these weights",
                               text_export->model->path, wanted.text);
        json_object_set_new(tower->config->values, key, json_integer((json_int_t)id + 1));
    }
    return true;
}

static void add_limits_for_fixed_settings(const Architecture *tower)
{
    json_t *limits = json_object();
    json_object_update(limits, architecture_part(tower, "limits"));
    const char *key;
    json_t *allowed;
    json_object_foreach (architecture_part(tower, "fixed"), key, allowed) {
        char *first =
            json_dumps(json_array_get(allowed, 0), JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
        g_autofree char *reason = g_strdup_printf("llama.cpp's projector is built for %s", first);
        free(first);
        json_object_set_new(limits, key,
                            json_pack("[{sO ss}]", "unless_one_of", allowed, "refuse", reason));
    }
    json_object_set_new(tower->description, "limits", limits);
}

/* The config's list of blocks that the description names, or NULL. */
static const json_t *listed_blocks(const Architecture *tower)
{
    const char *key = member_text(architecture_part(tower, "listed_blocks"), "key");
    return key ? settings_get_typed(tower->config, key, JSON_ARRAY) : NULL;
}

static void check_blocks(const Architecture *tower)
{
    if (!member_text(tower->description, "blocks"))
        return;
    uint32_t count = architecture_block_count(tower);
    if (count > MAX_TOWER_BLOCKS)
        settings_refuse(tower->config, member_text(tower->description, "blocks"),
                        "the limit is %d blocks; check the value", MAX_TOWER_BLOCKS);
    json_int_t previous = -1;
    size_t i;
    json_t *block;
    json_array_foreach (listed_blocks(tower), i, block) {
        if (!json_is_integer(block) || json_integer_value(block) <= previous ||
            json_integer_value(block) >= count)
            settings_refuse(
                tower->config, member_text(architecture_part(tower, "listed_blocks"), "key"),
                "it must list blocks from 0 to %u in rising order; correct it", count - 1);
        previous = json_integer_value(block);
    }
}

/* A new string: the name of another tensor of a weight's module. A clamped layer wraps its matrix
 * in a module called "linear". */
static char *sibling_name(const char *weight, const char *sibling)
{
    const char *ending = g_str_has_suffix(weight, ".linear.weight") ? "linear.weight" : "weight";
    return g_strdup_printf("%.*s%s", (int)(strlen(weight) - strlen(ending)), weight, sibling);
}

/* Adds a rule for a sibling of the weight that `rule` describes, and takes `shape`. */
static json_t *add_sibling(json_t *rules, const char *target, const json_t *rule,
                           const char *sibling, json_t *shape)
{
    g_autofree char *name = sibling_name(target, sibling);
    g_autofree char *source = sibling_name(member_text(rule, "source"), sibling);
    json_t *added = json_pack("{ss so}", "source", source, "shape", shape);
    json_object_set_new(rules, name, added);
    return added;
}

static void add_with_siblings(const Architecture *tower, json_t *rules, const char *target,
                              json_t *rule)
{
    json_object_set(rules, target, rule);
    const json_t *bias = json_object_get(rule, "bias");
    if (bias && settings_hold(tower->config, json_string_value(bias)))
        add_sibling(rules, target, rule, "bias",
                    json_pack("[O]", json_array_get(json_object_get(rule, "shape"), 0)));

    static const char *const clamps[] = {"input_min", "input_max", "output_min", "output_max"};
    const char *source = member_text(rule, "source");
    if (!source || !g_str_has_suffix(source, ".linear.weight") ||
        !settings_hold(tower->config, member_text(tower->description, "clamped")))
        return;
    /* GGUF has no scalars. */
    for (size_t i = 0; i < G_N_ELEMENTS(clamps); i++)
        json_object_set_new(add_sibling(rules, target, rule, clamps[i], json_array()), "reshape",
                            json_pack("[s]", "1"));
}

/* The source numbers these modules from 0, and llama.cpp by the blocks that they follow. */
static void add_for_listed_blocks(const Architecture *tower, json_t *rules, const char *target,
                                  json_t *rule)
{
    size_t position;
    json_t *block;
    json_array_foreach (listed_blocks(tower), position, block) {
        g_autofree char *name = name_in_block(target, (uint32_t)json_integer_value(block));
        g_autofree char *source = name_in_block(member_text(rule, "source"), (uint32_t)position);
        g_autoptr(json_t) own = json_copy(rule);
        json_object_set_new(own, "source", json_string(source));
        add_with_siblings(tower, rules, name, own);
    }
}

static void expand_tensor_rules(const Architecture *tower)
{
    json_t *rules = json_object();
    const char *target;
    json_t *rule;
    json_object_foreach (architecture_part(tower, "tensors"), target, rule) {
        if (json_is_true(json_object_get(rule, "in_listed_blocks")))
            add_for_listed_blocks(tower, rules, target, rule);
        else
            add_with_siblings(tower, rules, target, rule);
    }
    json_object_set_new(tower->description, "tensors", rules);
}

Architecture *tower_open(const char *file, const Architecture *text, const Export *text_export,
                         GError **error)
{
    g_autoptr(Architecture) tower = g_new0(Architecture, 1);
    tower->name = "projector";
    tower->description = description_load(file, true);
    tower->config = read_config(text_export->model, tower->description, text);
    add_square_roots(tower);
    check_blocks(tower);
    if (!settings_ok(tower->config, error) || !add_token_rows(tower, text_export, error))
        return NULL;
    add_limits_for_fixed_settings(tower);
    expand_tensor_rules(tower);
    return g_steal_pointer(&tower);
}

static void set_constants(Export *export, const Architecture *tower)
{
    const char *name;
    json_t *value;
    json_object_foreach (architecture_part(tower, "constants"), name, value) {
        const char *key = export_arch_key(export, name);
        if (json_is_string(value))
            gguf_set_string(export->metadata, key, json_string_value(value));
        else if (json_is_boolean(value))
            gguf_set_bool(export->metadata, key, json_is_true(value));
        else if (json_is_integer(value))
            gguf_set_u32(export->metadata, key, (uint32_t)json_integer_value(value));
        else
            gguf_set_f32(export->metadata, key, (float)json_real_value(value));
    }
}

/* llama.cpp has a flag for each activation function, and not a key that names one. */
static void set_flags_by_value(Export *export, const Architecture *tower)
{
    const char *key;
    json_t *flags;
    json_object_foreach (architecture_part(tower, "flags_by_value"), key, flags) {
        const char *flag = member_text(flags, settings_text(tower->config, key, ""));
        if (flag)
            gguf_set_bool(export->metadata, export_arch_key(export, flag), true);
    }
}

/* llama.cpp reads the listed blocks as a flag for each block, or as the distance between them. */
static void set_listed_blocks(Export *export, const Architecture *tower)
{
    const json_t *rule = architecture_part(tower, "listed_blocks");
    if (!rule)
        return;
    const json_t *list = listed_blocks(tower);
    uint32_t count = architecture_block_count(tower);
    uint32_t period = (uint32_t)json_integer_value(json_array_get(list, 0)) + 1;
    uint8_t listed[MAX_TOWER_BLOCKS] = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        listed[json_integer_value(json_array_get(list, i))] = true;
    if (member_text(rule, "flags"))
        gguf_set_numbers(export->metadata, export_arch_key(export, member_text(rule, "flags")),
                         GGUF_BOOL, listed, count);
    if (!member_text(rule, "period"))
        return;
    for (uint32_t block = 0; block < count; block++)
        if (listed[block] != ((block + 1) % period == 0))
            settings_refuse(tower->config, member_text(rule, "key"),
                            "llama.cpp needs those blocks at a fixed period; check the value");
    gguf_set_u32(export->metadata, export_arch_key(export, member_text(rule, "period")), period);
}

/* transformers 5 saves the image processor within processor_config.json, and prefers that. */
static JsonSettings *read_image_processor(const Model *model, GError **error)
{
    g_autoptr(JsonSettings) processor = settings_read(model, "processor_config.json", error);
    if (!processor)
        return NULL;
    json_t *nested = settings_get(processor, "image_processor");
    if (json_is_object(nested))
        return settings_new(model, "processor_config.json", json_incref(nested));
    g_autoptr(JsonSettings) own = settings_read(model, "preprocessor_config.json", error);
    if (own && !own->values) {
        status_fail(error,
                    "%s: is missing, and says how images are prepared; copy it from the model that "
                    "this one was made from",
                    own->path);
        return NULL;
    }
    return g_steal_pointer(&own);
}

/* Pixels from 0 to 1 become (pixel - image_mean) / image_std, with one number or one for each
 * channel. `neutral` is the value that changes nothing. */
static void set_channels(Export *export, JsonSettings *processor, const char *key, float neutral)
{
    g_autoptr(json_t) list = list_of_values(settings_get(processor, key));
    size_t count = json_array_size(list);
    bool normalizes = settings_flag(processor, "do_normalize", true);
    float values[CHANNELS] = {neutral, neutral, neutral};
    for (size_t i = 0; normalizes && i < CHANNELS; i++) {
        const json_t *value = json_array_get(list, count == CHANNELS ? i : 0);
        values[i] = (float)json_number_value(value);
        if ((count != 1 && count != CHANNELS) || !json_is_number(value) || !isfinite(values[i]) ||
            (neutral > 0 && values[i] <= 0))
            settings_refuse(processor, key,
                            "it must be a number%s for each of 3 channels; correct it",
                            neutral > 0 ? " above 0" : "");
    }
    gguf_set_numbers(export->metadata, export_arch_key(export, text_short("vision.%s", key).text),
                     GGUF_F32, values, CHANNELS);
}

static bool set_image_processor(Export *export, const json_t *rule, GError **error)
{
    g_autoptr(JsonSettings) processor = read_image_processor(export->model, error);
    if (!processor)
        return false;
    json_object_update_missing(processor->values, json_object_get(rule, "defaults"));
    set_channels(export, processor, "image_mean", 0);
    set_channels(export, processor, "image_std", 1);
    const char *name;
    json_t *formula;
    json_object_foreach (json_object_get(rule, "counts"), name, formula)
        gguf_set_u32(export->metadata, export_arch_key(export, name),
                     settings_count(processor, json_string_value(formula)));
    return settings_ok(processor, error);
}

bool tower_set_keys(Export *export, const Architecture *tower, GError **error)
{
    set_constants(export, tower);
    set_flags_by_value(export, tower);
    set_listed_blocks(export, tower);
    const json_t *processor = architecture_part(tower, "image_processor");
    return settings_ok(tower->config, error) &&
           (!processor || set_image_processor(export, processor, error));
}
