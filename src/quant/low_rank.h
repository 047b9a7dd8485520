/* Adds the product of two thin matrices to weights. Every instruction set gives the same bytes,
 * and a weight's do not depend on the rows or columns that are computed with it. */
#pragma once

#include <stddef.h>

enum { PRODUCT_STRIP = 32 };

typedef struct {
    size_t rows, rank, columns;
    const float *left;  /* rows by rank */
    const float *right; /* rank by columns, laid out by product_place, in whole strips */
    float scale;
} Product;

/* The right factor lies in strips of PRODUCT_STRIP columns, so that it is read in one sweep. */
static inline size_t product_place(size_t rank, size_t k, size_t column)
{
    return (column / PRODUCT_STRIP * rank + k) * PRODUCT_STRIP + column % PRODUCT_STRIP;
}

/* `stride` is the distance between rows of the weights. */
void product_add(const Product *product, float *weights, size_t stride);
