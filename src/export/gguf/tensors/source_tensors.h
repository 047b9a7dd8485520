/* Finds the source of a GGUF tensor among a folder's tensors, in any of the ways that its rule
 * allows: whole, as numbered experts, or as a half of a stack whose gate and up matrices are
 * fused. */
#pragma once

#include "export/export.h"

#define BLOCK_MARK ".N."

/* A folder's tensors. */
typedef struct {
    Export *export;
    GHashTable *by_name; /* a name without its prefix, to the Tensor */
    bool *claimed;       /* whether a rule has used each of the model's tensors */
} SourceTensors;

static inline void source_tensors_claim(const SourceTensors *sources, const Tensor *tensor)
{
    sources->claimed[tensor - sources->export->model->tensors] = true;
}

/* Claims the tensors that the rule names in this block, checks them against `shape`, and fills in
 * the view and the source names of `found`. */
bool source_tensors_find(const SourceTensors *sources, const json_t *rule, uint32_t block,
                         const Shape *shape, ExportTensor *found, GError **error);

/* A new string with the block's number in the place of N. */
char *name_in_block(const char *pattern, uint32_t block);
