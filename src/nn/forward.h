/* The forward pass, a block at a time over all sequences: each weight is read once, and memory
 * follows one block. */
#pragma once

#include "nn/pass.h"

/* A whole pass. The result is what the output layer multiplies. It adds the network's block_weights
 * to the progress's `done`, a batch at a time; the total is the caller's to set. */
Activations *forward_run(const Network *network, const Sequences *sequences, const Runtime *runtime,
                         GError **error);

/* A model part of the way through some sequences, for a caller that observes or changes its blocks.
 * All zeros is one that has not started. */
typedef struct {
    HiddenState *state;
    Pass *pass;  /* for batches of the runtime's size */
    Block block; /* the caller reads each in turn, with block_read */
} ModelRun;

/* Embeds the tokens, and refuses one that the model lacks. `embedding` is NULL, or replaces the
 * token embedding. */
bool model_run_start(ModelRun *run, const Network *network, const Sequences *sequences,
                     const View *embedding, PassKind kind, const Runtime *runtime, GError **error);
void model_run_clear(ModelRun *run);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ModelRun, model_run_clear)

/* Loads the batch of sequences that starts at `first`, at a position of the block's graph. */
bool model_run_load(ModelRun *run, size_t first, size_t position, GError **error);

/* Takes every sequence through the block, and adds its weight_count to the progress's `done`.
 * `observer` may be NULL. */
bool forward_block(ModelRun *run, const InputObserver *observer, GError **error);
/* Shows every group's inputs as forward_block does, but leaves the state and the progress alone. */
bool forward_observe(ModelRun *run, const InputObserver *observer, GError **error);
/* Applies the final norm: hidden_state_output becomes what the output layer multiplies. */
bool forward_finish(ModelRun *run, GError **error);
