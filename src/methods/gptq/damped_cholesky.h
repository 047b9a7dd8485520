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
} DampedCholesky;

/* In place of whatever it held. The covariance is finished. Each diagonal entry grows by the share
 * `damping` of itself, which draws correlations that were measured on few tokens towards none. */
bool damped_cholesky_find_for_vectors(DampedCholesky *cholesky, const Hessian *hessian,
                                      size_t group, size_t vector, float damping,
                                      const Runtime *runtime, GError **error);

static inline bool damped_cholesky_find(DampedCholesky *cholesky, const Hessian *hessian,
                                        size_t group, float damping, const Runtime *runtime,
                                        GError **error)
{
    return damped_cholesky_find_for_vectors(cholesky, hessian, group, 1, damping, runtime, error);
}

void damped_cholesky_clear(DampedCholesky *cholesky);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DampedCholesky, damped_cholesky_clear)

/* The part of the factor for some places. */
static inline Cholesky damped_cholesky_triangle(const DampedCholesky *cholesky, size_t first,
                                                size_t count)
{
    return (Cholesky){cholesky->factor + first * (cholesky->size + 1), count, cholesky->size};
}

/* What each element's error costs, once those after it have made up for what they can. */
void damped_cholesky_costs(const DampedCholesky *cholesky, float *costs);

/* Adds to each row of `weights` a share of the inverse covariance times its column of `cross_term`.
 */
bool damped_cholesky_shift(const DampedCholesky *cholesky, const float *cross_term, float share,
                           float *weights, size_t rows, const Runtime *runtime, GError **error);
