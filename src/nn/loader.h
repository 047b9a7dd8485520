/* What layers and operations read while they build a graph: the GGUF's hyperparameters, the
 * architecture's options, and the tensors. Nothing here fails. The first problem is kept for
 * network_new to report, and building goes on with harmless values. */
#pragma once

#include "export/gguf/block_attention.h"
#include "nn/network.h"

struct NetworkLoader {
    Network *network;
    const json_t *options; /* "runtime" in the architecture's description */
    BlockAttention *attention;
    GHashTable *unclaimed; /* the tensors that no node has taken, by name */
    GPtrArray *slot_names;
    char *problem;
};

/* Completes the sentence "the model does not support calibration, since ...". */
void graph_complain(Graph *graph, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* The block's hyperparameters, by llama.cpp's keys without the architecture's name. */
size_t hparam_count(Graph *graph, const char *key, size_t absent, size_t min, size_t max);
float hparam_real(Graph *graph, const char *key, double absent);
bool hparam_flag(const Graph *graph, const char *key, bool absent);
/* Granite's multipliers, in the architectures that have the option "multipliers". */
float hparam_multiplier(Graph *graph, const char *key, float absent);

/* The architecture's options. One that is absent is false, or 0. */
bool arch_option_is(const Graph *graph, const char *key, const char *word);
bool arch_flag(const Graph *graph, const char *key);
double arch_number(const Graph *graph, const char *key);

static inline const Network *graph_network(const Graph *graph)
{
    return graph->loader->network;
}

static inline const BlockAttention *graph_attention(const Graph *graph)
{
    return &graph->loader->attention[graph->block];
}

/* Tensors have their names within the graph's block: "ffn_up.weight" for blk.N.ffn_up.weight. */

/* NULL unless the model has the tensor, and no node has claimed it. */
const ExportTensor *graph_find(const Graph *graph, const char *name);
/* Complains of a tensor that is missing, or has another shape. */
const ExportTensor *graph_claim(Graph *graph, const char *name, Shape shape);
/* `module`.weight, and `module`.bias if the model has that. */
Parameter graph_claim_module(Graph *graph, const char *module, Shape shape);
/* Lets a tensor go unused, if the model has it. */
void graph_ignore(Graph *graph, const char *name);

/* Cross-layer state. The first makes a node a result of its graph, under a name and a block's
 * number. With the second, a later graph reads that. */
void graph_share(Graph *graph, const char *name, size_t block, Node *node);
Node *graph_shared(Graph *graph, const char *name, size_t block);
