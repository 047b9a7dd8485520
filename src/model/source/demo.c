#include "model/source/demo.h"

#include <string.h>

/* The demo's weights have the heavy tails and outlier channels of trained ones. Each is a function
 * of its position in integer arithmetic, so every machine reads the same values. */
typedef struct {
    unsigned deviation;     /* the standard deviation before tails and outliers, in thousandths */
    unsigned tail_share;    /* weights in 1024 that are two to five times as large */
    unsigned outlier_share; /* columns in 1024 that are outlier channels */
    unsigned outlier_gain;  /* how many times as large those are */
    uint64_t small_rows;    /* this many rows at the start are a quarter as large */
} DemoDistribution;

typedef struct {
    View view;
    uint64_t seed;
    DemoDistribution distribution;
    int32_t column_gains[]; /* in sixteenths */
} DemoWeights;

/* The standard deviation of a sum of four random bytes, and their mean. */
enum { BELL_DEVIATION = 148, BELL_MEAN = 510 };

/* The finaliser of SplitMix64, over a counter. */
static uint64_t random_at(uint64_t seed, uint64_t position)
{
    uint64_t bits = seed + (position + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static int32_t draw(uint64_t bits, unsigned tail_share)
{
    int32_t bell =
        (int32_t)((bits & 255) + (bits >> 8 & 255) + (bits >> 16 & 255) + (bits >> 24 & 255)) -
        BELL_MEAN;
    return (bits >> 32 & 1023) < tail_share ? bell * (int32_t)(2 + (bits >> 42 & 3)) : bell;
}

/* A number of 2^-32 units as a float, cut to BF16's precision. */
static float to_bf16(int64_t units)
{
    float value = (float)units * 0x1p-32F;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= 0xffff0000U;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static bool read_demo(const View *view, uint64_t first_row, size_t rows, float *weights,
                      GError **error G_GNUC_UNUSED)
{
    const DemoWeights *self = (const DemoWeights *)view;
    const DemoDistribution *distribution = &self->distribution;
    int64_t centre = view->shape.rank == 1 ? INT64_C(1) << 32 : 0;
    /* The row's gain and the column's are both in sixteenths. */
    int64_t step = ((int64_t)distribution->deviation << 32) / (1000 * BELL_DEVIATION * 16 * 16);

    for (uint64_t row = first_row; row < first_row + rows; row++) {
        uint64_t row_seed = random_at(self->seed, row);
        int64_t gain =
            step * (int64_t)(12 + row_seed % 9) / (row < distribution->small_rows ? 4 : 1);
        for (size_t column = 0; column < view->columns; column++) {
            int32_t value = draw(random_at(row_seed, column), distribution->tail_share);
            *weights++ = to_bf16(centre + gain * value * self->column_gains[column]);
        }
    }
    return true;
}

/* BF16 values. A matrix is centred on 0, and a vector, which is a norm's weight, on 1. */
static View *demo_weights_new(const Shape *shape, uint64_t seed,
                              const DemoDistribution *distribution)
{
    DemoWeights *self = g_malloc0(sizeof *self + shape_columns(shape) * sizeof(int32_t));
    view_init(&self->view, read_demo, shape, type_get(TYPE_BF16));
    self->seed = random_at(seed, 0);
    self->distribution = *distribution;
    for (size_t column = 0; column < self->view.columns; column++) {
        uint64_t bits = random_at(random_at(seed, 1), column);
        unsigned gain =
            (bits & 1023) < distribution->outlier_share ? distribution->outlier_gain : 1;
        self->column_gains[column] = (int32_t)(gain * (14 + (bits >> 10) % 5));
    }
    return &self->view;
}

enum { N_EMBD = 512, N_FF = 768, BLOCKS = 8, HEADS = 8, KV_HEADS = 2 };
enum { N_EMBD_KV = N_EMBD / HEADS * KV_HEADS, BYTE_TOKENS = 256, SEED = 1729 };

static const struct {
    const char *name;
    Shape shape;
    DemoDistribution distribution;
} block_roles[] = {
    {"input_layernorm", {1, {N_EMBD}}, {.deviation = 100}},
    {"self_attn.q_proj", {2, {N_EMBD, N_EMBD}}, {40, 12, 8, 3, 0}},
    {"self_attn.k_proj", {2, {N_EMBD_KV, N_EMBD}}, {40, 20, 12, 4, 0}},
    {"self_attn.v_proj", {2, {N_EMBD_KV, N_EMBD}}, {20, 28, 12, 5, 0}},
    {"self_attn.o_proj", {2, {N_EMBD, N_EMBD}}, {14, 10, 6, 4, 0}},
    {"post_attention_layernorm", {1, {N_EMBD}}, {.deviation = 100}},
    {"mlp.gate_proj", {2, {N_FF, N_EMBD}}, {30, 4, 2, 2, 0}},
    {"mlp.up_proj", {2, {N_FF, N_EMBD}}, {26, 1, 0, 1, 0}},
    {"mlp.down_proj", {2, {N_EMBD, N_FF}}, {12, 24, 10, 7, 0}},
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

/* Adds a built-in companion file, and takes the document. */
static void add_file(Model *model, const char *name, json_t *document)
{
    char *text = json_dumps(document, JSON_COMPACT);
    g_hash_table_insert(model->builtin_files, g_strdup(name),
                        g_bytes_new_with_free_func(text, strlen(text), free, text));
    json_decref(document);
}

/* Adds a byte-level BPE tokenizer, and returns its number of tokens. */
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
        {"vocab_size", (json_int_t)tokens}, {"hidden_size", N_EMBD},
        {"intermediate_size", N_FF},        {"num_hidden_layers", BLOCKS},
        {"num_attention_heads", HEADS},     {"num_key_value_heads", KV_HEADS},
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

    Shape table = {2, {tokens, N_EMBD}};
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
    add_weights(model, "model.norm.weight", &(Shape){1, {N_EMBD}},
                (DemoDistribution){.deviation = 100});
    /* Small rows for the byte tokens make the model babble in syllables, and not in broken
     * UTF-8. */
    add_weights(model, "lm_head.weight", &table, (DemoDistribution){140, 8, 6, 3, BYTE_TOKENS});

    bool finished = model_finish(model, NULL);
    g_assert(finished);
    return model;
}
