/* One tensor on its way to one type. Conversion, measurement and the preview all come through
 * here, so the error on screen is the error on disk. */
#pragma once

#include "encode/encoder.h"
#include "encode/grid_sample.h"
#include "encode/slices.h"

typedef struct {
    const Encoder *encoder;
    const ExportTensor *tensor;
    TensorStorage storage;
    SharedScales shared;
    GridSample grid; /* all zeros unless the model has a LoRA */
    /* Each slice stands for the runs of this many weights that start in it, so any slices of
     * tensor->view will do. A writer may raise it to a multiple. */
    uint64_t span_unit;
} TensorEncoding;

/* The type fits the tensor. Some schemes need a pass over the weights for their shared scales,
 * which the encoder then remembers. Safe on any thread. */
bool encoding_start(TensorEncoding *encoding, Encoder *encoder, size_t tensor, const Type *type,
                    Scratch *scratch, GError **error);

/* Whether the type holds the view's values exactly, whatever they are. */
bool encoding_is_lossless(const View *view, const Type *type);

/* Leaves the result in scratch->span for a scaled type that is not copied, and in scratch->blocks
 * for the others. With `stats`, also adds the error, and leaves the values before and after in
 * scratch->weights and scratch->decoded, unless span_unit was raised; data that are not weights
 * add nothing. Refuses values that are not finite or that the type cannot hold. */
bool encoding_run(const TensorEncoding *encoding, Slice slice, Scratch *scratch, ErrorStats *stats,
                  GError **error);

/* For a type that is neither scaled nor copied: scratch->blocks into scratch->decoded. */
void encoding_decode_blocks(const TensorEncoding *encoding, size_t count, Scratch *scratch);

/* The refusal for a view that holds NaN or infinity, with their count and first position. */
bool encoding_refuse_not_finite(const Model *model, const char *name, const View *view,
                                GError **error);

/* Infinities are meant in a buffer, such as an attention mask, and are corruption in a weight. */

/* The greatest magnitude among some of a tensor's values, leaving out a buffer's infinities. It is
 * not finite if the values are corrupt. */
float infinities_peak(const char *name, const View *view, const float *values, size_t count);

/* Zeroes a buffer's infinities that scratch->weights and scratch->decoded share, so that the two
 * can be measured. */
void infinities_hide(const char *name, const View *view, Scratch *scratch, size_t count);
