/* What the two exports for ComfyUI share, and the entry to the second: GGUF for ComfyUI-GGUF. */
#pragma once

#include "export/comfyui/family.h"
#include "export/export.h"

/* The source's tensor under its own name, with the reason why it is fixed or spared, if it is. A
 * fixed tensor has no type yet. */
ExportTensor comfyui_classify(const Tensor *source, const ComfyTensor *info,
                              const ComfyFamily *family);

/* Whether the model is a diffusion model that ComfyUI-GGUF loads, to judge by its tensors. */
bool comfyui_gguf_knows(const Model *model);
/* Notes the types that the node decodes with NumPy, for any file that is meant for it. */
void comfyui_gguf_mark_slow_types(Export *export);
/* For a model that the node knows. `family` is as for export_comfyui, or NULL for auto. */
Export *export_comfyui_gguf(const Model *model, const char *family, GError **error);
