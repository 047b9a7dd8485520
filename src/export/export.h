/* A model as an output format must hold it: the names, order of rows and settings that the format's
 * inference engines expect. Which type each tensor gets is decided later, by the layout. */
#pragma once

#include "model/model.h"

#define GGUF_NORMALIZES_NFC "tokenizer.ggml.normalizer.nfc"

/* Codes that a calibrated method computed for a tensor in its planned type. They are written in
 * place of the encoder's. */
typedef struct PrecomputedCodes PrecomputedCodes;
struct PrecomputedCodes {
    bool (*read_blocks)(const PrecomputedCodes *codes, uint64_t first_row, size_t rows,
                        void *blocks, GError **error);
    bool (*read_span)(const PrecomputedCodes *codes, QuantizedSpan *span, GError **error);
};

typedef struct {
    const char *source_name; /* `name`, for a tensor that the source does not store */
    const char *name;        /* in the output */
    const View *view;        /* arranged as the output holds it */
    /* For a tensor that is never quantized: the type that it must have, and why, in a word or
     * two ("norm", "bias", "integers"). Both are NULL for the others. */
    const Type *fixed_type;
    const char *fixed_reason;
    bool tied;        /* an embedding that is the output layer too */
    bool takes_scale; /* as GGUF's NVFP4; see tensor_scales.h */
    /* From calibration, each NULL or 0 without it: a vector that replaces the importance matrix's
     * entry, the scale of static activations, and the codes. */
    const View *importance;
    float input_scale;
    const PrecomputedCodes *codes;
    /* For a stack of experts, the source name that each has when they are numbered; or NULL. */
    const char *const *expert_names;
    /* For a name that is not llama.cpp's: the one whose type a preset gives it; or NULL. */
    const char *role;

    /* The rest is for the formats built on safetensors, where a tensor that is not fixed is a
     * matrix. */

    /* The transpose of `view`, which is quantized in its place where the model stores the layer as
     * [inputs, outputs]; otherwise NULL. */
    const View *matrix;
    const char *module;        /* its name in config.json or in ComfyUI, or NULL if it needs none */
    const char *spared_reason; /* why it stays float unless a rule names it, or NULL */
    /* The tensors that vLLM fuses into one matrix form a ring. This is the distance in the table to
     * the next of them, or 0 for a tensor that stands alone. */
    int32_t next_fused;
    bool transposed_groups; /* quantized as [inputs, outputs], so groups run along outputs */
    bool keeps_shape;       /* ComfyUI detects the model by its shape, so only 8-bit types fit */
    bool full_precision;    /* ComfyUI must dequantize it to multiply, as in the source */
    bool priority;          /* the mixed ratio takes it first, unless the plan says otherwise */
    /* The mixed ratio counts this tensor, and may spend a place on it, although it cannot raise its
     * type. */
    bool holds_place;
    bool unmixed; /* the mixed ratio skips it */
} ExportTensor;

typedef struct {
    const Model *model;
    const Format *format;
    /* In the model's own order: embeddings, each block in the order that it computes, output. */
    ExportTensor *tensors;
    size_t tensor_count;
    unsigned engines;      /* of Engine: those that know the architecture, as far as can be told */
    char *quantized_types; /* the source's quantized types, joined by commas; or NULL */
    bool is_diffusion_checkpoint;
    uint64_t slow_types; /* a TYPE_BIT for each that its engine decodes too slowly for a budget */
    GPtrArray *warnings;

    /* GGUF. All but the keys that describe quantization: general.file_type, general.alignment,
     * general.quantization_version and quantize.*. */
    GgufMetadata *metadata;
    /* NULL, or the error that the layout gives unless --pre-tokenizer is set, because none of
     * llama.cpp's pre-tokenizers matches the model's. */
    char *pre_tokenizer_problem;
    /* The tokenizer's Unicode normalization. GGUF has a key only for NFC. */
    bool normalizes;
    GNormalizeMode normal_form;
    /* The source has a multi-token head, which the plan may since have left out; and llama.cpp's
     * oldest supported release would refuse a file with it, so the plan must ask for it. */
    bool had_head, head_on_request;
    bool only_to_run;   /* see export_gguf_to_run */
    bool heads_grouped; /* recurrent heads are not tiled; see HeadTiling */

    /* The other formats. Each may be NULL. */
    json_t *config;           /* config.json, with no word of quantization */
    json_t *notes;            /* __metadata__ */
    GPtrArray *float_modules; /* names for config.json that have no tensor, as a tied output */
    uint32_t *mix_order;      /* the mixed ratio's order of the tensors, if not the table's */
    /* The patterns behind the tensors' `priority`, ended by NULL. Without them, the mixed ratio
     * prefers a language model's default roles. */
    GStrv priority_names;
    /* An engine decodes some of this model's layers by one scheme, so they need one group size; or
     * it decodes all of them so, and they need one bit width too. */
    bool one_group, one_width;
    char *family;          /* of ComfyUI models */
    char *family_evidence; /* a sentence on why that family was chosen */

    GPtrArray *owned; /* the names and views that the tensors point to */
} Export;

/* Refuses what the format or its engines could not hold. The model must outlive the export.
 * `family` is for a format that has families, and for a diffusion model's GGUF. */
Export *export_for_format(const Model *model, const Format *format, const char *family,
                          GError **error);

/* The three kinds of export, of which export_for_format chooses one. */
Export *export_gguf(const Model *model, GError **error);
/* The same for calibrating an output in another format. Each matrix stays as that format has it, so
 * no columns are reordered. */
Export *export_gguf_to_run(const Model *model, GError **error);
/* For the formats of Hugging Face folders, which keep the source's own tensors. */
Export *export_hf(const Model *model, const Format *format, GError **error);
/* `family` is a name, auto, none, or the path of a user's file of families. */
Export *export_comfyui(const Model *model, const char *family, GError **error);

/* For the code that builds an export: a new one with no tensors yet. */
Export *export_new(const Model *model, const Format *format);
void export_add_tensor(Export *export, ExportTensor tensor);

/* Makes the export the owner of a name or a view, and returns it. */
void *export_keep(Export *export, void *allocation);

/* A shape's rank without its leading dimensions of 1, which GGUF does not keep. */
unsigned export_true_rank(const Shape *shape);

/* Why no tensor of this type and shape is quantized, whatever its role; or NULL. */
const char *export_unquantizable_reason(const char *name, const View *view);

/* A new table from each source name to its ExportTensor, and from each expert's to its stack. */
GHashTable *export_by_source(const Export *export);
/* In export_by_source's table of another export of the model, the tensor that holds one expert of a
 * stack, or NULL. */
ExportTensor *export_find_expert(GHashTable *by_source, const ExportTensor *stack, size_t expert);
/* Fails if a tensor can be neither decoded nor copied into a safetensors file. */
bool export_check_decodable(const Model *model, GError **error);
/* Fails for a GGUF whose weights are rotated; export_check_decodable includes this check. */
bool export_check_unrotated(const Model *model, GError **error);

void export_free(Export *export);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Export, export_free)

/* Call it after each lora_merge. A GGUF source holds its tokenizer, templates and sampling settings
 * in keys, and this makes them follow the files and the tokens of the adapter merged last. */
bool export_gguf_follow_lora(Model *model, GError **error);

/* Whether export_gguf knows the architecture of this Hugging Face model. */
bool export_gguf_knows(const Model *model);

/* The names of the built-in families of ComfyUI models, after auto and none, ended by NULL. */
const char *const *export_families(void);

/* The names that tokenizer.ggml.pre may have, ended by NULL. */
const char *const *export_pre_tokenizers(void);
