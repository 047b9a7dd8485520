#include "nn/network.h"

#include "base/json.h"
#include "export/gguf/task.h"
#include "export/gguf/tensor_table.h"
#include "model/architecture.h"
#include "model/user_description.h"
#include "nn/layers/connections.h"
#include "nn/layers/multi_token_head.h"

#include <math.h>

enum { MAX_BLOCKS = 4096, MAX_EXPERTS = 4096 };

static size_t rows_of(const Graph *graph, const char *name)
{
    const ExportTensor *tensor = graph_find(graph, name);
    return tensor ? MAX(tensor->view->rows, 1) : 1;
}

/* An encoder that states no pooling is judged by the mean of its tokens, and a classifier by the
 * vector that its head reads. */
static Pooling read_pooling(Graph *graph)
{
    const Network *network = graph_network(graph);
    if (!task_is_pooled(network->export->metadata))
        return POOLING_NONE;
    Pooling stated = (Pooling)hparam_count(graph, "pooling_type", POOLING_NONE, 0, POOLING_RANK);
    if (stated == POOLING_NONE && !graph_find(graph, GGUF_CLASSIFIER))
        return POOLING_MEAN;
    if (stated != POOLING_NONE && stated != POOLING_RANK)
        return stated;
    Pooling usual = network->bidirectional ? POOLING_CLS : POOLING_LAST;
    if (arch_flag(graph, "classifier_pools_mean"))
        usual = POOLING_MEAN;
    return (Pooling)hparam_count(graph, "classifier.pooling_type", usual, POOLING_MEAN,
                                 POOLING_LAST);
}

/* The hyperparameters that are the whole model's. */
static void read_hparams(Network *network, Graph *graph)
{
    network->n_embd = hparam_count(graph, "embedding_length", 0, 1, VIEW_MAX_COLUMNS);
    network->n_vocab = rows_of(graph, GGUF_EMBEDDING);
    network->block_count = hparam_count(graph, "block_count", 0, 1, MAX_BLOCKS);
    network->n_expert = hparam_count(graph, "expert_count", 0, 0, MAX_EXPERTS);
    if (network->n_expert)
        network->n_expert_used = hparam_count(graph, "expert_used_count", 0, 1, network->n_expert);
    /* Some files of Nemotron-H give their RMSNorm's epsilon under LayerNorm's key alone. */
    double of_layer_norm =
        gguf_arch_real(network->export->metadata, "attention.layer_norm_epsilon", NAN);
    network->norm_epsilon =
        hparam_real(graph,
                    arch_option_is(graph, "norm", "layer") ? "attention.layer_norm_epsilon"
                                                           : "attention.layer_norm_rms_epsilon",
                    of_layer_norm);
    network->bidirectional = task_is_bidirectional(network->export->metadata);
    network->pooling = read_pooling(graph);
    network->logit_scale = 1 / hparam_multiplier(graph, "logit_scale", 1);
    if (arch_flag(graph, "scaled_logits"))
        network->logit_scale = hparam_real(graph, "logit_scale", NAN);
    network->logit_cap =
        hparam_real(graph, "final_logit_softcapping", arch_number(graph, "logit_cap"));
}

static void build_embedding(Network *network)
{
    Graph *graph = &network->embedding;
    Node *x = op_token_lookup(graph, "token_embd", network->n_vocab, network->n_embd);
    network->token_embedding = x;
    bool by_width = arch_option_is(graph, "embedding_scale", "root_of_width");
    float scale = by_width ? sqrtf((float)network->n_embd) : 1;
    x = op_scale(graph, x, hparam_multiplier(graph, "embedding_scale", scale));
    if (arch_flag(graph, "normed_embedding"))
        x = norm(graph, NULL, x);

    network->max_length = SIZE_MAX;
    if (member_text(graph->loader->options, "rope")) {
        /* Granite's files use this key to say whether the model has RoPE at all. */
        bool switched_off =
            arch_flag(graph, "rope_switch") && !hparam_flag(graph, "rope.scaling.finetuned", true);
        if (!arch_option_is(graph, "rope", "none") && !switched_off)
            rope_read(graph, network->ropes);
    } else {
        network->max_length = rows_of(graph, "position_embd.weight");
        x = op_add(graph, x,
                   op_position_lookup(graph, "position_embd", network->max_length, x->width));
    }
    /* llama.cpp gives every token the first type. */
    if (graph_find(graph, "token_types.weight"))
        x = op_add(
            graph, x,
            op_first_row(graph, "token_types", rows_of(graph, "token_types.weight"), x->width));
    /* LFM2's final norm has this name. */
    if (graph_find(graph, "token_embd_norm.weight") &&
        !arch_option_is(graph, "output_norm", "token_embd_norm"))
        x = norm(graph, "token_embd_norm", x);
    graph_share(graph, "residual", 0, residual_expand(graph, x));
    network->slots[SLOT_RESIDUAL].constant = false;
    per_layer_embeddings(graph, x);
}

static Node *post_norm(Graph *graph, const char *name, Node *x)
{
    if (arch_flag(graph, "optional_post_norms") &&
        !graph_find(graph, text_short("%s.weight", name).text))
        return x;
    float epsilon = (float)arch_number(graph, "post_norm_epsilon");
    if (epsilon == 0)
        return norm(graph, name, x);
    return op_norm(graph, name, x, (NormOptions){x->width, .epsilon = epsilon});
}

/* Each entry of the description's "layers" that applies to the block is a sublayer:
 *
 *     x = x + residual_scale * post_norm(layer(norm(x)))
 *
 * where either norm may be absent, and BERT's "sum_norm" normalizes the sum. A "connection" changes
 * how it reads x and adds to it. */
static void build_block(Graph *graph)
{
    g_autoptr(GPtrArray) entries = g_ptr_array_new();
    size_t index;
    json_t *listed;
    json_array_foreach (json_object_get(graph->loader->options, "layers"), index, listed) {
        const char *wanted = member_text(listed, "if"), *unwanted = member_text(listed, "unless");
        if ((!wanted || block_has(graph, wanted)) && !(unwanted && block_has(graph, unwanted)))
            g_ptr_array_add(entries, listed);
    }

    float residual_scale = hparam_multiplier(graph, "residual_scale", 1);
    bool is_head = block_has(graph, "multi_token");
    Node *x = is_head
                  ? multi_token_head_input(graph)
                  : op_input(graph, SLOT_RESIDUAL, network_residual_width(graph_network(graph)));
    for (guint i = 0; i < entries->len; i++) {
        const json_t *entry = entries->pdata[i];
        const char *pre = member_text(entry, "norm"), *post = member_text(entry, "post_norm");
        /* Nodes that follow the block's input and make no sublayer belong to the first. */
        size_t begin = graph->group_count == 0 && is_head ? 1 : graph->node_count;
        Node *residual = x;
        const json_t *described = is_head && !multi_token_head_has_streams(graph)
                                      ? NULL
                                      : json_object_get(entry, "connection");
        Connection connection = connection_open(graph, described, x);
        x = connection.input;
        Node *change =
            layer_named(member_text(entry, "layer"))(graph, pre ? norm(graph, pre, x) : x);
        if (post)
            change = post_norm(graph, post, change);
        x = connection_close(graph, &connection, op_scale(graph, change, residual_scale));
        if (connection.post || !connection.residual)
            change = NULL;
        if (member_text(entry, "sum_norm"))
            x = norm(graph, member_text(entry, "sum_norm"), x);
        /* Gemma 4 scales all that leaves a block. */
        if (i + 1 == entries->len && graph_find(graph, "layer_output_scale.weight")) {
            x = op_mul_tensor(graph, "layer_output_scale.weight", x, 1);
            change = NULL;
        }
        graph_end_sublayer(graph, begin, residual, change, residual_scale);
    }
    graph_keep(graph, x, graph->residual_slot);
}

/* EmbeddingGemma's Dense modules follow the pooling. They are linear, so they can precede it. */
static Node *project_embedding(Graph *graph, Node *x)
{
    size_t n_embd = x->width;
    if (graph_find(graph, "dense_2.weight"))
        x = op_linear(graph, "dense_2", x, rows_of(graph, "dense_2.weight"));
    if (graph_find(graph, "dense_3.weight"))
        x = op_linear(graph, "dense_3", x, n_embd);
    if (x->width != n_embd)
        graph_complain(graph, "its Dense modules end with %zu columns, not %zu", x->width, n_embd);
    return x;
}

/* A classifier's head is not run, since the loss is that of the vector that it reads. A reranker's
 * is some rows of the output layer. */
static void ignore_classifier(Graph *graph)
{
    static const char *const names[] = {"cls.weight", "cls.bias", "cls.norm.weight",
                                        GGUF_CLASSIFIER, "cls.output.bias"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        graph_ignore(graph, names[i]);
}

static void build_output(Network *network)
{
    Graph *graph = &network->final_norm;
    Node *residual = op_input(graph, SLOT_RESIDUAL, network_residual_width(network));
    Node *hidden =
        arch_flag(graph, "no_output_norm") ? residual : residual_collapse(graph, residual);
    hidden = project_embedding(graph, hidden);
    ignore_classifier(graph);
    if (hidden->width == residual->width)
        graph_keep(graph, hidden, SLOT_RESIDUAL);
    else
        graph_share(graph, "hidden", 0, hidden);
    graph->output = hidden;
    network->output = network->token_embedding->parameter;
    if (graph_find(graph, GGUF_OUTPUT))
        network->output =
            graph_claim_module(graph, "output", (Shape){2, {network->n_vocab, network->n_embd}});
}

/* The other formats leave a head in floats, so an export that only serves them does not run it. */
static void build_head(Network *network, NetworkLoader *loader)
{
    size_t block = network->block_count;
    Graph head = {block, .loader = loader};
    if (!multi_token_head_has_streams(&head))
        head.residual_slot = network->final_norm.output->slot;
    if (network->export->only_to_run || network->pooling != POOLING_NONE ||
        !multi_token_head_is_stored(&head))
        return;
    loader->attention = g_renew(BlockAttention, loader->attention, block + 1);
    loader->attention[block] = (BlockAttention){ATTENTION_FULL, .kv_block = block};
    network->has_head = true;
    network->blocks[block] = network->head_norm = head;
    build_block(&network->blocks[block]);
    multi_token_head_norm(&network->head_norm);
}

static void loader_clear(NetworkLoader *loader)
{
    g_free(loader->attention);
    g_clear_pointer(&loader->unclaimed, g_hash_table_unref);
    g_clear_pointer(&loader->slot_names, g_ptr_array_unref);
    g_free(loader->problem);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NetworkLoader, loader_clear)

/* The loader comes with its `options`, and is left with the problem and the unclaimed tensors. */
static Network *build(const Export *export, NetworkLoader *loader, bool known)
{
    Network *network = g_new(Network, 1);
    Graph outside_blocks = {NO_BLOCK, .loader = loader};
    *network = (Network){export, .embedding = outside_blocks, .final_norm = outside_blocks};
    loader->network = network;
    loader->slot_names = g_ptr_array_new_with_free_func(g_free);
    loader->unclaimed = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < export->tensor_count; i++)
        g_hash_table_insert(loader->unclaimed, (char *)export->tensors[i].name,
                            &export->tensors[i]);

    read_hparams(network, &outside_blocks);
    loader->attention = block_attention_read(export->metadata, known ? loader->options : NULL,
                                             &network->block_count);
    build_embedding(network);
    network->blocks = g_new0(Graph, network->block_count + 1); /* with room for a head */
    for (size_t i = 0; i < network->block_count; i++) {
        network->blocks[i] = (Graph){i, .loader = loader};
        build_block(&network->blocks[i]);
        network->block_weights += network->blocks[i].weight_count;
    }
    build_output(network);
    return network;
}

Network *network_outline(const Export *export, const json_t *options)
{
    g_autoptr(json_t) plain = json_pack("{s:[{ss},{ss},{ssss}]}", "layers", "layer", "attention",
                                        "layer", "mlp", "layer", "moe", "if", "experts");
    g_auto(NetworkLoader) loader = {.options = options ? options : plain};
    return build(export, &loader, options != NULL);
}

/* A tensor that no node takes would change the model's results in a way that is not known here. */
static bool check_all_claimed(const NetworkLoader *loader, const char *architecture, GError **error)
{
    const Network *network = loader->network;
    const Export *export = network->export;
    bool has_head = gguf_arch_count(export->metadata, "block_count", 0, 0) > network->block_count;
    for (size_t i = 0; i < export->tensor_count; i++) {
        const char *name = export->tensors[i].name;
        uint64_t block = 0;
        bool in_head =
            has_head && gguf_split_block_name(name, &block) && block >= network->block_count;
        if (!in_head && g_hash_table_contains(loader->unclaimed, name))
            return status_fail(
                error,
                "%s: a %s model that has %s does not support calibration; use llama.cpp's tools",
                export->model->path, architecture, name);
    }
    return true;
}

Network *network_new(const Export *export, GError **error)
{
    const char *path = export->model->path;
    g_autofree char *name = gguf_get_string(export->metadata, "general.architecture");
    g_autoptr(json_t) description = architecture_describe(export->model, name);
    if (!name || g_str_equal(name, "unknown")) {
        status_set(error, STATUS_FAILED,
                   "%s: names no architecture, so it does not support calibration; give a language "
                   "model's "
                   "folder, with its config.json, or its GGUF",
                   path);
        return NULL;
    }
    if (!description) {
        const char *ending = "; use llama.cpp's tools, or write a description of it";
        if (export->family)
            ending = ", being a diffusion model";
        else if (architecture_converts(name))
            ending = ", since quantplan converts it but cannot run it";
        status_set(error, STATUS_FAILED, "%s: the architecture '%s' does not support calibration%s",
                   path, name, ending);
        return NULL;
    }

    g_auto(NetworkLoader) loader = {.options = json_object_get(description, "runtime")};
    g_autoptr(Network) network = build(export, &loader, true);
    build_head(network, &loader);
    if (loader.problem) {
        bool is_described = export->model->description && !export->model->metadata;
        status_set(error, STATUS_FAILED, "%s: does not support calibration, since %s; %s", path,
                   loader.problem,
                   is_described ? "make 'runtime' agree with 'tensors'"
                                : "convert the model again");
    }
    if (loader.problem || !check_all_claimed(&loader, name, error)) {
        user_description_cite(export->model, error);
        return NULL;
    }
    graph_plan_buffers(&network->embedding);
    graph_plan_buffers(&network->final_norm);
    if (network->has_head)
        graph_plan_buffers(&network->head_norm);
    for (size_t i = 0; i < network_calibrated_blocks(network); i++)
        graph_plan_buffers(&network->blocks[i]);
    return g_steal_pointer(&network);
}

bool network_check_length(const Network *network, size_t length, GError **error)
{
    return length <= network->max_length ||
           status_fail(error,
                       "%s: has positions for only %zu tokens, and sequences have %zu; use a model "
                       "with a longer context",
                       network->export->model->path, network->max_length, length);
}

void network_free(Network *network)
{
    if (!network)
        return;
    graph_clear(&network->embedding);
    graph_clear(&network->final_norm);
    graph_clear(&network->head_norm);
    for (size_t i = 0; i < network_calibrated_blocks(network); i++)
        graph_clear(&network->blocks[i]);
    g_free(network->blocks);
    g_free(network->slots);
    g_free(network);
}
