/* What some networks hand to a block besides the residual: the keys and values of an earlier block,
 * and inputs of its own. It is kept beside the residual streams, as are its gradients beside
 * theirs. No block overwrites another's, so one copy serves a whole pass, and the way back. */
#pragma once

#include "nn/activations.h"
#include "nn/network.h"

/* One block's, with a row for each token of a batch. */
typedef struct {
    float *keys;   /* and values, in rows of carried_keys_width */
    float *inputs; /* in rows of the network's input_width */
} Carried;

size_t carried_keys_width(const Network *network);

/* The floats for each token: in a batch, and beside streams. */
size_t carried_batch_floats(const Network *network);
size_t carried_stream_floats(const Network *network);

/* Lays the rows out in room for carried_batch_floats for each token. */
Carried carried_in(const Network *network, float *room, size_t tokens);

/* Gives streams what the network needs beside them, as zeros. */
bool carried_start(Activations *streams, const Network *network, const Runtime *runtime,
                   GError **error);
void carried_drop(Activations *streams);

/* What concerns one block, for `count` sequences from `first` on. */
bool carried_read(const Activations *streams, const Network *network, size_t block, size_t first,
                  size_t count, const Carried *rows, GError **error);
bool carried_write(Activations *streams, const Network *network, size_t block, size_t first,
                   size_t count, const Carried *rows, GError **error);
