/* The steps of a TensorEncoding that keep a small LoRA from being rounded away, where the source
 * lies on the output's grid; see quant/on_grid/small_delta.h. Without a LoRA they do the ordinary
 * thing. */
#pragma once

#include "encode/encoding.h"

/* Sets encoding->grid, which the encoder remembers. */
bool small_lora_find(TensorEncoding *encoding, Encoder *encoder, GError **error);

/* Reads the weights that the scale of the whole tensor is found from. */
bool small_lora_read_observed(const TensorEncoding *encoding, const View *view, Slice slice,
                              float *weights, GError **error);

/* Corrects scratch->blocks, which the ordinary encoder made of scratch->weights. */
bool small_lora_correct_blocks(const TensorEncoding *encoding, Slice slice, Scratch *scratch,
                               GError **error);

/* scheme_encode, for a span's merged weights. */
bool small_lora_encode_span(const TensorEncoding *encoding, const float *weights,
                            QuantizedSpan *span, GError **error);
