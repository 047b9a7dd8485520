#include "runtime/network.h"

#include "model/export/architecture.h"

#include <math.h>
#include <string.h>

enum { MOST_BLOCKS = 4096, MOST_HEADS = 4096, MOST_HEAD_WIDTH = 4096, MOST_EXPERTS = 4096 };

static const struct {
    const char *name;
    Tap tap;
} kinds[MODULE_COUNT] = {
    [MODULE_ATTENTION_NORM] = {"attn_norm", TAP_NONE},
    [MODULE_QKV] = {"attn_qkv", TAP_QKV},
    [MODULE_QUERY] = {"attn_q", TAP_QKV},
    [MODULE_KEY] = {"attn_k", TAP_QKV},
    [MODULE_VALUE] = {"attn_v", TAP_QKV},
    [MODULE_QUERY_NORM] = {"attn_q_norm", TAP_NONE},
    [MODULE_KEY_NORM] = {"attn_k_norm", TAP_NONE},
    [MODULE_ATTENTION_OUTPUT] = {"attn_output", TAP_ATTENTION_OUTPUT},
    [MODULE_POST_ATTENTION_NORM] = {"post_attention_norm", TAP_NONE},
    [MODULE_FEED_NORM] = {"ffn_norm", TAP_NONE},
    [MODULE_GATE] = {"ffn_gate", TAP_UP},
    [MODULE_UP] = {"ffn_up", TAP_UP},
    [MODULE_DOWN] = {"ffn_down", TAP_DOWN},
    [MODULE_ROUTER] = {"ffn_gate_inp", TAP_NONE},
    [MODULE_EXPERT_GATE] = {"ffn_gate_exps", TAP_NONE},
    [MODULE_EXPERT_UP] = {"ffn_up_exps", TAP_NONE},
    [MODULE_EXPERT_DOWN] = {"ffn_down_exps", TAP_NONE},
    [MODULE_POST_FEED_NORM] = {"post_ffw_norm", TAP_NONE},
};

Tap module_tap(ModuleKind kind)
{
    return kinds[kind].tap;
}

/* The first problem is kept, and reading goes on harmlessly. */
typedef struct {
    Network *network;
    const char *architecture;
    const json_t *manners;
    GHashTable *unused; /* the tensors not yet claimed, by name */
    char *problem;
} Reading;

G_GNUC_PRINTF(2, 3) static void complain(Reading *reading, const char *format, ...)
{
    if (reading->problem)
        return;
    va_list arguments;
    va_start(arguments, format);
    reading->problem = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

static size_t count_of(Reading *reading, const char *key, size_t absent, size_t least, size_t most)
{
    g_autofree char *full = g_strjoin(".", reading->architecture, key, NULL);
    uint64_t count = gguf_get_count(reading->network->export->metadata, full, absent);
    if (count < least || count > most)
        complain(reading, "%s is %" G_GUINT64_FORMAT ", not from %zu to %zu", full, count, least,
                 most);
    return CLAMP(count, least, most);
}

static float real_of(Reading *reading, const char *key, double absent)
{
    g_autofree char *full = g_strjoin(".", reading->architecture, key, NULL);
    double value = gguf_get_real(reading->network->export->metadata, full, absent);
    if (!(value >= 0 && value <= FLT_MAX))
        complain(reading, "%s is %g", full, value);
    return (float)value;
}

static bool manner_is(const Reading *reading, const char *key, const char *word)
{
    return g_strcmp0(member_text(reading->manners, key), word) == 0;
}

static double manner_number(const Reading *reading, const char *key)
{
    return json_number_value(json_object_get(reading->manners, key));
}

static const ExportTensor *claim_shaped(Reading *reading, const char *name, Shape wanted)
{
    const ExportTensor *tensor = g_hash_table_lookup(reading->unused, name);
    g_hash_table_remove(reading->unused, name);
    if (tensor && !shape_equal(&tensor->view->shape, &wanted))
        complain(reading, "%s is %s where its settings call for %s", name,
                 shape_text(&tensor->view->shape).text, shape_text(&wanted).text);
    return tensor;
}

/* `rows` is 0 for a vector. */
static const ExportTensor *claim(Reading *reading, const char *name, size_t rows, size_t columns)
{
    return claim_shaped(reading, name, rows ? (Shape){2, {rows, columns}} : (Shape){1, {columns}});
}

static NetworkModule claim_module(Reading *reading, const char *name, size_t rows, size_t columns,
                                  bool required)
{
    NetworkModule module = {.weight =
                                claim(reading, text_short("%s.weight", name).text, rows, columns)};
    if (module.weight)
        module.bias = claim(reading, text_short("%s.bias", name).text, 0, rows ? rows : columns);
    else if (required)
        complain(reading, "%s.weight is missing", name);
    return module;
}

static size_t rows_of(const Reading *reading, const char *name)
{
    const ExportTensor *tensor = g_hash_table_lookup(reading->unused, name);
    return tensor ? tensor->view->rows : 0;
}

static void read_sizes(Reading *reading)
{
    Network *network = reading->network;
    network->block_count = count_of(reading, "block_count", 0, 1, MOST_BLOCKS);
    network->width = count_of(reading, "embedding_length", 0, 1, VIEW_MAX_COLUMNS);
    network->feed_width = count_of(reading, "feed_forward_length", 0, 1, VIEW_MAX_COLUMNS);
    network->heads = count_of(reading, "attention.head_count", 0, 1, MOST_HEADS);
    network->kv_heads = count_of(reading, "attention.head_count_kv", network->heads, 1, MOST_HEADS);
    network->head_width = count_of(reading, "attention.key_length", network->width / network->heads,
                                   1, MOST_HEAD_WIDTH);
    if (network->heads % network->kv_heads != 0)
        complain(reading, "its %zu heads cannot share %zu keys", network->heads, network->kv_heads);
}

static void read_expert_sizes(Reading *reading)
{
    Network *network = reading->network;
    if (!(network->experts = count_of(reading, "expert_count", 0, 0, MOST_EXPERTS)))
        return;
    network->experts_used = count_of(reading, "expert_used_count", 0, 1, network->experts);
    network->expert_width =
        count_of(reading, "expert_feed_forward_length", network->feed_width, 1, VIEW_MAX_COLUMNS);
    network->feed_width = 0;
}

/* llama.cpp takes 0 to mean that there is none. */
static float multiplier_of(Reading *reading, const char *key, float usual)
{
    bool has_any = json_is_true(json_object_get(reading->manners, "multipliers"));
    float value = has_any ? real_of(reading, key, 0) : 0;
    return value > 0 ? value : usual;
}

static void read_multipliers(Reading *reading)
{
    Network *network = reading->network;
    network->embedding_scale = multiplier_of(reading, "embedding_scale", network->embedding_scale);
    network->query_scale = multiplier_of(reading, "attention.scale", network->query_scale);
    network->residual_scale = multiplier_of(reading, "residual_scale", 1);
    network->logit_scale = 1 / multiplier_of(reading, "logit_scale", 1);
}

static void read_manners(Reading *reading)
{
    Network *network = reading->network;
    network->centred = manner_is(reading, "norm", "layer");
    network->epsilon = real_of(reading,
                               network->centred ? "attention.layer_norm_epsilon"
                                                : "attention.layer_norm_rms_epsilon",
                               NAN);
    network->activation =
        manner_is(reading, "activation", "gelu") ? ACTIVATION_GELU : ACTIVATION_SILU;
    network->embedding_scale =
        manner_is(reading, "embedding_scale", "root_of_width") ? sqrtf((float)network->width) : 1;
    bool by_width = manner_number(reading, "blocks_with_queries_scaled_by_width") ==
                    (double)network->block_count;
    network->query_scale = 1 / sqrtf((float)(by_width ? MAX(network->width / network->heads, 1)
                                                      : network->head_width));
    network->attention_cap =
        real_of(reading, "attn_logit_softcapping", manner_number(reading, "attention_cap"));
    network->logit_cap =
        real_of(reading, "final_logit_softcapping", manner_number(reading, "logit_cap"));
}

static void read_rotary_scaling(Reading *reading, Rotary *rotary)
{
    g_autofree char *key = g_strjoin(".", reading->architecture, "rope.scaling.type", NULL);
    g_autofree char *type = gguf_get_string(reading->network->export->metadata, key);
    float factor =
        real_of(reading, "rope.scaling.factor", real_of(reading, "rope.scale_linear", 0));
    rotary->yarn = g_strcmp0(type, "yarn") == 0;
    rotary->factor = factor > 0 && g_strcmp0(type, "none") != 0 ? factor : 1;
    if (type &&
        !g_strv_contains((const char *[]){"none", "linear", "yarn", "longrope", NULL}, type))
        complain(reading, "%s is %s, which is not known", key, type);
    rotary->magnitude = real_of(reading, "rope.scaling.attn_factor", 1);
    rotary->fast_turns = real_of(reading, "rope.scaling.yarn_beta_fast", 32);
    rotary->slow_turns = real_of(reading, "rope.scaling.yarn_beta_slow", 1);
    rotary->original_context =
        count_of(reading, "rope.scaling.original_context_length",
                 count_of(reading, "context_length", 0, 0, UINT32_MAX), 0, UINT32_MAX);
}

static const View *claim_divisors(Reading *reading, const char *name, const Rotary *rotary)
{
    const ExportTensor *tensor = claim(reading, name, 0, rotary->dimensions / 2);
    return tensor ? tensor->view : NULL;
}

static void read_rotary(Reading *reading)
{
    Network *network = reading->network;
    Rotary *rotary = &network->rotary;
    rotary->dimensions =
        count_of(reading, "rope.dimension_count", network->head_width, 2, network->head_width);
    rotary->neighbours = manner_is(reading, "rotation", "neighbours");
    rotary->base = real_of(reading, "rope.freq_base", 10000);
    read_rotary_scaling(reading, rotary);
    rotary->long_divisors = claim_divisors(reading, "rope_factors_long.weight", rotary);
    rotary->divisors = claim_divisors(
        reading, rotary->long_divisors ? "rope_factors_short.weight" : "rope_freqs.weight", rotary);

    double own_base = manner_number(reading, "window_rope_base");
    network->window_rotary = *rotary;
    if (own_base > 0)
        network->window_rotary = (Rotary){.dimensions = rotary->dimensions,
                                          .neighbours = rotary->neighbours,
                                          .base = real_of(reading, "rope.freq_base_swa", own_base),
                                          .factor = 1,
                                          .magnitude = 1};
}

static void read_ends(Reading *reading)
{
    Network *network = reading->network;
    size_t width = network->width;
    network->vocabulary = MAX(rows_of(reading, "token_embd.weight"), 1);
    network->embedding.weight = claim(reading, "token_embd.weight", network->vocabulary, width);
    if (!network->embedding.weight)
        complain(reading, "token_embd.weight is missing");
    network->output_norm = claim_module(reading, "output_norm", 0, width, true);
    network->output = claim_module(reading, "output", network->vocabulary, width, false);
    if (!network->output.weight)
        network->output = network->embedding;

    network->longest = SIZE_MAX;
    if (member_text(reading->manners, "rotation")) {
        read_rotary(reading);
        return;
    }
    network->longest = MAX(rows_of(reading, "position_embd.weight"), 1);
    network->positions.weight = claim(reading, "position_embd.weight", network->longest, width);
    if (!network->positions.weight)
        complain(reading, "position_embd.weight is missing");
}

static void claim_in_block(Reading *reading, size_t index, ModuleKind kind, size_t rows,
                           size_t columns, bool required)
{
    NetworkBlock *block = &reading->network->blocks[index];
    ShortText name = text_short("blk.%zu.%s", index, kinds[kind].name);
    NetworkModule module = block->modules[kind] =
        claim_module(reading, name.text, rows, columns, required);
    block->weight_count += module.weight ? shape_elements(&module.weight->view->shape) : 0;
}

static void read_attention(Reading *reading, size_t index)
{
    const Network *network = reading->network;
    size_t width = network->width, head = network->head_width;
    size_t queries = network->heads * head, keys = network->kv_heads * head;
    claim_in_block(reading, index, MODULE_ATTENTION_NORM, 0, width, true);
    claim_in_block(reading, index, MODULE_QKV, queries + 2 * keys, width, false);
    if (!network->blocks[index].modules[MODULE_QKV].weight) {
        claim_in_block(reading, index, MODULE_QUERY, queries, width, true);
        claim_in_block(reading, index, MODULE_KEY, keys, width, true);
        claim_in_block(reading, index, MODULE_VALUE, keys, width, true);
    }
    claim_in_block(reading, index, MODULE_QUERY_NORM, 0, head, false);
    claim_in_block(reading, index, MODULE_KEY_NORM, 0, head, false);
    claim_in_block(reading, index, MODULE_ATTENTION_OUTPUT, width, queries, true);
    claim_in_block(reading, index, MODULE_POST_ATTENTION_NORM, 0, width, false);
}

static void claim_stack(Reading *reading, size_t index, ModuleKind kind, size_t rows,
                        size_t columns)
{
    const Network *network = reading->network;
    NetworkBlock *block = &network->blocks[index];
    ShortText name = text_short("blk.%zu.%s.weight", index, kinds[kind].name);
    if (!(block->modules[kind].weight =
              claim_shaped(reading, name.text, (Shape){3, {network->experts, rows, columns}})))
        complain(reading, "%s is missing", name.text);
    block->weight_count += network->experts_used * rows * columns;
}

static void read_mixture(Reading *reading, size_t index)
{
    size_t width = reading->network->width, inner = reading->network->expert_width;
    claim_in_block(reading, index, MODULE_ROUTER, reading->network->experts, width, true);
    claim_stack(reading, index, MODULE_EXPERT_GATE, inner, width);
    claim_stack(reading, index, MODULE_EXPERT_UP, inner, width);
    claim_stack(reading, index, MODULE_EXPERT_DOWN, width, inner);
}

static void read_dense(Reading *reading, size_t index)
{
    size_t width = reading->network->width, inner = reading->network->feed_width;
    if (manner_is(reading, "gate", "separate"))
        claim_in_block(reading, index, MODULE_GATE, inner, width, true);
    claim_in_block(reading, index, MODULE_UP,
                   manner_is(reading, "gate", "fused") ? 2 * inner : inner, width, true);
    claim_in_block(reading, index, MODULE_DOWN, width, inner, true);
}

static void read_feed_forward(Reading *reading, size_t index)
{
    const Network *network = reading->network;
    claim_in_block(reading, index, MODULE_FEED_NORM, 0, network->width, true);
    if (network->feed_width)
        read_dense(reading, index);
    if (network->experts)
        read_mixture(reading, index);
    claim_in_block(reading, index, MODULE_POST_FEED_NORM, 0, network->width, false);
}

/* The last block of each period sees everything. With a period of 0, none does. */
static size_t window_of(Reading *reading, size_t index)
{
    if (!json_object_get(reading->manners, "window_period"))
        return 0;
    size_t period = count_of(reading, "attention.sliding_window_pattern",
                             (size_t)manner_number(reading, "window_period"), 0, UINT32_MAX);
    bool slides = period == 0 || (index + 1) % period != 0;
    return slides ? count_of(reading, "attention.sliding_window", 0, 0, UINT32_MAX) : 0;
}

static void read_blocks(Reading *reading)
{
    Network *network = reading->network;
    network->blocks = g_new0(NetworkBlock, network->block_count);
    for (size_t i = 0; i < network->block_count; i++) {
        NetworkBlock *block = &network->blocks[i];
        read_attention(reading, i);
        read_feed_forward(reading, i);
        block->window = window_of(reading, i);
        if (!network->positions.weight)
            block->rotary = block->window ? &network->window_rotary : &network->rotary;
        network->block_weights += block->weight_count;
    }
}

static bool read_network(Reading *reading, GError **error)
{
    const Export *export = reading->network->export;
    for (size_t i = 0; i < export->tensor_count; i++)
        g_hash_table_insert(reading->unused, (char *)export->tensors[i].name, &export->tensors[i]);
    read_sizes(reading);
    read_expert_sizes(reading);
    read_manners(reading);
    read_multipliers(reading);
    read_ends(reading);
    read_blocks(reading);
    if (reading->problem)
        return status_fail(error, "%s: cannot be run, since %s; convert the model again",
                           export->model->path, reading->problem);
    for (size_t i = 0; i < export->tensor_count; i++)
        if (g_hash_table_contains(reading->unused, export->tensors[i].name))
            return status_fail(
                error, "%s: quantplan cannot run a %s model that has %s; use llama.cpp's tools",
                export->model->path, reading->architecture, export->tensors[i].name);
    return true;
}

Network *network_new(const Export *export, GError **error)
{
    g_autofree char *name = gguf_get_string(export->metadata, "general.architecture");
    g_autoptr(GString) known = g_string_new(NULL);
    g_autoptr(json_t) description = architecture_describe(name, known);
    if (!description && (!name || g_str_equal(name, "unknown"))) {
        status_set(error, STATUS_FAILED,
                   "%s: names no architecture, so quantplan cannot run it; give a language model's "
                   "folder, with its config.json, or its GGUF",
                   export->model->path);
        return NULL;
    }
    if (!description) {
        status_set(error, STATUS_FAILED,
                   "%s: quantplan cannot run the architecture '%s' (it runs %s); use llama.cpp's "
                   "tools",
                   export->model->path, name, known->str);
        return NULL;
    }
    g_autoptr(Network) network = g_new0(Network, 1);
    network->export = export;
    g_autoptr(GHashTable) unused = g_hash_table_new(g_str_hash, g_str_equal);
    Reading reading = {network, name, json_object_get(description, "runtime"), unused, NULL};
    bool read = read_network(&reading, error);
    g_free(reading.problem);
    return read ? g_steal_pointer(&network) : NULL;
}

bool network_check_length(const Network *network, size_t length, GError **error)
{
    return length <= network->longest ||
           status_fail(error,
                       "%s: has positions for only %zu tokens, and sequences have %zu; use a model "
                       "with a longer context",
                       network->export->model->path, network->longest, length);
}

void network_free(Network *network)
{
    if (!network)
        return;
    g_free(network->blocks);
    g_free(network);
}
