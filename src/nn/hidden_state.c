#include "nn/hidden_state.h"

/* The residual may have all of the runtime's memory, and the other slots share as much again.
 * Returns the bytes that the slot keeps in memory, and leaves in `budget` what the next may have.
 */
static uint64_t spend(Runtime *budget, const Network *network, size_t slot, size_t count,
                      size_t length)
{
    size_t width = network->slots[slot].width;
    uint64_t bytes =
        activations_resident(count, length, width, budget) * length * width * sizeof(float);
    if (slot != SLOT_RESIDUAL)
        budget->memory -= bytes;
    return bytes;
}

HiddenState *hidden_state_new(const Network *network, const Sequences *sequences,
                              const Runtime *runtime, GError **error)
{
    g_autoptr(HiddenState) state = g_new(HiddenState, 1);
    *state =
        (HiddenState){network,
                      sequences->count,
                      sequences->length,
                      sequences->tokens,
                      g_new0(Activations *, network->slot_count),
                      g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)activations_free)};
    Runtime budget = *runtime;
    for (size_t slot = 0; slot < network->slot_count; slot++) {
        state->slots[slot] = activations_new(state->count, state->length,
                                             network->slots[slot].width, &budget, error);
        if (!state->slots[slot])
            return NULL;
        spend(&budget, network, slot, state->count, state->length);
    }
    return g_steal_pointer(&state);
}

void hidden_state_free(HiddenState *state)
{
    if (!state)
        return;
    for (size_t slot = 0; slot < state->network->slot_count; slot++)
        activations_free(state->slots[slot]);
    g_free((void *)state->slots);
    g_hash_table_unref(state->paused);
    g_free(state);
}

Activations *hidden_state_find(const HiddenState *state, const Node *node)
{
    return node->slot == SLOT_NONE ? g_hash_table_lookup(state->paused, node)
                                   : state->slots[node->slot];
}

Activations *hidden_state_reserve(HiddenState *state, const Node *node, const Runtime *runtime,
                                  GError **error)
{
    Activations *kept = hidden_state_find(state, node);
    if (kept)
        return kept;
    /* These are made for every block, so their files are never among those that stay. */
    Runtime nameless = *runtime;
    nameless.folder = NULL;
    kept = activations_new(state->count, state->length, node->width, &nameless, error);
    if (kept)
        g_hash_table_insert(state->paused, (void *)node, kept);
    return kept;
}

void hidden_state_drop_paused(HiddenState *state)
{
    g_hash_table_remove_all(state->paused);
}

uint64_t hidden_state_bytes(const Network *network, size_t count, size_t length)
{
    uint64_t width = 0;
    for (size_t slot = 0; slot < network->slot_count; slot++)
        width += network->slots[slot].width;
    return count * length * width * sizeof(float);
}

uint64_t hidden_state_resident_bytes(const Network *network, size_t count, size_t length,
                                     const Runtime *runtime)
{
    Runtime budget = *runtime;
    uint64_t bytes = 0;
    for (size_t slot = 0; slot < network->slot_count; slot++)
        bytes += spend(&budget, network, slot, count, length);
    return bytes;
}
