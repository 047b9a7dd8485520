/* Finds the grid that a group of weights already lies on, after QAT or an earlier quantization.
 *
 * The weights may have been rounded to BF16 or F16 since, and need not reach the outer levels. All
 * of it is plain C in a fixed order, so the result is the same on every machine. */
#pragma once

#include "quant/grid.h"

/* A shorter group lies on some grid by chance. */
enum { GRID_LEAST_GROUP = 16, GRID_MAX_FITS = 48 };

/* A grid replaces the ordinary encoder's choice if it leaves at most this share of its error. */
#define GRID_ERROR_SHARE 0.75

/* A scale and min that hold a group, fitted by least squares. */
typedef struct {
    QParams qparams;
    int zero_point; /* under STORED_ZERO_POINT; levels are then counted from it */
    double sum,
        squares; /* of the weights' levels, which say what another scale and min would cost */
} GridFit;

/* A group that leaves levels unused has several fits, and a type stores some of them better.
 */
typedef struct {
    GridFit fits[GRID_MAX_FITS];
    size_t count;
    size_t length;    /* of the group */
    double tolerance; /* a squared error that the rounding of the weights hides */
} GridFits;

/* What a stored scale and min are multiplied by: d and dmin, or a tensor's scale. With a `min` of
 * 0, mins are not rounded. */
typedef QParams SuperScales;

/* Whether a row, in groups of that length, starts on the grid. It turns away an ordinary row after
 * a look at 32 weights. */
bool grid_probe(const QuantGrid *grid, const float *weights, size_t count, size_t group);

/* False if the weights have no fit. Equal weights have one with a scale of 0. */
bool grid_fit(const QuantGrid *grid, const float *weights, size_t count, GridFits *fits);

/* Sets the best scale and min that can be stored, and returns the squared error that storing them
 * adds. */
double grid_store(const QuantGrid *grid, const GridFits *fits, SuperScales super, QParams *qparams);
