/* AWQ's clipping: each group's extremes are pulled in by whichever amounts cost the outputs least
 * after rounding. The choices take a byte for each group, in the store. */
#pragma once

#include "calib/store.h"
#include "encode/round_trip.h"
#include "methods/hessian.h"

/* The length of the runs of a row that are encoded by themselves, or 0 if rows share scales. */
size_t awq_encoded_run(const TensorStorage *storage, size_t columns);

/* The source with its groups clipped, once they are searched; NULL where the storage has no groups
 * or nothing to gain. It borrows all three. */
View *view_new_clipped(const View *source, const TensorStorage *storage, CalibStore *store);

/* The search takes about as long as this many operations of the runtime's products. */
double awq_clipping_operations(const View *clipped);

/* `importance` is what the encoder will be given, or NULL. There is a Scratch for each thread. */
bool awq_search_clipping(const View *clipped, const Hessian *hessian, const float *importance,
                         Scratch *scratches, const Runtime *runtime, GError **error);
