/* What errors cost, given a covariance: an error e costs |U e|², with its elements in an order
 * that feedback goes through from the last to the first. The costliest come last. */
#pragma once

#include "methods/gptq/cholesky.h"
#include "methods/hessian.h"

/* All zeros is an empty one. */
typedef struct {
    size_t size;
    size_t group;    /* runs of this many elements stay together */
    size_t vector;   /* and within those, runs of this many keep their order */
    uint32_t *order; /* the element in each place */
    float *factor;   /* U, by places */
    float *energies; /* the damped diagonal, by elements */
    float unit;      /* the covariance was divided by this */
    bool diagonal;   /* no damping made it positive definite, so nothing is fed back */
} Metric;

/* In place of whatever it held. The covariance is finished. Each diagonal entry grows by the share
 * `damping` of itself, which draws correlations that were measured on few tokens towards none. */
bool metric_find_for_vectors(Metric *metric, const Covariance *covariance, size_t group,
                             size_t vector, float damping, const Runtime *runtime, GError **error);

static inline bool metric_find(Metric *metric, const Covariance *covariance, size_t group,
                               float damping, const Runtime *runtime, GError **error)
{
    return metric_find_for_vectors(metric, covariance, group, 1, damping, runtime, error);
}

void metric_clear(Metric *metric);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Metric, metric_clear)

/* The part of the factor for some places. */
static inline Triangle metric_triangle(const Metric *metric, size_t first, size_t count)
{
    return (Triangle){metric->factor + first * (metric->size + 1), count, metric->size};
}

/* What each element's error costs, once those after it have made up for what they can. */
void metric_costs(const Metric *metric, float *costs);

/* Adds to each row of `weights` a share of the inverse covariance times its column of `pulls`. */
bool metric_shift(const Metric *metric, const float *pulls, float share, float *weights,
                  size_t rows, const Runtime *runtime, GError **error);
