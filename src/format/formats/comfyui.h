/* What the files of the comfyui format share: comfyui.c packs, and comfyui_read.c recognises.
 *
 * A layer X has a marker, X.comfy_quant, whose bytes are a JSON object that names its layout. */
#pragma once

#include "format/formats/format.h"

/* The key of __metadata__ whose JSON may hold the markers instead. */
#define COMFY_METADATA "_quantization_metadata"

/* A layout has as many of these as it needs, from the first. */
enum { COMFY_CODES, COMFY_MARKER, COMFY_SCALES, COMFY_ROW_SCALES, COMFY_CODEBOOK };

/* The coding that is written for a type. */
Coding comfyui_coding(const Type *type);
Parts comfyui_parts(const Coding *coding, const Shape *shape);

bool comfyui_recognise(PartTable *table, const json_t *config, GPtrArray *layers, GError **error);
