/* All that passes from one block to the next, for every calibration sequence: the residual stream,
 * and in some networks cross-layer state, such as shared keys and values or per-layer embeddings.
 * Their gradients are kept in the same form. */
#pragma once

#include "nn/activations.h"
#include "nn/network.h"

typedef struct {
    const Network *network;
    size_t count, length;   /* sequences, and the tokens of each */
    const uint32_t *tokens; /* [count, length]; borrowed */
    Activations **slots;    /* for each of the network's; slots[SLOT_RESIDUAL] is the residual */
    GHashTable *paused;     /* by Node: the Activations of passes that stopped within a sublayer */
} HiddenState;

/* All zeros. The sequences must outlive the result. */
HiddenState *hidden_state_new(const Network *network, const Sequences *sequences,
                              const Runtime *runtime, GError **error);
void hidden_state_free(HiddenState *state);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HiddenState, hidden_state_free)

static inline Activations *hidden_state_residual(const HiddenState *state)
{
    return state->slots[SLOT_RESIDUAL];
}

/* Where the final norm leaves what the output layer multiplies. That is the residual's own slot,
 * unless the residual is wider. */
static inline Activations *hidden_state_output(const HiddenState *state)
{
    return state->slots[state->network->final_norm.output->slot];
}

/* Where a node's values are kept: its slot, or among the paused. The second makes room there. */
Activations *hidden_state_find(const HiddenState *state, const Node *node);
Activations *hidden_state_reserve(HiddenState *state, const Node *node, const Runtime *runtime,
                                  GError **error);
/* Frees what passes stored within a sublayer, once they have all gone on from there. */
void hidden_state_drop_paused(HiddenState *state);

/* The bytes of one, and how many of them would stay in memory. */
uint64_t hidden_state_bytes(const Network *network, size_t count, size_t length);
uint64_t hidden_state_resident_bytes(const Network *network, size_t count, size_t length,
                                     const Runtime *runtime);
