/* Calibration text that the model generates itself, as in LLM-QAT (Liu et al. 2023): each sequence
 * starts with a random token, and the rest is sampled. The seed is fixed, and the text cached. */
#pragma once

#include "nn/network.h"
#include "nn/runtime.h"

/* Like corpus_read. A model that does not fit in memory gets the built-in text, and a warning. */
Sequences *generated_text(const Network *network, size_t count, const Runtime *runtime,
                          GPtrArray *warnings, GError **error);

/* Whether this machine has the memory to generate so many sequences. */
bool generated_text_fits(const Network *network, size_t count);

/* Fills the sequences with the contents of a cache's entry, unless those make no sense. */
bool generated_text_restore(Sequences *sequences, GBytes *cached, size_t n_vocab);
