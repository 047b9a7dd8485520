/* A tensor as a container's header describes it. */
#pragma once

#include "base/shape.h"
#include "quant/type.h"

typedef struct {
    const char *name; /* valid UTF-8 */
    const Type *type;
    Shape shape;
    uint64_t offset; /* from the start of the file */
} StoredTensor;
