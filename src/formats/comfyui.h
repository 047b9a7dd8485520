/* What the files of the comfyui format share: comfyui.c packs, and comfyui_read.c recognises.
 *
 * A layer X has a marker, X.comfy_quant, whose bytes are a JSON object that names its layout. */
#pragma once

#include "formats/format.h"

/* The key of __metadata__ whose JSON may hold the markers instead. */
#define COMFY_METADATA "_quantization_metadata"

/* The marker's setting, and the layer's tensor, that say what becomes of its inputs. */
#define COMFY_FULL_PRECISION "full_precision_matrix_mult"
#define COMFY_INPUT_SCALE_NAME "input_scale"

/* A layout has as many of these as it needs, from the first. */
enum { COMFY_CODES, COMFY_MARKER, COMFY_SCALES, COMFY_ROW_SCALES, COMFY_CODEBOOK };
/* NVFP4 has the first in place of row scales. The second is where a source's layer has its input
 * scale, which is written after the other parts. */
enum { COMFY_TENSOR_SCALE = COMFY_ROW_SCALES, COMFY_INPUT_SCALE = COMFY_CODEBOOK + 1 };

/* The scheme that is written for a type. */
QuantScheme comfyui_scheme(const Type *type);
Parts comfyui_parts(const QuantScheme *scheme, const Shape *shape);

bool comfyui_find_layers(PartTable *table, const json_t *config, GPtrArray *layers, GError **error);
