/* The Cholesky factor U of a Hessian that has been damped and put in activation order:
 *
 *     UᵀU = H / median, with each diagonal entry d made (d + floor) (1 + damping)
 *
 * Its columns rise by their diagonal entry. GPTQ rounds from the last to the first, so the columns
 * whose errors cost most go first, while the most others are left to make up for them. A column's
 * "place" is its position in that order. */
#pragma once

#include "methods/gptq/cholesky.h"
#include "methods/hessian.h"

/* All zeros is an empty one. */
typedef struct {
    size_t size;
    size_t group_size;      /* runs of this many columns stay together */
    size_t vector_size;     /* and within those, runs of this many keep their order */
    uint32_t *order;        /* the column in each place */
    float *factor;          /* U, by places */
    float *damped_diagonal; /* d + floor, by columns */
    float median;           /* of H's diagonal */
    bool diagonal;          /* no damping made H positive definite, so U is of its diagonal alone */
} DampedCholesky;

/* Replaces whatever `cholesky` held. The Hessian is finished. Damping draws correlations that were
 * measured on few tokens towards none, and is raised if the factor does not exist. */
bool damped_cholesky_find(DampedCholesky *cholesky, const Hessian *hessian, size_t group,
                          size_t vector, float damping, const Runtime *runtime, GError **error);

void damped_cholesky_clear(DampedCholesky *cholesky);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DampedCholesky, damped_cholesky_clear)

/* The part of the factor for some places. */
static inline Cholesky damped_cholesky_triangle(const DampedCholesky *cholesky, size_t first,
                                                size_t count)
{
    return (Cholesky){cholesky->factor + first * (cholesky->size + 1), count, cholesky->size};
}

/* U[i][i]², by columns: what an error costs once the other columns have made up for what they can.
 */
void damped_cholesky_costs(const DampedCholesky *cholesky, float *costs);

/* W += share * (H⁻¹ C)ᵀ.  C: [size, rows], W: [rows, size] */
bool damped_cholesky_add_solution(const DampedCholesky *cholesky, const float *cross_term,
                                  float share, float *weights, size_t rows, const Runtime *runtime,
                                  GError **error);
