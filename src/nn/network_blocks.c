/* The part of network_new that finds each block's sizes and modules. */
#include "base/json.h"
#include "export/gguf/tensor_table.h"
#include "model/experts.h"
#include "nn/delta_net.h"
#include "nn/network_reading.h"

#include <string.h>

enum { MAX_BLOCKS = 4096, MAX_HEADS = 4096, MAX_HEAD_WIDTH = 4096, MAX_CONVOLUTION = 64 };

/* A name with a dot is a whole tensor's; the others have a weight, and may have a bias. */
static const struct {
    const char *name;
    Tap tap;
} kinds[MODULE_COUNT] = {
    [MODULE_ATTENTION_NORM] = {"attn_norm", TAP_NONE},
    [MODULE_QKV] = {"attn_qkv", TAP_QKV},
    [MODULE_QUERY] = {"attn_q", TAP_QKV},
    [MODULE_KEY] = {"attn_k", TAP_QKV},
    [MODULE_VALUE] = {"attn_v", TAP_QKV},
    [MODULE_HEAD_GATE] = {"attn_gate", TAP_QKV},
    [MODULE_DECAY] = {"ssm_alpha", TAP_QKV},
    [MODULE_BLEND] = {"ssm_beta", TAP_QKV},
    [MODULE_CONVOLUTION] = {"ssm_conv1d.weight", TAP_NONE},
    [MODULE_DECAY_BIAS] = {"ssm_dt.bias", TAP_NONE},
    [MODULE_DECAY_RATE] = {"ssm_a", TAP_NONE},
    [MODULE_STATE_NORM] = {"ssm_norm", TAP_NONE},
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
    [MODULE_EXPERT_SCALE] = {"ffn_down_exps.scale", TAP_NONE},
    [MODULE_DENSE_SHARE] = {"ffn_gate_inp_shexp.weight", TAP_NONE},
    [MODULE_ROUTER_NORM] = {"ffn_gate_inp.scale", TAP_NONE},
    [MODULE_EXPERT_NORM] = {"pre_ffw_norm_2", TAP_NONE},
    [MODULE_POST_DENSE_NORM] = {"post_ffw_norm_1", TAP_NONE},
    [MODULE_POST_EXPERT_NORM] = {"post_ffw_norm_2", TAP_NONE},
    [MODULE_POST_FEED_NORM] = {"post_ffw_norm", TAP_NONE},
    [MODULE_INPUT_GATE] = {"inp_gate", TAP_INPUT_GATE},
    [MODULE_INPUT_PROJECTION] = {"proj", TAP_INPUT_PROJECTION},
    [MODULE_POST_INPUT_NORM] = {"post_norm", TAP_NONE},
    [MODULE_OUTPUT_SCALE] = {"layer_output_scale.weight", TAP_NONE},
};

Tap module_tap(ModuleKind kind)
{
    return kinds[kind].tap;
}

static void limit(Reading *reading, const char *what, size_t *size, size_t least, size_t most)
{
    if (*size < least || *size > most)
        reading_complain(reading, "%s.%s is %zu, not from %zu to %zu", reading->architecture, what,
                         *size, least, most);
    *size = CLAMP(*size, least, most);
}

static void check_shape(Reading *reading, BlockShape *shape)
{
    bool recurs = shape->recurrent;
    bool dense = !reading->network->experts || member_text(reading->manners, "beside_experts");
    limit(reading, "feed_forward_length", &shape->feed_width, dense, VIEW_MAX_COLUMNS);
    limit(reading, recurs ? "ssm.time_step_rank" : "attention.head_count", &shape->heads, 1,
          MAX_HEADS);
    limit(reading, recurs ? "ssm.group_count" : "attention.head_count_kv", &shape->kv_heads, 1,
          MAX_HEADS);
    limit(reading, recurs ? "ssm.state_size" : "attention.key_length", &shape->head_width, 1,
          MAX_HEAD_WIDTH);
    limit(reading, "ssm.conv_kernel", &shape->convolution, recurs, MAX_CONVOLUTION);
    if (shape->heads % shape->kv_heads != 0)
        reading_complain(reading, "its %zu heads cannot share %zu keys", shape->heads,
                         shape->kv_heads);
}

static bool has_keys_like(const BlockShape *a, const BlockShape *b)
{
    return !a->recurrent && !b->recurrent && a->kv_heads == b->kv_heads &&
           a->head_width == b->head_width && a->window == b->window;
}

void reading_block_shapes(Reading *reading)
{
    Network *network = reading->network;
    network->block_count = reading_count(reading, "block_count", 0, 1, MAX_BLOCKS);
    g_autofree BlockShape *shapes = block_shapes_read(
        network->export->metadata, reading->architecture, reading->manners, &network->block_count);
    network->blocks = g_new0(NetworkBlock, network->block_count);
    for (size_t i = 0; i < network->block_count; i++) {
        check_shape(reading, &shapes[i]);
        if (shapes[i].borrows && !has_keys_like(&shapes[i], &shapes[shapes[i].lender]))
            reading_complain(reading, "block %zu cannot share the keys of block %zu", i,
                             shapes[i].lender);
        network->blocks[i].shape = shapes[i];
    }
}

/* One block, while it is read. */
typedef struct {
    Reading *reading;
    size_t index, width;
    NetworkBlock *block;
    const BlockShape *shape;
} Place;

static ShortText name_of(const Place *place, ModuleKind kind)
{
    const char *usual =
        kind == MODULE_ATTENTION_OUTPUT && place->shape->recurrent ? "ssm_out" : kinds[kind].name;
    const char *own = member_text(json_object_get(place->reading->manners, "modules"), usual);
    return text_short("blk.%zu.%s", place->index, own ? own : usual);
}

/* Returns whether the block has it. */
static bool claim(const Place *place, ModuleKind kind, size_t rows, size_t columns, bool required)
{
    NetworkModule *module = &place->block->modules[kind];
    ShortText name = name_of(place, kind);
    if (!strchr(kinds[kind].name, '.') && kind != MODULE_DECAY_RATE)
        *module = reading_claim_module(place->reading, name.text, rows, columns, required);
    else if (!(module->weight = reading_claim(place->reading, name.text, rows, columns)) &&
             required)
        reading_complain(place->reading, "%s is missing", name.text);
    place->block->weight_count += module->weight ? shape_elements(&module->weight->view->shape) : 0;
    return module->weight != NULL;
}

static void read_recurrence(const Place *place)
{
    const BlockShape *shape = place->shape;
    size_t channels = delta_net_channels(shape);
    claim(place, MODULE_QKV, channels, place->width, true);
    claim(place, MODULE_HEAD_GATE, shape->heads * shape->head_width, place->width, true);
    claim(place, MODULE_DECAY, shape->heads, place->width, true);
    claim(place, MODULE_BLEND, shape->heads, place->width, true);
    claim(place, MODULE_CONVOLUTION, channels, shape->convolution, true);
    claim(place, MODULE_DECAY_BIAS, 0, shape->heads, true);
    claim(place, MODULE_DECAY_RATE, 0, shape->heads, true);
    claim(place, MODULE_STATE_NORM, 0, shape->head_width, true);
}

/* llama.cpp's converter keeps these where a checkpoint has them, and nothing uses them. */
static void pass_over_keys(const Place *place)
{
    static const ModuleKind idle[] = {MODULE_KEY, MODULE_VALUE, MODULE_KEY_NORM};
    for (size_t i = 0; i < G_N_ELEMENTS(idle); i++)
        g_hash_table_remove(place->reading->unused,
                            text_short("%s.weight", name_of(place, idle[i]).text).text);
}

static void read_attention(const Place *place)
{
    const Network *network = place->reading->network;
    const BlockShape *shape = place->shape;
    size_t head = shape->head_width, keys = shape->kv_heads * head;
    size_t queries = shape->heads * head * (network->gated_queries ? 2 : 1);
    claim(place, MODULE_QUERY_NORM, 0, head, false);
    if (shape->borrows) {
        claim(place, MODULE_QUERY, queries, place->width, true);
        pass_over_keys(place);
        return;
    }
    claim(place, MODULE_KEY_NORM, 0, head, false);
    if (claim(place, MODULE_QKV, queries + 2 * keys, place->width, false))
        return;
    claim(place, MODULE_QUERY, queries, place->width, true);
    claim(place, MODULE_KEY, keys, place->width, true);
    claim(place, MODULE_VALUE, keys, place->width, !network->normed_values);
}

static void claim_stack(const Place *place, ModuleKind kind, size_t rows, size_t columns)
{
    Shape shape = {3, {place->reading->network->experts, rows, columns}};
    ShortText name = text_short("%s.weight", name_of(place, kind).text);
    if (!(place->block->modules[kind].weight =
              reading_claim_shaped(place->reading, name.text, shape)))
        reading_complain(place->reading, "%s is missing", name.text);
}

static bool claim_fused_stack(const Place *place, size_t inner)
{
    Reading *reading = place->reading;
    const ExportTensor *fused = reading_claim_shaped(
        reading, text_short("blk.%zu.ffn_gate_up_exps.weight", place->index).text,
        (Shape){3, {reading->network->experts, 2 * inner, place->width}});
    for (ModuleKind kind = MODULE_EXPERT_GATE;
         fused && !reading->problem && kind <= MODULE_EXPERT_UP; kind++)
        place->block->modules[kind] =
            (NetworkModule){fused, .half = view_new_halves(fused->view, kind == MODULE_EXPERT_UP)};
    return fused != NULL;
}

static void read_mixture(const Place *place)
{
    const Network *network = place->reading->network;
    size_t width = place->width, inner = network->expert_width;
    claim(place, MODULE_ROUTER, network->experts, width, true);
    if (!claim_fused_stack(place, inner)) {
        claim_stack(place, MODULE_EXPERT_GATE, inner, width);
        claim_stack(place, MODULE_EXPERT_UP, inner, width);
    }
    claim_stack(place, MODULE_EXPERT_DOWN, width, inner);
    place->block->weight_count += 3 * network->experts_used * inner * width;
    claim(place, MODULE_EXPERT_SCALE, 0, network->experts, false);
    if (!place->shape->feed_width)
        return;
    if (!claim(place, MODULE_DENSE_SHARE, 1, width, false))
        for (ModuleKind kind = MODULE_ROUTER_NORM; kind <= MODULE_POST_EXPERT_NORM; kind++)
            claim(place, kind, 0, width, true);
}

static void read_dense(const Place *place)
{
    size_t inner = place->shape->feed_width;
    if (reading_manner_is(place->reading, "gate", "separate"))
        claim(place, MODULE_GATE, inner, place->width, true);
    claim(place, MODULE_UP, reading_manner_is(place->reading, "gate", "fused") ? 2 * inner : inner,
          place->width, true);
    claim(place, MODULE_DOWN, place->width, inner, true);
}

static void read_block(const Place *place)
{
    const Network *network = place->reading->network;
    size_t width = place->width;
    claim(place, MODULE_ATTENTION_NORM, 0, width, true);
    (place->shape->recurrent ? read_recurrence : read_attention)(place);
    claim(place, MODULE_ATTENTION_OUTPUT, width, place->shape->heads * place->shape->head_width,
          true);
    claim(place, MODULE_POST_ATTENTION_NORM, 0, width, false);

    claim(place, MODULE_FEED_NORM, 0, width, true);
    if (place->shape->feed_width)
        read_dense(place);
    if (network->experts)
        read_mixture(place);
    bool normed = claim(place, MODULE_POST_FEED_NORM, 0, width, false);

    if (network->input_width) {
        claim(place, MODULE_INPUT_GATE, network->input_width, width, true);
        claim(place, MODULE_INPUT_PROJECTION, width, network->input_width, true);
        claim(place, MODULE_POST_INPUT_NORM, 0, width, true);
    }
    /* Error feedback would aim a last matrix without a norm at the unscaled residual. */
    if (normed)
        claim(place, MODULE_OUTPUT_SCALE, 0, 1, false);
}

static gboolean is_of_multi_token_head(void *name, void *tensor G_GNUC_UNUSED, void *context)
{
    const Reading *reading = context;
    uint64_t block = 0;
    return gguf_split_block_name(name, &block) && block >= reading->network->block_count;
}

void reading_block_modules(Reading *reading)
{
    Network *network = reading->network;
    for (size_t i = 0; i < network->block_count; i++) {
        NetworkBlock *block = &network->blocks[i];
        read_block(&(Place){reading, i, network->width, block, &block->shape});
        if (!network->positions.weight)
            block->rotary = block->shape.window ? &network->window_rotary : &network->rotary;
        network->block_weights += block->weight_count;
    }
    if (reading_count(reading, "block_count", 0, 1, MAX_BLOCKS) > network->block_count)
        g_hash_table_foreach_remove(reading->unused, is_of_multi_token_head, reading);
}
