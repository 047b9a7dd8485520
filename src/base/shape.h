/* A tensor's dimensions, outermost first as in PyTorch. GGUF files store them the other way. */
#pragma once

#include "base/text.h"

enum { SHAPE_MAX_RANK = 8 };

typedef struct {
    unsigned rank; /* 0 for a scalar */
    uint64_t dims[SHAPE_MAX_RANK];
} Shape;

/* Whether the product of the non-zero dimensions is small enough (below 2^56) for sizes to be
 * computed unchecked. Parsers refuse every other shape. */
bool shape_is_sane(const Shape *shape);

uint64_t shape_elements(const Shape *shape);
/* The innermost dimension; 1 for a scalar. */
uint64_t shape_columns(const Shape *shape);
bool shape_equal(const Shape *a, const Shape *b);

/* "2048x8192", or "scalar". */
ShortText shape_text(const Shape *shape);
