/* Importance matrices in both of llama.cpp's layouts, GGUF and legacy.
 *
 * Values are checked on opening and read again when needed: a large mixture of experts has a
 * gigabyte of them. */
#pragma once

#include "base/input.h"

#include <glib.h>
#include <stdint.h>

#define IMATRIX_SUMS_SUFFIX ".in_sum2"
#define IMATRIX_COUNTS_SUFFIX ".counts"

typedef struct {
    const char *name;   /* the weight's GGUF name */
    uint64_t length;    /* columns times experts */
    uint64_t unreached; /* experts (1 for a plain matrix) for which the file counts no token */
} ImatrixEntry;

typedef struct {
    Input *input;
    GHashTable *entries;  /* by name */
    char *dataset;        /* NULL when the file names none */
    uint32_t chunk_count; /* 0 when the file does not say */
} Imatrix;

/* Refuses NaN, infinite and negative values, naming the entry. */
Imatrix *imatrix_open(const char *path, GError **error);
void imatrix_close(Imatrix *imatrix);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Imatrix, imatrix_close)

const ImatrixEntry *imatrix_find(const Imatrix *imatrix, const char *name);

/* Gives each entry the new string that `rename` returns, or drops it for NULL. */
void imatrix_rename(Imatrix *imatrix, char *(*rename)(const char *name, const void *context),
                    const void *context);

/* The mean squared input of each column of one expert (0 for a plain matrix), or all ones where
 * calibration never reached it. Safe on any thread. */
bool imatrix_read(const Imatrix *imatrix, const ImatrixEntry *entry, uint64_t expert,
                  size_t columns, float *importance, GError **error);

/* An entry to write. */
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
