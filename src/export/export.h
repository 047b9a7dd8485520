/* A model as a format must hold it: its readers' names, order of rows and settings. What type each
 * tensor gets is the layout's business. */
#pragma once

#include "model/model.h"

#define GGUF_NORMALIZES_NFC "tokenizer.ggml.normalizer.nfc"

/* Codes that calibration chose for a tensor in its planned type, which stand for the encoder's. */
typedef struct PrecomputedCodes PrecomputedCodes;
struct PrecomputedCodes {
    bool (*read_blocks)(const PrecomputedCodes *codes, uint64_t first_row, size_t rows,
                        void *blocks, GError **error);
    bool (*read_span)(const PrecomputedCodes *codes, QuantizedSpan *span, GError **error);
};

typedef struct {
    const char *source_name; /* the target's, for a tensor that the source does not store */
    const char *name;        /* the target's */
    const View *view;        /* as the target wants it */
    /* For a tensor that is never quantized: the type that it must have, and why, in a word or
     * two ("norm", "bias", "integers"). Both are NULL for the others. */
    const Type *fixed_type;
    const char *fixed_reason;
    bool tied;        /* an embedding that is the output layer too */
    bool takes_scale; /* as GGUF's NVFP4; see tensor_scales.h */
    /* NULL, or a vector that calibration gave it, which stands for an importance matrix's entry. */
    const View *importance;
    float input_scale; /* likewise from calibration, for a coding with static activations */
    const PrecomputedCodes *codes; /* likewise, or NULL */
    /* NULL, or for a stack of experts the source name that each has where they are apart. */
    const char *const *expert_names;

    /* The rest is for the formats built on safetensors, where a tensor that is not fixed is a
     * matrix. */

    /* NULL, or what is quantized instead of `view`: its transpose, where the model stores it as
     * [inputs, outputs]. */
    const View *matrix;
    const char *module;        /* its name in config.json or in ComfyUI, or NULL if it needs none */
    const char *spared_reason; /* why it stays float unless a rule names it, or NULL */
    /* The distance to the next of the tensors that vLLM fuses with it, which form a ring; 0 for one
     * that stands alone. */
    int32_t next_fused;
    bool transposed_groups; /* it is quantized as [inputs, outputs], so its groups run along outputs
                             */
    bool keeps_shape;    /* its reader tells the architecture by it, so it takes only 8-bit types */
    bool full_precision; /* ComfyUI is to multiply by its decoded weights, as its source asked */
    bool priority;       /* the mixed ratio takes it first, unless the plan says otherwise */
    /* The mixed ratio counts it, and may spend a place on it, even though it cannot raise it. */
    bool holds_place;
    bool unmixed; /* the mixed ratio passes over it */
} ExportTensor;

typedef struct {
    const Model *model;
    const Format *format;
    /* In the model's own order: embeddings, each block in the order that it computes, output. */
    ExportTensor *tensors;
    size_t tensor_count;
    unsigned engines;      /* of Engine: those that know the architecture, as far as can be told */
    char *quantized_types; /* a list of those that the source stores, or NULL if it has none */
    bool is_diffusion_checkpoint;
    GPtrArray *warnings;

    /* GGUF. All but the keys that describe quantization: general.file_type, general.alignment,
     * general.quantization_version and quantize.*. */
    GgufMetadata *metadata;
    /* Set when no pre-tokenizer of llama.cpp's matches the model's. It says so, and that
     * --pre-tokenizer names one; without that, the layout refuses. */
    char *pre_tokenizer_problem;
    /* What the tokenizer first does to text. GGUF has a key only for NFC. */
    bool normalizes;
    GNormalizeMode normal_form;
    bool only_to_run;   /* see export_gguf_to_run */
    bool heads_grouped; /* recurrent heads are in the source's order; see model/tiled.h */

    /* The other formats. Each may be NULL. */
    json_t *config;           /* config.json, with no word of quantization */
    json_t *notes;            /* __metadata__ */
    GPtrArray *float_modules; /* names for config.json that have no tensor, as a tied output */
    uint32_t *mix_order;      /* every tensor, as the mixed ratio lists them; else as they stand */
    /* What `priority` stands for, ended by NULL; without it, a language model's usual roles. */
    GStrv priority_names;
    /* A reader decodes layers of this model by one scheme, so they need groups of one length; and
     * it decodes all of them so, as if the format held one width. */
    bool one_group, one_width;
    char *family;          /* of ComfyUI models */
    char *family_evidence; /* why it is that one, as a sentence */

    GPtrArray *owned; /* the names and views that the tensors point to */
} Export;

/* Each refuses whatever the format or its readers could not hold. The model must outlive the
 * result. */
Export *export_gguf(const Model *model, GError **error);
/* The same, only to be run: a matrix's columns stay as the other formats have them. */
Export *export_gguf_to_run(const Model *model, GError **error);
/* For the formats that keep the source's own tensors, but for ComfyUI's. */
Export *export_hf(const Model *model, const Format *format, GError **error);
/* `family` is a name, auto, none, or the path of a user's file of families. */
Export *export_comfyui(const Model *model, const char *family, GError **error);

/* For those three: an export with no tensors yet. */
Export *export_new(const Model *model, const Format *format);
/* A new table from each source name to its ExportTensor, and from each expert's to its stack. */
GHashTable *export_by_source(const Export *export);
/* In such a table, of another export of the model: what holds one expert of a stack, or NULL. */
ExportTensor *export_find_expert(GHashTable *by_source, const ExportTensor *stack, size_t expert);
/* Fails if a tensor can be neither decoded nor copied into a safetensors file. */
bool export_check_decodable(const Model *model, GError **error);
void export_free(Export *export);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Export, export_free)

/* Whether export_gguf knows the architecture of this Hugging Face model. */
bool export_gguf_knows(const Model *model);
/* Whether it is an image or video model in a file of its own, to judge by its names. */
bool model_is_diffusion_checkpoint(const Model *model);

/* The names of the built-in families of ComfyUI models, after auto and none, ended by NULL. */
const char *const *export_families(void);

/* The names that tokenizer.ggml.pre may have, ended by NULL. */
const char *const *export_pre_tokenizers(void);
