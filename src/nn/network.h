/* A language model as graphs to run: one for the embedding, one for each block, and one for the
 * final norm. It is made from a GGUF-side export, so names and the order of rows are llama.cpp's
 * whatever the source. "runtime" in the architecture's description lists the layers of a block. */
#pragma once

#include "export/gguf/pooling.h"
#include "nn/graph.h"
#include "nn/ops/rope.h"

typedef struct {
    size_t width;
    bool constant; /* no block writes it */
} Slot;

typedef struct {
    const Export *export;
    size_t n_embd, n_vocab;
    size_t n_expert, n_expert_used; /* 0 without a mixture of experts */
    size_t max_length;              /* the most tokens that a sequence may have */
    float norm_epsilon;
    bool bidirectional; /* tokens attend to later ones too, so the model predicts none */
    /* POOLING_NONE if the model's result is its logits. Otherwise the mean, first or last of a
     * sequence's hidden states is, and `output` takes no part; see pooling.h. */
    Pooling pooling;
    Rope ropes[ROPE_KINDS];

    Graph embedding, final_norm;
    Graph *blocks;
    size_t block_count;     /* without a multi-token head */
    uint64_t block_weights; /* the sum of those blocks' weight_count */
    /* Only calibration runs a multi-token head. It is one more entry of `blocks`, which follows the
     * final norm and ends with `head_norm`; see layers/multi_token_head.h. */
    bool has_head;
    Graph head_norm;
    Slot *slots;
    size_t slot_count;

    const Node *token_embedding; /* the lookup in token_embd, within `embedding` */
    /* logits = cap(logit_scale * output(hidden)); see logits.h. Where the output layer is tied, its
     * weight is the token embedding's. */
    Parameter output;
    float logit_scale, logit_cap; /* the cap is 0 for none */
} Network;

/* n_embd, times the streams of a model with hyper-connections. */
static inline size_t network_residual_width(const Network *network)
{
    return network->slots[SLOT_RESIDUAL].width;
}

/* The blocks that calibration goes through, and the sum of their weight_count. */
static inline size_t network_calibrated_blocks(const Network *network)
{
    return network->block_count + network->has_head;
}

static inline uint64_t network_calibrated_weights(const Network *network)
{
    return network->block_weights +
           (network->has_head ? network->blocks[network->block_count].weight_count : 0);
}

/* Reads no weights. Refuses an architecture or a tensor that it cannot run, by name, and any tensor
 * of the wrong shape. The export must outlive the result. */
Network *network_new(const Export *export, GError **error);

/* The graphs that the metadata describes, whatever tensors there are, to count with and not to run.
 * `options` is "runtime" in the architecture's description, or NULL for a plain decoder. */
Network *network_outline(const Export *export, const json_t *options);

void network_free(Network *network);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Network, network_free)

/* Fails if the model has no positions for sequences this long. */
bool network_check_length(const Network *network, size_t length, GError **error);
