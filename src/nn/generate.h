/* Text that a model writes itself. Every weight is needed for every token, so unlike a forward pass
 * this holds the whole model in memory, as floats. */
#pragma once

#include "nn/forecast.h"

/* With `together` sequences written side by side. */
Forecast generate_forecast(const Network *network, size_t count, size_t length, size_t together);

/* Keeps the first `given` tokens of each sequence, at least one, and samples the rest at
 * temperature 1, from a seed that is the sequence's number. It adds `count` times `length` - 1
 * times generate_step_work to the progress's `done`. */
bool generate(const Network *network, Sequences *sequences, size_t given, size_t together,
              const Runtime *runtime, GError **error);

static inline uint64_t generate_step_work(const Network *network)
{
    return network->block_weights + network->n_vocab * network->n_embd;
}
