/* Calibration text that the model writes itself, from a fixed seed, and its cache. */
#pragma once

#include "nn/network.h"
#include "nn/runtime.h"

/* Like corpus_read. A model that does not fit in memory gets the built-in text, and a warning. */
Sequences *generated_text(const Network *network, size_t count, const Runtime *runtime,
                          GPtrArray *warnings, GError **error);

bool generated_text_fits(const Network *network, size_t count);

/* Fills the sequences with what a file of the cache holds, if that is sound. */
bool generated_text_restore(Sequences *sequences, GBytes *cached, size_t vocabulary);
