/* Encodes and decodes weights on the vector kernels. Every instruction set gives the same bytes,
 * and a row's bytes do not depend on the rows that are encoded with it. No pointer needs any
 * alignment beyond its element's. */
#pragma once

#include "base/cpu.h"
#include "quant/type.h"

#include <stddef.h>

/* The default is isa_best(). Call it before any thread uses a codec. */
void codec_use_isa(Isa isa);
Isa codec_isa(void);

/* The greatest magnitude among the values; not finite if any of them is not. */
float codec_peak(const float *values, size_t count);

/* Encodes rows whose length fits the type, and whose peak is at most type->largest.
 * `importance` is NULL, or a finite, non-negative weight for each column's squared error. */
void codec_encode(const Type *type, const float *weights, size_t rows, size_t columns,
                  const float *importance, void *blocks);

/* `count` is a multiple of the block length. */
void codec_decode(const Type *type, const void *blocks, size_t count, float *weights);
