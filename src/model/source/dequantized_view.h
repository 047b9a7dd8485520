/* The weights that a source's quantized layer stands for. */
#pragma once

#include "model/view.h"

/* Layers whose quantum is longer are refused, since a thread holds that many codes at once. */
enum { DEQUANTIZE_MAX_UNIT = 1 << 26 };

/* The layer as it is coded, [outputs, inputs], in F32. It borrows the layer. */
View *view_new_dequantized(const StoredLayer *layer);
