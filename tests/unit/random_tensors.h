/* An export of random tensors in memory, whose values a test may change. */
#pragma once

#include "export/export.h"

enum { MAX_RANDOM_TENSORS = 160 };

typedef struct {
    View view;
    char name[64];
    float *values;
    double *gradient; /* zeros, for the test to add to */
} RandomTensor;

typedef struct {
    GRand *random;
    Model model;
    Export export;
    ExportTensor tensors[MAX_RANDOM_TENSORS];
    RandomTensor held[MAX_RANDOM_TENSORS];
} RandomTensors;

RandomTensors *random_tensors_new(const char *model_name);
void random_tensors_free(RandomTensors *all);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RandomTensors, random_tensors_free)

/* Adds or replaces one. A vector's values are about 1, and a matrix keeps the size of its inputs.
 */
RandomTensor *random_tensors_put(RandomTensors *all, const char *name, Shape shape);

/* A new array, uniform within `reach` of `middle`. */
float *random_floats(RandomTensors *all, size_t count, double middle, double reach);

static inline RandomTensor *random_tensor_of(const ExportTensor *tensor)
{
    return (RandomTensor *)tensor->view;
}

/* Whether a loss changes along a random direction in `values` as its gradient says. `loss` returns
 * the loss, and a hash of the experts that it chose; a step that changes those is taken again. */
typedef double TestLoss(void *context, uint64_t *routes);
bool gradient_matches(RandomTensors *all, float *values, const double *gradient, size_t count,
                      TestLoss *loss, void *context);
