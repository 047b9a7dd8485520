/* The order and roles of tensors with llama.cpp's names, from data/roles.json. */
#pragma once

#include "export/export.h"
#include "model/architecture.h"

/* Sorts the tensors into the order of computation, marks a tied embedding, and gives those that are
 * never quantized `fixed_type`, or their own type if that is NULL. */
void tensor_table_finish(Export *export, const Type *fixed_type);
