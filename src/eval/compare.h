/* Pairs the tensors of two models by name, whatever their containers, and measures the error of the
 * second's weights against the first's. kld.h compares their predictions. */
#pragma once

#include "encode/slices.h"
#include "export/export.h"

typedef struct {
    const char *name; /* the first model's */
    const View *original;
    const View *other;
} ComparedTensor;

typedef struct {
    const Model *models[2];
    Export *exports[2]; /* NULL where the models' own names already agree */
    ComparedTensor *tensors;
    ErrorStats *stats;
    size_t tensor_count;
    GPtrArray *warnings; /* about tensors that could not be compared */
    GPtrArray *owned;    /* names and views that the tensors point to */
} Comparison;

/* Fails if the models have no weights in common. They must outlive the result. */
Comparison *compare_models(const Model *original, const Model *other, unsigned threads,
                           Progress *progress, GError **error);
void comparison_free(Comparison *comparison);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Comparison, comparison_free)
