/* Writes an importance matrix in llama.cpp's GGUF layout. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct {
    const char *name;  /* the weight's GGUF name */
    const float *sums; /* of each column's squared inputs, over all tokens */
    size_t columns;
    /* For a stack of experts: a row of sums for each, and the tokens that each has seen. */
    size_t experts;
    const float *counts;
} ImatrixSums;

/* The whole file, for `chunks` sequences of `chunk_size` tokens. */
GBytes *imatrix_file(const ImatrixSums *entries, size_t count, const char *dataset, uint32_t chunks,
                     uint32_t chunk_size);
