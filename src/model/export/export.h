/* A model as a GGUF file must hold it: llama.cpp's names, row order and metadata. What type each
 * tensor gets is the layout's business. */
#pragma once

#include "model/model.h"

typedef struct {
    const char *source_name; /* the target's, for a tensor that the source does not store */
    const char *name;        /* the target's */
    const View *view;        /* as the target wants it */
    /* For a tensor that is never quantized: the type that it must have, and why, in a word or
     * two ("norm", "bias", "integers"). Both are NULL for the others. */
    const Type *fixed_type;
    const char *fixed_reason;
    bool tied; /* an embedding that is the output layer too */
} ExportTensor;

typedef struct {
    const Model *model;
    /* In the model's own order: embeddings, each block in the order that it computes, output. */
    ExportTensor *tensors;
    size_t tensor_count;
    /* All but the keys that describe quantization: general.file_type, general.alignment,
     * general.quantization_version and quantize.*. */
    GgufMetadata *metadata;
    /* False for a safetensors file with no config.json, which keeps its own names. */
    bool runs_in_llama_cpp;
    /* Set when no pre-tokenizer of llama.cpp's matches the model's. It says so, and that
     * --pre-tokenizer names one; without that, the layout refuses. */
    char *pre_tokenizer_problem;
    GPtrArray *warnings;

    GPtrArray *owned; /* the names and views that the tensors point to */
} Export;

/* Refuses whatever GGUF or llama.cpp could not hold. The model must outlive the result. */
Export *export_gguf(const Model *model, GError **error);
void export_free(Export *export);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Export, export_free)

/* The names that tokenizer.ggml.pre may have, ended by NULL. */
const char *const *export_pre_tokenizers(void);
