/* A language model as something to run: its sizes and manners, and the view for each weight. It is
 * made from a GGUF-side export, so names and the order of rows are llama.cpp's whatever the source.
 * What metadata does not say comes from "runtime" in the architecture's description. */
#pragma once

#include "export/export.h"
#include "export/gguf/block_shapes.h"
#include "nn/rope.h"

/* The modules of a block. Which of them a block has decides what it computes. */
typedef enum {
    MODULE_ATTENTION_NORM,
    MODULE_QKV, /* queries, keys and values in one, instead of the next three */
    MODULE_QUERY,
    MODULE_KEY,
    MODULE_VALUE,     /* without it, the keys serve as values too */
    MODULE_HEAD_GATE, /* it and the next six are a recurrent block's; see delta_net.h */
    MODULE_DECAY,
    MODULE_BLEND,
    MODULE_CONVOLUTION,
    MODULE_DECAY_BIAS,
    MODULE_DECAY_RATE,
    MODULE_STATE_NORM,
    MODULE_QUERY_NORM,
    MODULE_KEY_NORM,
    MODULE_ATTENTION_OUTPUT,
    MODULE_POST_ATTENTION_NORM,

    MODULE_FEED_NORM,
    MODULE_GATE,
    MODULE_UP, /* with twice the rows and no MODULE_GATE, the gate's rows come first */
    MODULE_DOWN,
    MODULE_ROUTER, /* with the next three, a mixture of experts; see mixture.h */
    MODULE_EXPERT_GATE,
    MODULE_EXPERT_UP,
    MODULE_EXPERT_DOWN,
    MODULE_EXPERT_SCALE, /* a factor for each expert's outputs */
    MODULE_DENSE_SHARE,  /* one row, for the share of the dense outputs beside a mixture's */
    MODULE_ROUTER_NORM,  /* with it and the next, a mixture does not use MODULE_FEED_NORM */
    MODULE_EXPERT_NORM,
    MODULE_POST_DENSE_NORM, /* it and the next come before the two are added */
    MODULE_POST_EXPERT_NORM,
    MODULE_POST_FEED_NORM,

    MODULE_INPUT_GATE, /* with the next two, lets in the block's own inputs; see block_inputs.h */
    MODULE_INPUT_PROJECTION,
    MODULE_POST_INPUT_NORM,
    MODULE_OUTPUT_SCALE, /* one factor for the residual that leaves the block */
    MODULE_COUNT
} ModuleKind;

/* The inputs of matrices, in the order that they are computed. A block's come in pairs, each of
 * which is a stage. */
typedef enum {
    TAP_NONE,
    TAP_QKV,
    TAP_ATTENTION_OUTPUT,
    TAP_UP,
    TAP_DOWN,
    TAP_INPUT_GATE,
    TAP_INPUT_PROJECTION,
    TAP_OUTPUT
} Tap;

enum { TAPS_IN_BLOCK = TAP_OUTPUT - TAP_QKV, STAGES_IN_BLOCK = TAPS_IN_BLOCK / 2 };

/* What a module multiplies; TAP_NONE for a norm, and for the modules of a mixture. */
Tap module_tap(ModuleKind kind);

/* All are NULL for a module that the model lacks. */
typedef struct {
    const ExportTensor *weight, *bias;
    View *half; /* where one stack holds the experts' gate and up matrices: the module's part */
} NetworkModule;

typedef struct {
    BlockShape shape;
    NetworkModule modules[MODULE_COUNT];
    const Rotary *rotary;  /* NULL where positions are embedded instead */
    uint64_t weight_count; /* that one token passes through */
} NetworkBlock;

typedef enum { ACTIVATION_SILU, ACTIVATION_GELU } Activation;

typedef struct {
    const Export *export;
    size_t width, vocabulary;
    size_t experts, experts_used, expert_width; /* all 0 without a mixture */
    size_t input_width;                         /* of each block's own inputs, or 0 */
    size_t longest;                             /* the most tokens that a sequence may have */
    bool centred;                               /* norms subtract the mean */
    bool gated_queries; /* each head's queries are followed by a gate for its outputs */
    bool normed_values;
    Activation activation;
    float epsilon, embedding_scale, query_scale;
    float residual_scale;           /* of what each stage of a block adds */
    float logit_scale;              /* before any cap */
    float attention_cap, logit_cap; /* 0 for none */
    Rotary rotary, window_rotary;

    NetworkModule embedding, positions, output_norm;
    NetworkModule output; /* its weight is the embedding's where the two are tied */
    NetworkModule input_embedding, input_projection, input_norm;
    NetworkBlock *blocks;
    size_t block_count;     /* without a multi-token head, which is not run */
    uint64_t block_weights; /* of all blocks together */
} Network;

/* Reads no weights. Refuses an architecture or a tensor that it cannot run, by name, and any tensor
 * of the wrong shape. The export must outlive the result. */
Network *network_new(const Export *export, GError **error);
void network_free(Network *network);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Network, network_free)

static inline Tap network_last_tap(const Network *network)
{
    return network->input_width ? TAP_INPUT_PROJECTION : TAP_DOWN;
}

/* The most that some size comes to in any block. */
typedef size_t BlockSize(const Network *network, const BlockShape *shape);
size_t network_most(const Network *network, BlockSize *size);

/* Fails if the model has no positions for sequences this long. */
bool network_check_length(const Network *network, size_t length, GError **error);
