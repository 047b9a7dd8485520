/* A tensor as a container's header describes it, and as a format asks for it. */
#pragma once

#include "base/shape.h"
#include "container/tensor_name.h"
#include "quant/type.h"

typedef struct {
    const char *name; /* valid UTF-8 */
    const Type *type;
    Shape shape;
    uint64_t offset; /* from the start of the file */
} StoredTensor;

/* One of the tensors that store a quantized layer: its codes, its scales, and so on. */
typedef struct {
    const char *tail; /* static, and plain ASCII */
    PartNaming naming;
    const Type *type;
    Shape shape;
} Part;

static inline uint64_t part_bytes(const Part *part)
{
    return type_bytes(part->type, shape_elements(&part->shape));
}
