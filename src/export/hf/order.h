/* Sorts tensors into the order in which a model computes them, from their names alone. */
#pragma once

#include "export/export.h"

/* The tensors start in natural order of their names. `data` is data/layers.json. */
void sort_by_computation_order(ExportTensor *tensors, size_t count, const json_t *data);
