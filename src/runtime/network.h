/* A language model as something to run: its sizes and manners, and the view for each weight. It is
 * made from a GGUF-side export, so names and the order of rows are llama.cpp's whatever the source.
 * What metadata does not say comes from "runtime" in the architecture's description. */
#pragma once

#include "model/export/export.h"
#include "runtime/rotary.h"

/* The modules of a block. Which of them a block has decides what it computes. */
typedef enum {
    MODULE_ATTENTION_NORM,
    MODULE_QKV, /* queries, keys and values in one, instead of the next three */
    MODULE_QUERY,
    MODULE_KEY,
    MODULE_VALUE,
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
    MODULE_POST_FEED_NORM,
    MODULE_COUNT
} ModuleKind;

/* The inputs of matrices, in the order that they are computed. */
typedef enum { TAP_NONE, TAP_QKV, TAP_ATTENTION_OUTPUT, TAP_UP, TAP_DOWN, TAP_OUTPUT } Tap;

/* What a module multiplies; TAP_NONE for a norm, and for the modules of a mixture. */
Tap module_tap(ModuleKind kind);

/* Both are NULL for a module that the model lacks. */
typedef struct {
    const ExportTensor *weight, *bias;
} NetworkModule;

typedef struct {
    NetworkModule modules[MODULE_COUNT];
    size_t window;        /* how many tokens one attends to, itself included; 0 for all before it */
    const Rotary *rotary; /* NULL where positions are embedded instead */
    uint64_t weight_count; /* that one token passes through */
} NetworkBlock;

typedef enum { ACTIVATION_SILU, ACTIVATION_GELU } Activation;

typedef struct {
    const Export *export;
    size_t width, feed_width, heads, kv_heads, head_width, vocabulary;
    /* All are 0 without a mixture, and `feed_width` is 0 where there is nothing beside one. */
    size_t experts, experts_used, expert_width;
    size_t longest; /* the most tokens that a sequence may have */
    bool centred;   /* norms subtract the mean */
    Activation activation;
    float epsilon, embedding_scale, query_scale;
    float residual_scale;           /* of what each half of a block adds */
    float logit_scale;              /* before any cap */
    float attention_cap, logit_cap; /* 0 for none */
    Rotary rotary, window_rotary;

    NetworkModule embedding, positions, output_norm;
    NetworkModule output; /* its weight is the embedding's where the two are tied */
    NetworkBlock *blocks;
    size_t block_count;
    uint64_t block_weights; /* of all blocks together */
} Network;

/* Reads no weights. Refuses an architecture or a tensor that it cannot run, by name, and any tensor
 * of the wrong shape. The export must outlive the result. */
Network *network_new(const Export *export, GError **error);
void network_free(Network *network);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Network, network_free)

/* Fails if the model has no positions for sequences this long. */
bool network_check_length(const Network *network, size_t length, GError **error);
