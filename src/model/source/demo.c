#include "model/source/demo.h"

#include "model/source/demo_weights.h"

#include <string.h>

enum { WIDTH = 512, FEED_FORWARD = 768, BLOCKS = 8, HEADS = 8, KV_HEADS = 2 };
enum { KV_WIDTH = WIDTH / HEADS * KV_HEADS, BYTE_TOKENS = 256, SEED = 1729 };

static const struct {
    const char *name;
    Shape shape;
    DemoDistribution distribution;
} block_roles[] = {
    {"input_layernorm", {1, {WIDTH}}, {.deviation = 100}},
    {"self_attn.q_proj", {2, {WIDTH, WIDTH}}, {40, 12, 8, 3, 0}},
    {"self_attn.k_proj", {2, {KV_WIDTH, WIDTH}}, {40, 20, 12, 4, 0}},
    {"self_attn.v_proj", {2, {KV_WIDTH, WIDTH}}, {20, 28, 12, 5, 0}},
    {"self_attn.o_proj", {2, {WIDTH, WIDTH}}, {14, 10, 6, 4, 0}},
    {"post_attention_layernorm", {1, {WIDTH}}, {.deviation = 100}},
    {"mlp.gate_proj", {2, {FEED_FORWARD, WIDTH}}, {30, 4, 2, 2, 0}},
    {"mlp.up_proj", {2, {FEED_FORWARD, WIDTH}}, {26, 1, 0, 1, 0}},
    {"mlp.down_proj", {2, {WIDTH, FEED_FORWARD}}, {12, 24, 10, 7, 0}},
};

/* As in trained models, the first and last blocks have the most outliers. */
static const unsigned outlier_levels[BLOCKS] = {4, 2, 1, 1, 1, 1, 2, 3};

static const char *const special_tokens[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>"};
static const char chat_template[] =
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

static void add_token(json_t *tokens, const char *text)
{
    json_object_set_new(tokens, text, json_integer((json_int_t)json_object_size(tokens)));
}

/* Byte-level BPE spells a visible byte as itself, and the others as U+0100 onwards. */
static void add_byte_tokens(json_t *tokens)
{
    gunichar next_stand_in = 0x100;
    for (gunichar byte = 0; byte < BYTE_TOKENS; byte++) {
        bool visible = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
        char text[8] = {0};
        g_unichar_to_utf8(visible ? byte : next_stand_in++, text);
        add_token(tokens, text);
    }
}

/* Every consonant followed by a vowel, with and without a space before it. */
static void add_syllables(json_t *tokens, json_t *merges)
{
    for (const char *consonant = "tnshrdlcmwfgpbvk"; *consonant; consonant++) {
        for (const char *vowel = "eaoiu"; *vowel; vowel++) {
            json_array_append_new(merges, json_sprintf("%c %c", *consonant, *vowel));
            add_token(tokens, text_short("%c%c", *consonant, *vowel).text);
            json_array_append_new(merges, json_sprintf("\u0120 %c%c", *consonant, *vowel));
            add_token(tokens, text_short("\u0120%c%c", *consonant, *vowel).text);
        }
    }
}

/* Takes the document. */
static void add_file(Model *model, const char *name, json_t *document)
{
    char *text = json_dumps(document, JSON_COMPACT);
    g_hash_table_insert(model->builtin_files, g_strdup(name),
                        g_bytes_new_with_free_func(text, strlen(text), free, text));
    json_decref(document);
}

/* Returns the number of tokens. */
static size_t add_tokenizer(Model *model)
{
    json_t *tokens = json_object();
    json_t *merges = json_array();
    json_t *added = json_array();
    add_byte_tokens(tokens);
    add_syllables(tokens, merges);
    for (size_t i = 0; i < G_N_ELEMENTS(special_tokens); i++) {
        json_array_append_new(added, json_pack("{si ss sb}", "id", (int)json_object_size(tokens),
                                               "content", special_tokens[i], "special", true));
        add_token(tokens, special_tokens[i]);
    }
    size_t count = json_object_size(tokens);

    add_file(model, "tokenizer.json",
             json_pack("{so s{ss sb} s{ss so so}}", "added_tokens", added, "pre_tokenizer", "type",
                       "ByteLevel", "add_prefix_space", false, "model", "type", "BPE", "vocab",
                       tokens, "merges", merges));
    add_file(model, "tokenizer_config.json",
             json_pack("{ss ss ss}", "bos_token", special_tokens[0], "eos_token", special_tokens[2],
                       "chat_template", chat_template));
    return count;
}

static json_t *config_new(size_t tokens)
{
    const struct {
        const char *key;
        json_int_t value;
    } sizes[] = {
        {"vocab_size", (json_int_t)tokens},  {"hidden_size", WIDTH},
        {"intermediate_size", FEED_FORWARD}, {"num_hidden_layers", BLOCKS},
        {"num_attention_heads", HEADS},      {"num_key_value_heads", KV_HEADS},
        {"max_position_embeddings", 4096},
    };
    json_t *config = json_pack("{ss sb}", "model_type", "llama", "tie_word_embeddings", false);
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        json_object_set_new(config, sizes[i].key, json_integer(sizes[i].value));
    return config;
}

static void add_weights(Model *model, const char *name, const Shape *shape,
                        DemoDistribution distribution)
{
    uint64_t seed = (uint64_t)SEED << 32 | g_str_hash(name);
    model_add_tensor(model, name, demo_weights_new(shape, seed, &distribution));
}

Model *demo_new(void)
{
    Model *model = model_new(MODEL_DEMO);
    model->name = g_strdup(MODEL_DEMO);
    model->architecture = g_strdup("llama");
    model->synthetic = true;
    model->builtin_files =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    size_t tokens = add_tokenizer(model);
    model->config = config_new(tokens);

    Shape table = {2, {tokens, WIDTH}};
    add_weights(model, "model.embed_tokens.weight", &table, (DemoDistribution){120, 4, 4, 3, 0});
    for (unsigned block = 0; block < BLOCKS; block++) {
        for (size_t role = 0; role < G_N_ELEMENTS(block_roles); role++) {
            DemoDistribution distribution = block_roles[role].distribution;
            distribution.tail_share *= outlier_levels[block];
            distribution.outlier_share *= outlier_levels[block];
            add_weights(model,
                        text_short("model.layers.%u.%s.weight", block, block_roles[role].name).text,
                        &block_roles[role].shape, distribution);
        }
    }
    add_weights(model, "model.norm.weight", &(Shape){1, {WIDTH}},
                (DemoDistribution){.deviation = 100});
    /* Quiet rows for the lone bytes make it babble in syllables, not in broken UTF-8. */
    add_weights(model, "lm_head.weight", &table, (DemoDistribution){140, 8, 6, 3, BYTE_TOKENS});

    bool finished = model_finish(model, NULL);
    g_assert(finished);
    return model;
}
