/* The steps of an Encoding that keep a light LoRA from being rounded away, where the source lies on
 * the output's grid; see quant/on_grid/small_delta.h. Without a LoRA they do the ordinary thing. */
#pragma once

#include "encode/encoding.h"

/* Sets encoding->grid, which the encoder remembers. */
bool light_adapter_find(Encoding *encoding, Encoder *encoder, GError **error);

/* Reads the weights that the scale of the whole tensor is found from. */
bool light_adapter_read_surveyed(const Encoding *encoding, const View *view, Slice slice,
                                 float *weights, GError **error);

/* Corrects scratch->blocks, which the ordinary encoder made of scratch->weights. */
bool light_adapter_correct_blocks(const Encoding *encoding, Slice slice, Scratch *scratch,
                                  GError **error);

/* coding_encode, for a span's merged weights. */
bool light_adapter_encode_span(const Encoding *encoding, const float *weights, Coded *span,
                               GError **error);
