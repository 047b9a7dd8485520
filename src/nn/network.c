#include "nn/network.h"

#include "export/gguf/task.h"
#include "export/gguf/tokenizer/chat_template.h"
#include "nn/network_reading.h"

#include <math.h>
#include <string.h>

enum { MAX_EXPERTS = 4096, MAX_INPUT_WIDTH = 4096 };

static void read_sizes(Reading *reading)
{
    Network *network = reading->network;
    network->width = reading_count(reading, "embedding_length", 0, 1, VIEW_MAX_COLUMNS);
    network->input_width =
        reading_count(reading, "embedding_length_per_layer_input", 0, 0, MAX_INPUT_WIDTH);
    if (!(network->experts = reading_count(reading, "expert_count", 0, 0, MAX_EXPERTS)))
        return;
    network->experts_used = reading_count(reading, "expert_used_count", 0, 1, network->experts);
    network->expert_width = reading_count(
        reading, "expert_feed_forward_length",
        reading_count(reading, "feed_forward_length", 0, 0, VIEW_MAX_COLUMNS), 1, VIEW_MAX_COLUMNS);
}

/* Of the last block that attends with a window, or without; failing that, of the last block. */
static const BlockShape *shape_of_kind(const Network *network, bool slides)
{
    for (size_t i = network->block_count; i-- > 0;) {
        const BlockShape *shape = &network->blocks[i].shape;
        if (!shape->recurrent && (shape->window > 0) == slides)
            return shape;
    }
    return &network->blocks[network->block_count - 1].shape;
}

/* llama.cpp takes 0 to mean that there is none. */
static float multiplier_of(Reading *reading, const char *key, float usual)
{
    bool has_any = json_is_true(json_object_get(reading->manners, "multipliers"));
    float value = has_any ? reading_real(reading, key, 0) : 0;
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
    network->centred = reading_manner_is(reading, "norm", "layer");
    network->epsilon = reading_real(reading,
                                    network->centred ? "attention.layer_norm_epsilon"
                                                     : "attention.layer_norm_rms_epsilon",
                                    NAN);
    network->activation =
        reading_manner_is(reading, "activation", "gelu") ? ACTIVATION_GELU : ACTIVATION_SILU;
    network->embedding_scale = reading_manner_is(reading, "embedding_scale", "root_of_width")
                                   ? sqrtf((float)network->width)
                                   : 1;
    bool by_width = reading_manner_number(reading, "blocks_with_queries_scaled_by_width") ==
                    (double)network->block_count;
    const BlockShape *shape = shape_of_kind(network, false);
    network->query_scale =
        1 / sqrtf((float)(by_width ? MAX(network->width / shape->heads, 1) : shape->head_width));
    if (reading_manner_number(reading, "query_scale") > 0)
        network->query_scale = (float)reading_manner_number(reading, "query_scale");
    network->gated_queries = json_is_true(json_object_get(reading->manners, "gated_queries"));
    network->normed_values = json_is_true(json_object_get(reading->manners, "normed_values"));
    network->attention_cap = reading_real(reading, "attn_logit_softcapping",
                                          reading_manner_number(reading, "attention_cap"));
    network->logit_cap = reading_real(reading, "final_logit_softcapping",
                                      reading_manner_number(reading, "logit_cap"));
}

static void read_rotary_scaling(Reading *reading, Rotary *rotary)
{
    g_autofree char *key = g_strjoin(".", reading->architecture, "rope.scaling.type", NULL);
    g_autofree char *type = gguf_get_string(reading->network->export->metadata, key);
    float factor =
        reading_real(reading, "rope.scaling.factor", reading_real(reading, "rope.scale_linear", 0));
    rotary->yarn = g_strcmp0(type, "yarn") == 0;
    rotary->factor = factor > 0 && g_strcmp0(type, "none") != 0 ? factor : 1;
    if (type &&
        !g_strv_contains((const char *[]){"none", "linear", "yarn", "longrope", NULL}, type))
        reading_complain(reading, "%s is %s, which is not known", key, type);
    rotary->magnitude = reading_real(reading, "rope.scaling.attn_factor", 1);
    rotary->fast_turns = reading_real(reading, "rope.scaling.yarn_beta_fast", 32);
    rotary->slow_turns = reading_real(reading, "rope.scaling.yarn_beta_slow", 1);
    rotary->original_context =
        reading_count(reading, "rope.scaling.original_context_length",
                      reading_count(reading, "context_length", 0, 0, UINT32_MAX), 0, UINT32_MAX);
}

static const View *claim_divisors(Reading *reading, const char *name, const Rotary *rotary)
{
    const ExportTensor *tensor = reading_claim(reading, name, 0, rotary->dimensions / 2);
    return tensor ? tensor->view : NULL;
}

static void read_rotary(Reading *reading)
{
    Network *network = reading->network;
    Rotary *rotary = &network->rotary;
    size_t head = shape_of_kind(network, false)->head_width;
    rotary->dimensions = reading_count(reading, "rope.dimension_count", head, 2, head);
    rotary->neighbours = reading_manner_is(reading, "rotation", "neighbours");
    rotary->base = reading_real(reading, "rope.freq_base", 10000);
    read_rotary_scaling(reading, rotary);
    rotary->long_divisors = claim_divisors(reading, "rope_factors_long.weight", rotary);
    rotary->divisors = claim_divisors(
        reading, rotary->long_divisors ? "rope_factors_short.weight" : "rope_freqs.weight", rotary);

    double own_base = reading_manner_number(reading, "window_rope_base");
    network->window_rotary = *rotary;
    if (own_base > 0)
        network->window_rotary =
            (Rotary){.neighbours = rotary->neighbours,
                     .base = reading_real(reading, "rope.freq_base_swa", own_base),
                     .factor = 1,
                     .magnitude = 1};
    network->window_rotary.dimensions =
        reading_count(reading, "rope.dimension_count_swa", rotary->dimensions, 2,
                      shape_of_kind(network, true)->head_width);
}

static void read_ends(Reading *reading)
{
    Network *network = reading->network;
    size_t width = network->width;
    network->vocabulary = MAX(reading_rows(reading, "token_embd.weight"), 1);
    network->embedding.weight =
        reading_claim(reading, "token_embd.weight", network->vocabulary, width);
    if (!network->embedding.weight)
        reading_complain(reading, "token_embd.weight is missing");
    network->output_norm = reading_claim_module(reading, "output_norm", 0, width, true);
    network->output = reading_claim_module(reading, "output", network->vocabulary, width, false);
    if (!network->output.weight)
        network->output = network->embedding;

    network->longest = SIZE_MAX;
    if (member_text(reading->manners, "rotation")) {
        read_rotary(reading);
        return;
    }
    network->longest = MAX(reading_rows(reading, "position_embd.weight"), 1);
    network->positions.weight =
        reading_claim(reading, "position_embd.weight", network->longest, width);
    if (!network->positions.weight)
        reading_complain(reading, "position_embd.weight is missing");
}

static void read_block_inputs(Reading *reading)
{
    Network *network = reading->network;
    size_t all = network->block_count * network->input_width;
    if (all == 0)
        return;
    network->input_embedding =
        reading_claim_module(reading, "per_layer_token_embd", network->vocabulary, all, true);
    network->input_projection =
        reading_claim_module(reading, "per_layer_model_proj", all, network->width, true);
    network->input_norm =
        reading_claim_module(reading, "per_layer_proj_norm", 0, network->input_width, true);
}

/* The forward pass is causal, and ends with the next token's logits. A reranker's head is some rows
 * of those, so it need not be run. */
static bool check_task(Reading *reading, GError **error)
{
    const Export *export = reading->network->export;
    ShortText causal = text_short("%s.attention.causal", reading->architecture);
    if (!gguf_get_bool(export->metadata, causal.text, true))
        return status_fail(error,
                           "%s: its attention is bidirectional, and quantplan runs only causal "
                           "models; use --method rtn",
                           export->model->path);
    if (g_hash_table_remove(reading->unused, GGUF_CLASSIFIER) &&
        !gguf_find(export->metadata, GGUF_CHAT_TEMPLATE "." GGUF_RERANK_TEMPLATE))
        return status_fail(error,
                           "%s: is a classifier, which quantplan cannot run; use --method rtn",
                           export->model->path);
    return true;
}

static bool read_network(Reading *reading, GError **error)
{
    const Export *export = reading->network->export;
    for (size_t i = 0; i < export->tensor_count; i++)
        g_hash_table_insert(reading->unused, (char *)export->tensors[i].name, &export->tensors[i]);
    if (!check_task(reading, error))
        return false;
    read_sizes(reading);
    reading_block_shapes(reading);
    read_manners(reading);
    read_multipliers(reading);
    read_ends(reading);
    read_block_inputs(reading);
    reading_block_modules(reading);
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

size_t network_most(const Network *network, BlockSize *size)
{
    size_t most = 0;
    for (size_t i = 0; i < network->block_count; i++)
        most = MAX(most, size(network, &network->blocks[i].shape));
    return most;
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
    for (size_t i = 0; i < network->block_count; i++)
        for (ModuleKind kind = 0; kind < MODULE_COUNT; kind++)
            g_free(network->blocks[i].modules[kind].half);
    g_free(network->blocks);
    g_free(network);
}
