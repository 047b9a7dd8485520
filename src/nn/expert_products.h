/* Each visit of a mixture times its own expert's matrix of a stack, in float32. Rows are dense, one
 * for each visit. An expert that has no visit is not read. */
#pragma once

#include "nn/mixture.h"

/* outputs = inputs · Wᵀ */
bool experts_multiply(const Mixture *mixture, const Weights *stack, const float *inputs,
                      float *outputs, const Runtime *runtime, GError **error);

/* inputs = outputs · W, or with `accumulate` inputs += outputs · W. */
bool experts_multiply_back(const Mixture *mixture, const Weights *stack, const float *outputs,
                           float *inputs, bool accumulate, const Runtime *runtime, GError **error);
