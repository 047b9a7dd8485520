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

/* A line that holds a group, fitted by least squares. */
typedef struct {
    ScaleMin line;
    int zero_point;      /* under MIN_ZERO_POINT; the line then counts levels from it */
    double sum, squares; /* of the weights' levels, which say what another line would cost */
} GridFit;

/* A group that leaves levels unused lies on several lines, and a type stores some of them better.
 */
typedef struct {
    GridFit fits[GRID_MAX_FITS];
    size_t count;
    size_t length;    /* of the group */
    double tolerance; /* a squared error that the rounding of the weights hides */
} GridFits;

/* What a stored scale and min are multiplied by. A min's unit of 0 leaves it as it is. */
typedef ScaleMin GridUnits;

/* Whether a row, in groups of that length, starts on the grid. It turns away an ordinary row after
 * a look at 32 weights. */
bool grid_probe(const QuantGrid *grid, const float *weights, size_t count, size_t group);

/* False if the weights lie on no line. Equal weights lie on one with a scale of 0. */
bool grid_fit(const QuantGrid *grid, const float *weights, size_t count, GridFits *fits);

/* Sets the best line that can be stored, and returns the squared error that storing it adds. */
double grid_store(const QuantGrid *grid, const GridFits *fits, GridUnits units, ScaleMin *line);
