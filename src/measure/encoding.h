/* One tensor on its way to one type. Conversion, measurement and the preview all come through
 * here, so the error on screen is the error on disk. */
#pragma once

#include "format/imatrix.h"
#include "measure/slices.h"
#include "model/export/export.h"

typedef struct {
    const Model *model;
    const ExportTensor *tensor;
    const Type *type;
    const Imatrix *imatrix; /* or NULL */
} Encoding;

/* Whether the type holds the view's values exactly, whatever they are. */
bool encoding_is_lossless(const View *view, const Type *type);

/* Leaves the rows' bytes in scratch->blocks. With `stats`, also leaves the values before and after
 * in scratch->weights and scratch->decoded, and adds their error; data that are not weights add
 * nothing. Refuses values that are not finite or that the type cannot hold. */
bool encoding_run(const Encoding *encoding, Slice slice, Scratch *scratch, Stats *stats,
                  GError **error);

/* The refusal for a view that holds NaN or infinity, with their count and first position. */
bool encoding_refuse_not_finite(const Model *model, const char *name, const View *view,
                                GError **error);
